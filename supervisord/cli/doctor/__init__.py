"""Checks of a machine and of a job's environment."""
