"""Pinning: keeping the files that a job was submitted with and has read, and giving them to its restarts."""
