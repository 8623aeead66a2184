"""The running agent: reconciling, the two lanes, the store and the control API.

Nothing is imported here, so that commands which only talk to an agent start quickly.
"""
