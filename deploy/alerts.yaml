# Prometheus alert rules for the daemon's /metrics.
groups:
  - name: noderoll
    rules:
      - alert: NoderollHalted
        expr: noderoll_roll_status{status="Halted"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The roll of {{ $labels.cluster }} has halted"
          description: "`noderoll status {{ $labels.cluster }}` gives the cause and the remedy."
      # Raise the limit if a drain, a lifecycle hook or a deregistration may take longer.
      - alert: NoderollStalled
        expr: >-
          time() - noderoll_last_event_timestamp_seconds > 1800
          and ignoring (status) noderoll_roll_status{status=~"Running|Aborting"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The roll of {{ $labels.cluster }} has recorded nothing for 30 minutes"
          description: "`noderoll status {{ $labels.cluster }}` says what it waits for."
      - alert: NoderollCannotReachCluster
        expr: noderoll_cluster_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The daemon cannot read or roll {{ $labels.cluster }}"
          description: "Its log and its page give the error."
      - alert: NoderollSettingsRefused
        expr: noderoll_settings_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The daemon refused its new settings, and will not start with them"
