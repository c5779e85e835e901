# nodetide's alarms, as Prometheus rules. `make test-alerts` tests them with promtool.
groups:
  - name: nodetide
    rules:
      # A Pushgateway serves the last push for ever, so each alert on a gauge also needs this.
      - record: cluster_job:nodetide_running:bool
        expr: time() - max by (cluster, job) (nodetide_last_pass_timestamp_seconds) < bool 300

      - alert: NodetideSilence
        expr: |
          time() - max by (cluster, job) (max_over_time(nodetide_last_pass_timestamp_seconds[1d])) > 600
          or absent_over_time(nodetide_last_pass_timestamp_seconds[1d])
        labels: {severity: critical}
        annotations:
          summary: nodetide has completed no reconcile loop in 10 minutes.
          runbook: docs/on-call.md#silencealarm

      - alert: NodetideErrors
        expr: |
          max by (cluster, job) (avg_over_time(nodetide_tick_failed[5m])) > 0.5
        labels: {severity: critical}
        annotations:
          summary: nodetide's invocations keep failing.
          runbook: docs/on-call.md#errorsalarm

      - alert: NodetideFailedActions
        expr: |
          max by (cluster, job) (count_over_time(
            (nodetide_failed_actions_total - nodetide_failed_actions_total offset 5m > 0)[15m:5m]
          )) >= 2
        labels: {severity: warning}
        annotations:
          summary: nodetide keeps failing to resize a group or drain a node.
          runbook: docs/on-call.md#failedactionsalarm

      - alert: NodetideDegraded
        expr: |
          max by (cluster, job) (avg_over_time(nodetide_degraded[10m])) >= 0.5
          and cluster_job:nodetide_running:bool == 1
        labels: {severity: warning}
        annotations:
          summary: nodetide keeps running without its state ConfigMap or a list of cluster objects.
          runbook: docs/on-call.md#degradedalarm

      - alert: NodetideInvalidArgs
        expr: |
          max by (cluster, job) (avg_over_time(nodetide_invalid_args[10m])) >= 0.5
          and cluster_job:nodetide_running:bool == 1
        labels: {severity: warning}
        annotations:
          summary: nodetide cannot use the ConfigMap of --args-from.
          runbook: docs/on-call.md#invalidargsalarm

      - alert: NodetideRepairsStopped
        expr: |
          max by (cluster, job) (avg_over_time(nodetide_repairs_stopped[10m])) >= 0.5
          and cluster_job:nodetide_running:bool == 1
        labels: {severity: warning}
        annotations:
          summary: nodetide has stopped repairing unhealthy nodes.
          runbook: docs/on-call.md#repairsstoppedalarm

      - alert: NodetidePodWait
        expr: |
          max by (cluster, job) (nodetide_longest_pod_wait_seconds) > 900
          and cluster_job:nodetide_running:bool == 1
        labels: {severity: warning}
        annotations:
          summary: A pod has been pending for over 15 minutes.
          runbook: docs/on-call.md#podwaitalarm

      - alert: NodetideRolloutStopped
        expr: |
          max by (cluster, job) (max_over_time(nodetide_stopped_rollouts[5m])) > 0
          and cluster_job:nodetide_running:bool == 1
        labels: {severity: warning}
        annotations:
          summary: A roll-out has stopped because a new node failed.
          runbook: docs/on-call.md#rolloutstoppedalarm

      - alert: NodetideExcessCost
        expr: |
          max by (cluster, job) (max_over_time(nodetide_excess_cost_usd_per_hour[5m])) > 0
          and cluster_job:nodetide_running:bool == 1
        labels: {severity: warning}
        annotations:
          summary: The nodes cost more than --max-usd-per-hour.
          runbook: docs/on-call.md#excesscostalarm

      - alert: NodetideStuckDrain
        expr: |
          max by (cluster, job) (nodetide_longest_drain_seconds) > 1800
          and cluster_job:nodetide_running:bool == 1
        labels: {severity: warning}
        annotations:
          summary: A node has been draining for over 30 minutes.
          runbook: docs/on-call.md#stuckdrainalarm

      - alert: NodetideStuckHook
        expr: |
          max by (cluster, job) (nodetide_longest_hook_seconds) > 1800
          and cluster_job:nodetide_running:bool == 1
        labels: {severity: warning}
        annotations:
          summary: A lifecycle hook has held an instance for over 30 minutes.
          runbook: docs/on-call.md#stuckhookalarm

      - alert: NodetideStuckHold
        expr: |
          max by (cluster, job) (nodetide_longest_hold_seconds) > 120
          and cluster_job:nodetide_running:bool == 1
        labels: {severity: warning}
        annotations:
          summary: Steering has held a Ready node for over 2 minutes.
          runbook: docs/on-call.md#stuckholdalarm

      - alert: NodetideStandby
        expr: |
          max by (cluster, job) (nodetide_standby) > 0
          and cluster_job:nodetide_running:bool == 1
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: nodetide has been on standby or in a dry run for an hour.
          runbook: docs/on-call.md#standbyalarm

      - alert: NodetidePaused
        expr: |
          max by (cluster, job) (nodetide_open_ended_pauses) > 0
          and cluster_job:nodetide_running:bool == 1
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: A pause has lasted an hour, and does not end within a day.
          runbook: docs/on-call.md#pausedalarm
