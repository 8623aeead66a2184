"""The agent under OpenStack: Neutron as its source of state, adoption, and a mechanism driver.

    broker -> rpc -> sync (cache, desired state) -> engine -> report -> rpc -> broker

`adapter` is the public API by which features join in. Only `rpc.client` and `config` import oslo's
libraries, and only `ml2`, which runs on the server, imports Neutron. Nothing is imported here, so
the rest works, and is tested, without them.
"""
