"""Executors only start, poll and signal runners."""
