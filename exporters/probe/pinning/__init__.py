"""Giving each attempt the files and the seeds that the run first had."""
