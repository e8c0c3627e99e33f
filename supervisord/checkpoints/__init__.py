"""Checkpoints on disk: finding them, checking them without unpickling, and moving them safely."""
