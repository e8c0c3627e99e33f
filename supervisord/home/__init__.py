"""The folder in which one user's jobs, database and socket live."""
