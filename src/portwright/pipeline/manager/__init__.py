"""The flow manager's inside: ordering, checking, numbering and linking functions' flows."""
