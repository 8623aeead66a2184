"""`portwright demo`: the agent's main job, on a private switch with real guests."""
