# Prometheus rules for the nightly plan of gpunode-drift.cron.
groups:
  - name: gpunode-drift
    rules:
      - alert: GpuNodeChangesPending
        expr: gpunode_host_status{command="plan", status="pending"} == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} has drifted. `gpunode plan` shows the changes that it needs."
      - alert: GpuNodeHasError
        expr: gpunode_rule_state{command="plan", state="error"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} has an error. Run `gpunode explain {{ $labels.rule }}`."
      - alert: GpuNodeNotRead
        expr: gpunode_host_status{command="plan", status="failed"} == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} could not be read, so its drift is unknown."
      - alert: GpuNodeDriftCheckBroken
        expr: >-
          gpunode_run_completed{command="plan"} == 0
          or time() - gpunode_run_timestamp_seconds{command="plan"} > 26 * 3600
          or absent(gpunode_run_timestamp_seconds{command="plan"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The nightly plan has failed, or has not run for more than a day.
