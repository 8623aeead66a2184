"""Portwright beside OVN and the bare switch, timed by packets. See docs/benchmarks.md.

`rows` names the workloads, scenarios and targets. A scenario drives any contender through the one
interface in `contenders`, so all of them meet the same probes.
"""
