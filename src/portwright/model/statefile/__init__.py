"""State files: reading them with file and line, and their schema."""
