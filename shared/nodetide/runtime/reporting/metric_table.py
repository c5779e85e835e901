"""Every metric, declared once: CloudWatch, OCI Monitoring, Prometheus and the manual read this.

After a change, `python -m tests.runtime.metrics_manual` writes the table in docs/monitoring.md.
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from nodetide.runtime.reporting import metric_values as values
from nodetide.runtime.results import PassResult

CA = "cluster_autoscaler_"
"""Only for a metric that means what Cluster Autoscaler's does."""
TICK_FAILED = "nodetide_tick_failed"
"""Has no row, since no pass can tell. In the clouds, the platform counts the failures."""


class Metric(NamedTuple):
    name: str
    """In CloudWatch and OCI Monitoring. Each name costs money, and "" keeps it out of both."""
    prometheus: str
    """Rows with a label may share it. "" keeps it out of Prometheus."""
    meaning: str
    read: Callable[[PassResult], float | Mapping[str, float]]
    """From one pass. With a `label`, a number for each of its values, which the clouds get summed.
    """
    label: str = ""
    kind: Literal["gauge", "counter", "group"] = "gauge"
    """A counter reads what one pass adds. The last is a gauge for --emit-per-nodegroup-metrics."""
    always: bool = False
    """The clouds get it from every tick, and not only while it is above zero."""

    @property
    def unit(self) -> Literal["Count", "Seconds"]:
        return "Seconds" if self.prometheus.endswith("_seconds") else "Count"

    def by_label(self, outcome: PassResult) -> Mapping[str, float]:
        value = self.read(outcome)
        return value if isinstance(value, Mapping) else {"": value}


TABLE = (
    Metric("Invocations", "", "1", lambda _: 1, always=True),
    Metric(
        "",
        "nodetide_last_pass_timestamp_seconds",
        "The Unix time of the last pass, in any mode",
        lambda o: o.plan.at,
    ),
    Metric(
        "",
        CA + "last_activity",
        "The Unix time of the last pass",
        values.last_activity,
        label="activity",
    ),
    Metric(
        "FailedActions",
        "nodetide_failed_actions_total",
        "Actions that failed, throttled ones included",
        lambda o: sum(each.status == "failed" for each in o.results),
        kind="counter",
        always=True,
    ),
    Metric(
        "WaitingPods",
        CA + "unschedulable_pods_count",
        "Pods without a node, but for passive ones that sleep",
        lambda o: {"unschedulable": o.plan.waits.pods},
        label="type",
        always=True,
    ),
    Metric(
        "SafeToAutoscale",
        CA + "cluster_safe_to_autoscale",
        "0 while scaling is halted, else 1",
        lambda o: o.survey.healthy,
        always=True,
    ),
    Metric(
        "NodeGroups",
        CA + "node_groups_count",
        "Managed groups",
        lambda o: {"autoscaled": len(o.survey.groups)},
        label="node_group_type",
        always=True,
    ),
    Metric(
        "Standby",
        "nodetide_standby",
        "1 on standby or in a dry run",
        lambda o: not o.mode.takes_lease,
        always=True,
    ),
    Metric(
        "Paused",
        "nodetide_paused",
        "1 while paused",
        lambda o: o.mode.kind == "paused",
        always=True,
    ),
    Metric(
        "OpenEndedPauses",
        "nodetide_open_ended_pauses",
        "Pauses, of one group or of all, that do not end within a day",
        lambda o: o.survey.open_ended_pauses,
    ),
    Metric("Asleep", "nodetide_asleep", "1 while the cluster sleeps", lambda o: o.survey.asleep),
    Metric(
        "Degraded",
        "nodetide_degraded",
        "1 while passes go on without the state ConfigMap or one of the cluster's lists",
        lambda o: o.mode.degraded is not None,
    ),
    Metric(
        "InvalidArgs",
        "nodetide_invalid_args",
        "1 while the ConfigMap of `--args-from` is refused, missing or unreadable",
        lambda o: o.survey.args_fault is not None,
    ),
    Metric(
        "RepairsStopped",
        "nodetide_repairs_stopped",
        "1 while a repair is due, but too many nodes, or a replacement too, are unhealthy",
        lambda o: any(r.code == "repair-stopped" for n in o.plan.nodes for r in n.reasons),
    ),
    Metric(
        "StoppedRollouts",
        "nodetide_stopped_rollouts",
        "Groups whose drifted or expired nodes stay because a new node failed",
        lambda o: sum(bool(g.rollout.stopped) for g in o.plan.groups if g.rollout),
    ),
    Metric(
        "OutdatedNodes",
        "nodetide_outdated_nodes",
        "Nodes that have drifted or are past their maximum age",
        lambda o: sum(g.rollout.drifted + g.rollout.expired for g in o.plan.groups if g.rollout),
    ),
    Metric(
        "LongestPodWait",
        "nodetide_longest_pod_wait_seconds",
        "Seconds since the oldest waiting pod that may be bought for, or whose "
        "ProvisioningRequest is provisioned or has failed, was created",
        lambda o: o.plan.waits.pod,
        always=True,
    ),
    Metric(
        "LongestDrain",
        "nodetide_longest_drain_seconds",
        "Seconds that the oldest drain has taken, without any wait for a replacement node",
        lambda o: o.plan.waits.drain,
        always=True,
    ),
    Metric(
        "LongestHook",
        "nodetide_longest_hook_seconds",
        "Seconds that one of nodetide's hooks has held an instance",
        lambda o: o.plan.waits.hook,
        always=True,
    ),
    Metric(
        "LongestHold",
        "nodetide_longest_hold_seconds",
        "Seconds that a Ready node has been held for steered pods",
        lambda o: o.survey.longest_hold,
    ),
    Metric(
        "ReadyNodes",
        CA + "nodes_count",
        "Nodes that are `ready`, managed or not",
        lambda o: {"ready": o.survey.nodes.ready},
        label="state",
        always=True,
    ),
    Metric(
        "StartingNodes",
        CA + "nodes_count",
        "New nodes that are not ready yet (`notStarted`)",
        lambda o: {"notStarted": o.survey.nodes.starting},
        label="state",
    ),
    Metric(
        "UnreadyNodes",
        CA + "nodes_count",
        "Other nodes that are `unready`",
        lambda o: {"unready": o.survey.nodes.unready},
        label="state",
    ),
    Metric(
        "",
        CA + "nodes_count",
        "Nodes that are `suspended`",
        lambda o: {"suspended": o.survey.nodes.suspended},
        label="state",
    ),
    Metric(
        "UnregisteredNodes",
        CA + "nodes_count",
        "Instances without a Node (`unregistered`, `longUnregistered`)",
        lambda o: {
            "unregistered": o.survey.nodes.unregistered,
            "longUnregistered": o.survey.nodes.long_unregistered,
        },
        label="state",
    ),
    Metric(
        "",
        CA + "max_nodes_count",
        "The sum of the groups' maximums, or `--max-nodes-total` if that is less",
        lambda o: o.survey.max_nodes,
    ),
    Metric(
        "UnneededNodes",
        CA + "unneeded_nodes_count",
        "Nodes whose unneeded timer runs",
        lambda o: o.survey.nodes.unneeded,
    ),
    Metric(
        "UnremovableNodes",
        CA + "unremovable_nodes_count",
        "Managed nodes that something other than their utilisation keeps, by nodetide's own "
        "reason code",
        values.unremovable_nodes,
        label="reason",
    ),
    Metric(
        "ScaleDownInCooldown",
        CA + "scale_down_in_cooldown",
        "1 while a cool-down keeps a node",
        values.is_in_cooldown,
    ),
    Metric(
        "BackedOffGroups",
        "nodetide_backed_off_groups",
        "Groups that are passed over after a failure",
        lambda o: sum(group.backoff is not None for group in o.survey.groups),
    ),
    Metric(
        "",
        "nodetide_cost_usd_per_hour",
        "What the managed groups cost at their present sizes",
        lambda o: o.plan.cost.before,
    ),
    Metric(
        "ExcessCost",
        "nodetide_excess_cost_usd_per_hour",
        "Dollars an hour above `--max-usd-per-hour`",
        lambda o: o.plan.cost.excess,
    ),
    Metric(
        "ScaledUpNodes",
        CA + "scaled_up_nodes_total",
        "Growth of the groups' sizes, in their own units",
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
        "Resizes that failed, and orders that gave no working node",
        values.failed_scale_ups,
        label="reason",
        kind="counter",
    ),
    Metric(
        "",
        CA + "evicted_pods_total",
        "Evictions in passes. One that a disruption budget holds back does not count",
        values.evicted_pods,
        label="eviction_result",
        kind="counter",
    ),
    Metric(
        "UnregisteredNodesRemoved",
        CA + "old_unregistered_nodes_removed_count",
        "Instances without a Node that were ended",
        values.unregistered_nodes_removed,
        kind="counter",
    ),
    *(
        Metric(name, CA + prometheus, meaning, values.of_groups(read), "node_group", "group")
        for name, prometheus, meaning, read in (
            ("GroupMinimum", "node_group_min_count", "A group's minimum", lambda g: g.minimum),
            ("GroupTarget", "node_group_target_count", "Its size", lambda g: g.target),
            ("GroupMaximum", "node_group_max_count", "Its maximum", lambda g: g.maximum),
            (
                "GroupHealthy",
                "node_group_healthiness",
                "0 while it is unreadable or too many of its nodes are unready",
                lambda g: g.healthy,
            ),
            (
                "GroupBackedOff",
                "node_group_backoff_status",
                "1 while it is passed over",
                lambda g: g.backoff is not None,
            ),
        )
    ),
)
METRICS = {metric.name: metric for metric in TABLE if metric.name}
"""Those of the clouds."""
