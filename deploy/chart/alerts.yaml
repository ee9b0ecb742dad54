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
      - alert: NoderollRetreated
        expr: noderoll_roll_retreated == 1
        labels: {severity: warning}
        annotations:
          summary: "The roll of {{ $labels.cluster }} has retreated"
          description: "Its groups may still launch a bad image. `noderoll status {{ $labels.cluster }}` says what failed."
      # In these two, the 15 minutes bridge a restart of the daemon.
      - alert: NoderollHeldBack
        expr: max by (cluster) (max_over_time(noderoll_held_back{reason!~"freeze|delay"}[15m])) == 1
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: "The daemon has held back the roll of {{ $labels.cluster }} for a day"
          description: "Its page says what it waits for."
      - alert: NoderollFrozenForLong
        expr: max by (cluster) (max_over_time(noderoll_frozen[15m])) == 1
        for: 14d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.cluster }} has been frozen for two weeks, and gets no patches"
          description: "If the freeze has been forgotten, run `noderoll unfreeze {{ $labels.cluster }}`."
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
