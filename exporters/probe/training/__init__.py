"""Following the training loop, which gives one record a step."""
