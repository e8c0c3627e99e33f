"""The `trainmedic` command. Each subcommand imports only what it needs."""
