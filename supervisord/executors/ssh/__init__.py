"""Attempts on ssh hosts."""
