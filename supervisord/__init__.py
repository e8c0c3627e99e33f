"""The command, the agent, and everything that decides what happens to a job."""
