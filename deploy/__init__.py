"""Files for Prometheus, Alertmanager, Grafana and systemd, and the code that writes the dashboards."""
