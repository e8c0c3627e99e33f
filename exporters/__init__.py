"""What is measured: the probe inside the job, device and host readers, and the metrics page."""
