"""Records and orders that pass between the probe and the agent. Standard library of Python 3.8 only."""
