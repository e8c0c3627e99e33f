"""Saves that the script did not ask for: on an order, on SIGTERM, and after an exception."""
