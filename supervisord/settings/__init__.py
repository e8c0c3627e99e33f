"""What users write: config.toml, job files and job options."""
