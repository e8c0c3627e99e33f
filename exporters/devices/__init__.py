"""GPUs and NPUs: a reader for each vendor, and which device a rank is on."""
