"""The daemon: observe, diagnose, decide, record, act."""
