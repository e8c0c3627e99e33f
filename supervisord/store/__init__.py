"""The database: jobs, attempts, findings and the outbox."""
