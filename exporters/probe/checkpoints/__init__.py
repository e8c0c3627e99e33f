"""Noticing saves, and keeping healthy checkpoints alive."""
