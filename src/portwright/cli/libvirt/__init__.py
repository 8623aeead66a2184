"""The hook by which libvirt plugs a domain's ports as it starts, and unplugs them as it stops."""
