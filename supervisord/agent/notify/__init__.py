"""What each alert says, and delivering it."""
