global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: trainmedic
    static_configs:
      # One target for each agent: its [metrics] listen address.
      - targets: ["127.0.0.1:9477"]
