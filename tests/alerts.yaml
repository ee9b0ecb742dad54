# For `promtool test rules`.
rule_files: [../deploy/alerts.yaml]
evaluation_interval: 5m
tests:
  - interval: 1m
    input_series:
      - {series: 'noderoll_roll_status{cluster="halted", status="Halted"}', values: 1x60}
      - {series: 'noderoll_roll_status{cluster="stuck", status="Halted"}', values: 0x60}
      - {series: 'noderoll_roll_status{cluster="stuck", status="Running"}', values: 1x60}
      - {series: 'noderoll_roll_status{cluster="busy", status="Running"}', values: 1x60}
      - {series: 'noderoll_roll_status{cluster="done", status="Running"}', values: 0x60}
      - {series: 'noderoll_last_event_timestamp_seconds{cluster="stuck"}', values: 0x60}
      - {series: 'noderoll_last_event_timestamp_seconds{cluster="done"}', values: 0x60}
      - {series: 'noderoll_last_event_timestamp_seconds{cluster="busy"}', values: 0+60x60}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="NoderollHalted", cluster="halted"}', value: 1}
          - {labels: '{alertname="NoderollStalled", cluster="stuck"}', value: 1}
  - interval: 5m
    input_series:
      - {series: 'noderoll_roll_retreated{cluster="retreated"}', values: 0x300 1x4000}
      - {series: 'noderoll_roll_retreated{cluster="fine"}', values: 0x4300}
      # The daemon restarts after 12 hours, and the reason changes.
      - {series: 'noderoll_held_back{cluster="held", reason="upstream"}', values: 1x144 stale 0x4200}
      - {series: 'noderoll_held_back{cluster="held", reason="unproved"}', values: 0x144 stale 1x4200}
      - {series: 'noderoll_held_back{cluster="lately", reason="preflight"}', values: 0x200 1x200 0x3900}
      - {series: 'noderoll_held_back{cluster="soaking", reason="delay"}', values: 1x4300}
      - {series: 'noderoll_held_back{cluster="frozen", reason="freeze"}', values: 1x4300}
      - {series: 'noderoll_frozen{cluster="frozen"}', values: 1x4300}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 26h
        exp_samples:
          - {labels: '{alertname="NoderollRetreated", cluster="retreated"}', value: 1}
          - {labels: '{alertname="NoderollHeldBack", cluster="held"}', value: 1}
      - expr: count by (cluster) (ALERTS{alertstate="firing", alertname="NoderollFrozenForLong"})
        eval_time: 14d1h
        exp_samples:
          - {labels: '{cluster="frozen"}', value: 1}
