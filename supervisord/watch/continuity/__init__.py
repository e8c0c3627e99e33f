"""Comparing the first steps of a restart with what earlier attempts noted. Rounding never counts as a change."""
