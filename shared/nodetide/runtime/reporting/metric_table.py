"""Every metric that nodetide publishes. docs/monitoring.md is checked against this table."""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    name: str
    unit: Literal["Count", "Seconds"]
    meaning: str


_TABLE = (
    Metric("Invocations", "Count", "1"),
    Metric("FailedActions", "Count", "Actions that failed in the tick, throttled ones included"),
    Metric("WaitingPods", "Count", "Pods without a node, but for passive ones that sleep"),
    Metric("SafeToAutoscale", "Count", "0 while scaling is halted, else 1"),
    Metric("ReadyNodes", "Count", "Ready nodes, managed or not"),
    Metric("NodeGroups", "Count", "Managed groups"),
    Metric("Standby", "Count", "1 on standby or in a dry run, else 0"),
    Metric("Paused", "Count", "1 while paused, else 0"),
    Metric(
        "LongestPodWait",
        "Seconds",
        "Seconds since the oldest waiting pod that may be bought for, or whose "
        "ProvisioningRequest is provisioned or has failed, was created",
    ),
    Metric(
        "LongestDrain",
        "Seconds",
        "Seconds that the oldest drain has taken. A doomed node that still waits for room does "
        "not count",
    ),
    Metric("LongestHook", "Seconds", "Seconds that one of nodetide's hooks has held an instance"),
    Metric("StartingNodes", "Count", "New nodes that are not ready yet"),
    Metric("UnreadyNodes", "Count", "Other nodes that are not ready"),
    Metric("UnregisteredNodes", "Count", "Instances without a Node"),
    Metric("UnneededNodes", "Count", "Nodes whose unneeded timer runs"),
    Metric(
        "UnremovableNodes",
        "Count",
        "Managed nodes that something other than their utilisation keeps",
    ),
    Metric("ScaleDownInCooldown", "Count", "1 while a cool-down keeps a node"),
    Metric("BackedOffGroups", "Count", "Groups that are passed over after a failure"),
    Metric(
        "Degraded",
        "Count",
        "1 while passes go on without the state ConfigMap or one of the cluster's lists",
    ),
    Metric("ScaledUpNodes", "Count", "Growth of the groups' sizes, in their own units"),
    Metric("ScaledDownNodes", "Count", "Nodes terminated and not replaced"),
    Metric("FailedScaleUps", "Count", "Resizes that failed, and orders that gave no working node"),
    Metric("UnregisteredNodesRemoved", "Count", "Instances without a Node that were ended"),
    Metric("GroupMinimum", "Count", "Its minimum"),
    Metric("GroupTarget", "Count", "Its size"),
    Metric("GroupMaximum", "Count", "Its maximum"),
    Metric(
        "GroupHealthy", "Count", "0 while it is unreadable or too many of its nodes are unready"
    ),
    Metric("GroupBackedOff", "Count", "1 while it is passed over"),
)
METRICS = {metric.name: metric for metric in _TABLE}
