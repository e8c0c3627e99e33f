# promtool test rules rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="trainmedic",instance="a"}', values: "1 1 0 0 0 0"}
    alert_rule_test:
      - {eval_time: 3m, alertname: TrainmedicAgentDown, exp_alerts: []}
      - eval_time: 5m
        alertname: TrainmedicAgentDown
        exp_alerts:
          - exp_labels: {severity: critical, job: trainmedic, instance: a}
            exp_annotations: {summary: "The agent at a is down. Jobs go on, but nothing restarts them."}

  - interval: 1m
    input_series:
      - {series: 'trainmedic_rank_last_step_timestamp_seconds{job_id="1",job_name="stuck"}', values: "60+0x40"}
      - {series: 'trainmedic_rank_last_step_timestamp_seconds{job_id="2",job_name="fine"}', values: "0+60x40"}
      - {series: 'trainmedic_rank_last_step_timestamp_seconds{job_id="3",job_name="done"}', values: "60+0x40"}
      - {series: 'trainmedic_job_state{job_id="1",state="running"}', values: "1+0x40"}
      - {series: 'trainmedic_job_state{job_id="2",state="running"}', values: "1+0x40"}
      - {series: 'trainmedic_job_state{job_id="3",state="running"}', values: "0+0x40"}
    alert_rule_test:
      - {eval_time: 30m, alertname: TrainmedicJobStalled, exp_alerts: []}
      - eval_time: 35m
        alertname: TrainmedicJobStalled
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", job_name: stuck}
            exp_annotations: {summary: "stuck (job 1) has made no step for 30 minutes."}

  - interval: 1m
    input_series:
      - {series: 'trainmedic_gpu_temperature_celsius{host="a",gpu="0"}', values: "90+0x10"}
      - {series: 'trainmedic_gpu_temperature_celsius{host="a",gpu="1"}', values: "90 90 70+0x8"}
      - {series: 'trainmedic_gpu_ecc_errors_total{host="a",gpu="0",type="uncorrected"}', values: "0 0 1+0x30"}
      - {series: 'trainmedic_gpu_ecc_errors_total{host="a",gpu="1",type="corrected"}', values: "0+1x30"}
      - {series: 'trainmedic_gpu_xid_errors_total{host="a",gpu="2",xid="79"}', values: "_ _ 1+0x30"}
      - {series: 'trainmedic_alerts_pending{channel="slack"}', values: "1+0x30"}
    alert_rule_test:
      - eval_time: 6m
        alertname: TrainmedicGpuHot
        exp_alerts:
          - exp_labels: {severity: warning, host: a, gpu: "0"}
            exp_annotations: {summary: "GPU 0 of a is at 90 C."}
      - eval_time: 6m
        alertname: TrainmedicGpuErrors
        exp_alerts:
          - exp_labels: {severity: critical, host: a, gpu: "0"}
            exp_annotations: {summary: "GPU 0 of a reports errors. See dmesg."}
          - exp_labels: {severity: critical, host: a, gpu: "2"}
            exp_annotations: {summary: "GPU 2 of a reports errors. See dmesg."}
      - {eval_time: 20m, alertname: TrainmedicGpuErrors, exp_alerts: []}
      - eval_time: 20m
        alertname: TrainmedicAlertsStuck
        exp_alerts:
          - exp_labels: {severity: warning, channel: slack}
            exp_annotations: {summary: "Alerts to slack are not getting through."}
