# Prometheus's own alerts, such as "the agent is down", arrive here. Give the receiver a destination.
route:
  receiver: team
  group_by: [alertname, host]
receivers:
  - name: team
    # slack_configs:
    #   - api_url: https://hooks.slack.com/services/...
    #     send_resolved: true
