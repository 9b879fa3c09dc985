# Prometheus rules for `gpunode watch`, from its pods or from its file.
groups:
  - name: gpunode-watch
    rules:
      - alert: GpuNodeHasError
        expr: gpunode_rule_state{command="watch", state="error"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} has an error. Run `gpunode explain {{ $labels.rule }}`."
      - alert: GpuNodeNotWatched
        expr: >-
          gpunode_host_read{command="watch"} == 0
          or gpunode_watch_published == 0
          or time() - gpunode_run_timestamp_seconds{command="watch"} > 900
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The watch on {{ $labels.instance }} cannot check its host or update its Node. Its log says why."
      - alert: GpuNodeRepairNeedsAPerson
        expr: gpunode_watch_repair_state{state=~"stopped|withheld"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Repairs of {{ $labels.host }} are {{ $labels.state }}. The watch's log says what to do."
