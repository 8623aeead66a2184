"""The built-in VIF edges: how a port joins the host's network."""
