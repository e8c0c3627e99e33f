groups:
  - name: trainmedic
    rules:
      # A dead agent cannot report itself.
      - alert: TrainmedicAgentDown
        expr: up{job="trainmedic"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent at {{ $labels.instance }} is down. Jobs go on, but nothing restarts them."

      - alert: TrainmedicJobStalled
        expr: |
          time() - max by (instance, job_id, job_name) (trainmedic_rank_last_step_timestamp_seconds) > 1800
          and on (instance, job_id) trainmedic_job_state{state="running"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} (job {{ $labels.job_id }}) has made no step for 30 minutes."

      - alert: TrainmedicGpuHot
        expr: trainmedic_gpu_temperature_celsius > 85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.host }} is at {{ $value }} C."

      # The last clause catches a first Xid, whose series starts at 1 and so shows no increase.
      - alert: TrainmedicGpuErrors
        expr: |
          sum by (host, gpu) (
            trainmedic_gpu_up == 0
            or increase(trainmedic_gpu_ecc_errors_total{type="uncorrected"}[10m]) > 0
            or increase(trainmedic_gpu_xid_errors_total[10m]) > 0
            or (trainmedic_gpu_xid_errors_total unless trainmedic_gpu_xid_errors_total offset 10m)
          )
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.host }} reports errors. See dmesg."

      - alert: TrainmedicAlertsStuck
        expr: trainmedic_alerts_pending > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Alerts to {{ $labels.channel }} are not getting through."
