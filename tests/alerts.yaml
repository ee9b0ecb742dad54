# For `promtool test rules`.
rule_files: [../deploy/alerts.yaml]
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
