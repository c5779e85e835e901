# For `make test-alerts`. Each check lists all that fires at that time.
rule_files: [../../deploy/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: nothing has ever reported
    promql_expr_test:
      - &firing
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{alertname="NodetideSilence"}', value: 1}]

  - name: the function dies, and the Pushgateway keeps its gauges
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0x90
      - series: nodetide_open_ended_pauses{cluster="a", job="nodetide"}
        values: 1x90
      - series: nodetide_degraded{cluster="a", job="nodetide"}
        values: 1x90
      - series: nodetide_longest_drain_seconds{cluster="a", job="nodetide"}
        values: 2000x90
    promql_expr_test:
      - {<<: *firing, eval_time: 6m, exp_samples: []}
      - {<<: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="NodetideSilence"}', value: 1}]}
      - {<<: *firing, eval_time: 80m, exp_samples: [{labels: '{alertname="NodetideSilence"}', value: 1}]}

  - name: the target disappears
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0 stale
    promql_expr_test:
      - {<<: *firing, eval_time: 10m, exp_samples: []}
      - {<<: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="NodetideSilence"}', value: 1}]}

  - name: two invocations fail, and later all do
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0+60x90
      - series: nodetide_tick_failed{cluster="a", job="nodetide"}
        values: 0x9 1 1 0x7 1x9
    promql_expr_test:
      - {<<: *firing, eval_time: 12m, exp_samples: []}
      - {<<: *firing, eval_time: 21m, exp_samples: []}
      - {<<: *firing, eval_time: 23m, exp_samples: [{labels: '{alertname="NodetideErrors"}', value: 1}]}

  - name: actions fail once, and later again and again
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0+60x90
      - series: nodetide_failed_actions_total{cluster="a", job="nodetide"}
        values: 0x6 9x23 10+1x20
    promql_expr_test:
      - {<<: *firing, eval_time: 15m, exp_samples: []}
      - {<<: *firing, eval_time: 36m, exp_samples: []}
      - {<<: *firing, eval_time: 41m, exp_samples: [{labels: '{alertname="NodetideFailedActions"}', value: 1}]}

  - name: degraded
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0+60x90
      - series: nodetide_degraded{cluster="a", job="nodetide"}
        values: 0x19 1x9
    promql_expr_test:
      - {<<: *firing, eval_time: 23m, exp_samples: []}
      - {<<: *firing, eval_time: 25m, exp_samples: [{labels: '{alertname="NodetideDegraded"}', value: 1}]}

  - name: invalid flags
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0+60x90
      - series: nodetide_invalid_args{cluster="a", job="nodetide"}
        values: 0x19 1x9
    promql_expr_test:
      - {<<: *firing, eval_time: 23m, exp_samples: []}
      - {<<: *firing, eval_time: 25m, exp_samples: [{labels: '{alertname="NodetideInvalidArgs"}', value: 1}]}

  - name: stopped repairs
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0+60x90
      - series: nodetide_repairs_stopped{cluster="a", job="nodetide"}
        values: 0x19 1x9
    promql_expr_test:
      - {<<: *firing, eval_time: 23m, exp_samples: []}
      - {<<: *firing, eval_time: 25m, exp_samples: [{labels: '{alertname="NodetideRepairsStopped"}', value: 1}]}

  - name: the bill passes its limit
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0+60x90
      - series: nodetide_excess_cost_usd_per_hour{cluster="a", job="nodetide"}
        values: 0x19 0.05x9
    promql_expr_test:
      - {<<: *firing, eval_time: 19m, exp_samples: []}
      - {<<: *firing, eval_time: 21m, exp_samples: [{labels: '{alertname="NodetideExcessCost"}', value: 1}]}

  - name: a pod waits
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0+60x90
      - series: nodetide_longest_pod_wait_seconds{cluster="a", job="nodetide"}
        values: 0+60x20
    promql_expr_test:
      - {<<: *firing, eval_time: 15m, exp_samples: []}
      - {<<: *firing, eval_time: 16m, exp_samples: [{labels: '{alertname="NodetidePodWait"}', value: 1}]}

  - name: a drain holds a hook
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0+60x90
      - series: nodetide_longest_drain_seconds{cluster="a", job="nodetide"}
        values: 0+60x40
      - series: nodetide_longest_hook_seconds{cluster="a", job="nodetide"}
        values: 0+30x70
    promql_expr_test:
      - {<<: *firing, eval_time: 30m, exp_samples: []}
      - {<<: *firing, eval_time: 31m, exp_samples: [{labels: '{alertname="NodetideStuckDrain"}', value: 1}]}
      - {<<: *firing, eval_time: 61m, exp_samples: [{labels: '{alertname="NodetideStuckHook"}', value: 1}]}

  - name: a hold is not lifted
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0+60x90
      - series: nodetide_longest_hold_seconds{cluster="a", job="nodetide"}
        values: 0+60x10
    promql_expr_test:
      - {<<: *firing, eval_time: 2m, exp_samples: []}
      - {<<: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="NodetideStuckHold"}', value: 1}]}

  - name: standby
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0+60x90
      - series: nodetide_standby{cluster="a", job="nodetide"}
        values: 1x90
    promql_expr_test:
      - {<<: *firing, eval_time: 59m, exp_samples: []}
      - {<<: *firing, eval_time: 60m, exp_samples: [{labels: '{alertname="NodetideStandby"}', value: 1}]}

  - name: paused
    interval: 1m
    input_series:
      - series: nodetide_last_pass_timestamp_seconds{cluster="a", job="nodetide"}
        values: 0+60x90
      - series: nodetide_open_ended_pauses{cluster="a", job="nodetide"}
        values: 1x69 0x9
    promql_expr_test:
      - {<<: *firing, eval_time: 59m, exp_samples: []}
      - {<<: *firing, eval_time: 60m, exp_samples: [{labels: '{alertname="NodetidePaused"}', value: 1}]}
      - {<<: *firing, eval_time: 71m, exp_samples: []}
