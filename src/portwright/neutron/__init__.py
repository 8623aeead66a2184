"""The agent under OpenStack: Neutron as its source of state, adoption, and a mechanism driver.

    broker -- rpc -- mirror -- projection -- engine -- ledger -- rpc -- broker

Only `rpc`, `files`, `versions` and `mechanism` import OpenStack's libraries. Nothing is imported
here, so the rest works, and is tested, without them.
"""
