"""An attempt's life: starting it, monitoring it, and recording how it ended."""
