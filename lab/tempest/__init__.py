"""The lab as a whole OpenStack, for Tempest: Keystone, Glance, Placement, Nova and real guests.

`make tempest` runs it, and docs/tempest.md describes it. There is no metadata service: guests read
a config drive, and have no route to a metadata address.
"""
