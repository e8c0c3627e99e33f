"""Supervise PyTorch training: name why it died, restart it with the fix, and say so.

The subpackages are links to the repository's top-level folders. Installing them under one name
keeps a job's own `alerts.py` or `exporters/` from ever meeting ours.
"""

__version__ = "0.2.0"
