"""New jobs, and what they wait for: a time, another job, or devices."""
