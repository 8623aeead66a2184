"""A troubleshooting drill: ten faults in the lab, one at a time. See docs/drill.md."""
