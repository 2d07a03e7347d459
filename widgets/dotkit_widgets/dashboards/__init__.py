"""One package for each dashboard: its docstring is the title and summary, and ``app`` has `App`."""
