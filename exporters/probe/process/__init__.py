"""Which program and rank this process is, and its command line."""
