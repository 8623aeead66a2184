"""Portwright beside OVN and the bare switch, timed by packets. See docs/benchmarks.md.

A row of the results is a `Row` in `rows`: a workload and a scenario. A scenario drives any
contender through the one interface in `contenders`, so all of them meet the same probes.
"""
