"""The orders of events that are measured. Each call is one trial, with new processes.

No scenario returns a figure without having seen its contender pass one packet and drop another.
"""
