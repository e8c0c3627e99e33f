"""One module for each subcommand, or group of them."""
