"""One message model, one module per service, and delivery."""
