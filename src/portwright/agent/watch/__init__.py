"""What `watch`, `capture` and the drop counters see of live packets."""
