"""Declares every metric. CloudWatch, OCI Monitoring, Prometheus and the manual all read this.

CloudWatch charges by the metric, and OCI by the data point: one metric makes about 44,000 a month,
and a month's first 500 million are free. After a change, run `make docs`.
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from nodetide.runtime.reporting.metrics import metric_values as values
from nodetide.runtime.results import PassResult

CA = "cluster_autoscaler_"
"""Only for a metric that means what Cluster Autoscaler's does."""
TICK_FAILED = "nodetide_tick_failed"
"""Not in TABLE, as a failed invocation has no result. In the clouds, the platform counts those."""


class Metric(NamedTuple):
    name: str
    """In CloudWatch and OCI Monitoring. Each name costs money, and "" keeps it out of both."""
    prometheus: str
    """Rows with a label may share it. "" keeps it out of Prometheus."""
    meaning: str
    read: Callable[[PassResult], float | Mapping[str, float]]
    """With a `label`, returns a number for each of its values. The clouds get their sum."""
    label: str = ""
    kind: Literal["gauge", "counter", "group"] = "gauge"
    """A counter reads what one loop adds. `group` is a gauge for --emit-per-nodegroup-metrics."""
    always: bool = False
    """The clouds get it from every invocation, and not only while it is above zero."""

    @property
    def unit(self) -> Literal["Count", "Seconds"]:
        return "Seconds" if self.prometheus.endswith("_seconds") else "Count"

    def by_label(self, result: PassResult) -> Mapping[str, float]:
        value = self.read(result)
        return value if isinstance(value, Mapping) else {"": value}


TABLE = (
    Metric("Invocations", "", "Always 1", lambda _: 1, always=True),
    Metric(
        "",
        "nodetide_last_pass_timestamp_seconds",
        "The last loop's time, in any mode",
        lambda r: r.plan.at,
    ),
    Metric(
        "",
        CA + "last_activity",
        "The last loop's time",
        values.last_activity,
        label="activity",
    ),
    Metric(
        "FailedActions",
        "nodetide_failed_actions_total",
        "Failed or throttled actions",
        lambda r: sum(each.status == "failed" for each in r.results),
        kind="counter",
        always=True,
    ),
    Metric(
        "WaitingPods",
        CA + "unschedulable_pods_count",
        "Pending pods, except sleeping ones",
        lambda r: {"unschedulable": r.plan.waits.pods},
        label="type",
        always=True,
    ),
    Metric(
        "SafeToAutoscale",
        CA + "cluster_safe_to_autoscale",
        "0 while scaling is halted",
        lambda r: r.health.healthy,
        always=True,
    ),
    Metric(
        "NodeGroups",
        CA + "node_groups_count",
        "Managed groups",
        lambda r: {"autoscaled": len(r.health.groups)},
        label="node_group_type",
        always=True,
    ),
    Metric(
        "Standby",
        "nodetide_standby",
        "1 on standby or in a dry run",
        lambda r: not r.mode.takes_lease,
        always=True,
    ),
    Metric(
        "Paused",
        "nodetide_paused",
        "1 while paused",
        lambda r: r.mode.kind == "paused",
        always=True,
    ),
    Metric(
        "OpenEndedPauses",
        "nodetide_open_ended_pauses",
        "Pauses that do not end within a day",
        lambda r: r.health.open_ended_pauses,
    ),
    Metric("Asleep", "nodetide_asleep", "1 while the cluster sleeps", lambda r: r.health.asleep),
    Metric(
        "Degraded",
        "nodetide_degraded",
        "1 while the state or a list is unavailable",
        lambda r: r.mode.degraded is not None,
    ),
    Metric(
        "InvalidArgs",
        "nodetide_invalid_args",
        "1 while --args-from is unusable",
        lambda r: r.health.args_fault is not None,
    ),
    Metric(
        "RepairsStopped",
        "nodetide_repairs_stopped",
        "1 while repair is stopped",
        lambda r: any(r.code == "repair-stopped" for n in r.plan.nodes for r in n.reasons),
    ),
    Metric(
        "StoppedRollouts",
        "nodetide_stopped_rollouts",
        "Groups whose roll-out has stopped",
        lambda r: sum(bool(g.rollout.stopped) for g in r.plan.groups if g.rollout),
    ),
    Metric(
        "OutdatedNodes",
        "nodetide_outdated_nodes",
        "Drifted or expired nodes",
        lambda r: sum(g.rollout.drifted + g.rollout.expired for g in r.plan.groups if g.rollout),
    ),
    Metric(
        "LongestPodWait",
        "nodetide_longest_pod_wait_seconds",
        "The age of the oldest pending pod that should get a node",
        lambda r: r.plan.waits.pod,
        always=True,
    ),
    Metric(
        "LongestDrain",
        "nodetide_longest_drain_seconds",
        "The oldest drain's duration, less any wait for a replacement",
        lambda r: r.plan.waits.drain,
        always=True,
    ),
    Metric(
        "LongestHook",
        "nodetide_longest_hook_seconds",
        "How long a lifecycle hook has held an instance",
        lambda r: r.plan.waits.hook,
        always=True,
    ),
    Metric(
        "LongestHold",
        "nodetide_longest_hold_seconds",
        "How long steering has held a Ready node",
        lambda r: r.health.longest_hold,
    ),
    Metric(
        "ReadyNodes",
        CA + "nodes_count",
        "Nodes that are `ready`, managed or not",
        lambda r: {"ready": r.health.nodes.ready},
        label="state",
        always=True,
    ),
    Metric(
        "StartingNodes",
        CA + "nodes_count",
        "Starting nodes (`notStarted`)",
        lambda r: {"notStarted": r.health.nodes.starting},
        label="state",
    ),
    Metric(
        "UnreadyNodes",
        CA + "nodes_count",
        "Other `unready` nodes",
        lambda r: {"unready": r.health.nodes.unready},
        label="state",
    ),
    Metric(
        "",
        CA + "nodes_count",
        "Nodes that are `suspended`",
        lambda r: {"suspended": r.health.nodes.suspended},
        label="state",
    ),
    Metric(
        "UnregisteredNodes",
        CA + "nodes_count",
        "Instances without a Node (`unregistered`, `longUnregistered`)",
        lambda r: {
            "unregistered": r.health.nodes.unregistered,
            "longUnregistered": r.health.nodes.long_unregistered,
        },
        label="state",
    ),
    Metric(
        "",
        CA + "max_nodes_count",
        "The groups' maximums, capped by --max-nodes-total",
        lambda r: r.health.max_nodes,
    ),
    Metric(
        "UnneededNodes",
        CA + "unneeded_nodes_count",
        "Nodes whose unneeded timer runs",
        lambda r: r.health.nodes.unneeded,
    ),
    Metric(
        "UnremovableNodes",
        CA + "unremovable_nodes_count",
        "Nodes blocked by something other than utilization, by reason code",
        values.unremovable_nodes,
        label="reason",
    ),
    Metric(
        "ScaleDownInCooldown",
        CA + "scale_down_in_cooldown",
        "1 while a cool-down blocks a removal",
        values.is_in_cooldown,
    ),
    Metric(
        "BackedOffGroups",
        "nodetide_backed_off_groups",
        "Groups in back-off",
        lambda r: sum(group.backoff is not None for group in r.health.groups),
    ),
    Metric(
        "",
        "nodetide_cost_usd_per_hour",
        "The managed groups' cost",
        lambda r: r.plan.cost.before,
    ),
    Metric(
        "ExcessCost",
        "nodetide_excess_cost_usd_per_hour",
        "Dollars an hour above --max-usd-per-hour",
        lambda r: r.plan.cost.excess,
    ),
    Metric(
        "ScaledUpNodes",
        CA + "scaled_up_nodes_total",
        "Growth of the groups, in their own units",
        values.scaled_up_nodes,
        kind="counter",
    ),
    Metric(
        "ScaledDownNodes",
        CA + "scaled_down_nodes_total",
        "Nodes terminated and not replaced",
        values.scaled_down_nodes,
        label="reason",
        kind="counter",
    ),
    Metric(
        "FailedScaleUps",
        CA + "failed_scale_ups_total",
        "Scale-ups that gave no working node",
        values.failed_scale_ups,
        label="reason",
        kind="counter",
    ),
    Metric(
        "",
        CA + "evicted_pods_total",
        "Evictions in loops, except those that a PodDisruptionBudget refused",
        values.evicted_pods,
        label="eviction_result",
        kind="counter",
    ),
    Metric(
        "UnregisteredNodesRemoved",
        CA + "old_unregistered_nodes_removed_count",
        "Terminated instances that had no Node",
        values.unregistered_nodes_removed,
        kind="counter",
    ),
    *(
        Metric(name, CA + prometheus, meaning, values.of_groups(read), "node_group", "group")
        for name, prometheus, meaning, read in (
            ("GroupMinimum", "node_group_min_count", "A group's minimum", lambda g: g.minimum),
            ("GroupTarget", "node_group_target_count", "A group's size", lambda g: g.target),
            ("GroupMaximum", "node_group_max_count", "A group's maximum", lambda g: g.maximum),
            (
                "GroupHealthy",
                "node_group_healthiness",
                "0 while a group is unreadable or has too many unready nodes",
                lambda g: g.healthy,
            ),
            (
                "GroupBackedOff",
                "node_group_backoff_status",
                "1 while a group is in back-off",
                lambda g: g.backoff is not None,
            ),
        )
    ),
)
METRICS = {metric.name: metric for metric in TABLE if metric.name}
"""The metrics of CloudWatch and OCI Monitoring, by name."""
