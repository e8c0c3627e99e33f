"""Jobs as people read them, in a terminal and in HTML."""
