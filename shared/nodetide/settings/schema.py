"""Every honoured flag, declared once: parsing, `nodetide config` and the manual all read this."""

from dataclasses import dataclass
from typing import Annotated, get_type_hints

from msgspec import Struct, field

from nodetide.model.disruptions import NodeBudget
from nodetide.model.scoring import Scoring
from nodetide.model.windows import Window
from nodetide.settings import scopes
from nodetide.settings import values as kinds
from nodetide.settings.budgets import BUDGETS
from nodetide.settings.discovery import DISCOVERY, STATIC_GROUPS, Discovery, StaticGroup
from nodetide.settings.schedules import WINDOWS
from nodetide.settings.values import (
    BYTES_PER_GIB,
    MILLICORES_PER_CORE,
    Bounds,
    FlagType,
    Source,
)


@dataclass(frozen=True)
class Flag:
    type: FlagType
    scope: scopes.Scope
    help: str
    name: str = ""
    """Only where it is not the field's name with hyphens."""
    alias: str = ""
    """An older name. Where a flag does not repeat, the newer name wins."""


class Settings(Struct, frozen=True, kw_only=True):
    """Durations are seconds, `cores_total` is millicores and `memory_total` is bytes."""

    # Cluster and groups
    cloud_provider: Annotated[
        str, Flag(kinds.CLOUD, scopes.DEPLOYED, "Either aws or oci (also spelt oci-oke).")
    ] = "aws"
    cloud_config: Annotated[
        Source,
        Flag(
            kinds.SOURCE,
            scopes.LOCAL,
            "Cluster Autoscaler's [INI file](#cloud-config) for the provider.",
        ),
    ] = Source()
    cluster_name: Annotated[
        str,
        Flag(
            kinds.TEXT,
            scopes.DEPLOYED,
            "The EKS cluster. With no other way to find groups, its two conventional tags are "
            "used. On OCI, the cluster's OCID.",
        ),
    ] = ""
    kubeconfig: Annotated[
        str, Flag(kinds.TEXT, scopes.LOCAL, "A kubeconfig file to reach the cluster with.")
    ] = ""
    context: Annotated[
        str,
        Flag(
            kinds.TEXT,
            scopes.LOCAL,
            "The kubeconfig's context, in place of its current one. With it, the kubeconfig is "
            "used even beside --cluster-name.",
        ),
    ] = ""
    kubernetes: Annotated[
        str,
        Flag(
            kinds.TEXT,
            scopes.LOCAL,
            "The API server's URL, in place of the one that would be used.",
        ),
    ] = ""
    namespace: Annotated[
        str,
        Flag(kinds.OBJECT_NAME, scopes.DEPLOYED, "Where the Lease and the ConfigMaps are."),
    ] = "kube-system"
    auto_discovery: Annotated[
        Discovery,
        Flag(
            DISCOVERY,
            scopes.DEPLOYED,
            "On AWS, `asg:tag=KEY,KEY=VALUE` manages the groups that have all of these tags; a "
            "bare key matches any value. For OCI, see [its pools](oci-pools.md#discovery).",
            name="node-group-auto-discovery",
        ),
    ] = field(default_factory=Discovery)
    nodes: Annotated[
        tuple[StaticGroup, ...],
        Flag(STATIC_GROUPS, scopes.DEPLOYED, "Manage this group, within these bounds."),
    ] = ()

    # Running
    args_from: Annotated[
        Source,
        Flag(
            kinds.CONFIG_MAP,
            scopes.DEPLOYED,
            "Read [further flags](#flags-from-a-configmap) on each pass.",
        ),
    ] = Source()
    use_published_flags: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.LOCAL,
            "Commands start from the [function's flags](commands.md#which-flags).",
        ),
    ] = True
    dry_run: Annotated[
        bool, Flag(kinds.BOOLEAN, scopes.DEPLOYED, "Decide and log, but change nothing.")
    ] = False
    watch_seconds: Annotated[
        float,
        Flag(
            kinds.AMOUNT,
            scopes.DEPLOYED,
            "How long an invocation stays to watch for pods. 0 means a single pass.",
        ),
    ] = 55.0
    scan_interval: Annotated[
        float,
        Flag(kinds.PERIOD, scopes.DEPLOYED, "The time between passes while an invocation watches."),
    ] = 10.0
    v: Annotated[
        int, Flag(kinds.COUNT, scopes.LOCAL, "Verbosity: 5 and above turn on debug logs.")
    ] = 0
    leader_elect_resource_name: Annotated[
        str,
        Flag(
            kinds.OBJECT_NAME,
            scopes.DEPLOYED,
            "The Lease that keeps two autoscalers from acting at once.",
            alias="lease-resource-name",
        ),
    ] = "cluster-autoscaler"
    leader_elect_lease_duration: Annotated[
        float, Flag(kinds.PERIOD, scopes.DEPLOYED, "How long the Lease lasts unless renewed.")
    ] = 15.0
    leader_elect_renew_deadline: Annotated[
        float, Flag(kinds.PERIOD, scopes.DEPLOYED, "How long its holder may go without renewing.")
    ] = 10.0
    leader_elect_retry_period: Annotated[
        float, Flag(kinds.PERIOD, scopes.DEPLOYED, "The time between tries for the Lease.")
    ] = 2.0

    # Reporting
    write_status_configmap: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.DEPLOYED,
            "Write the status ConfigMap, and the Events that go on it.",
        ),
    ] = True
    status_config_map_name: Annotated[
        str, Flag(kinds.OBJECT_NAME, scopes.DEPLOYED, "Its name.")
    ] = "cluster-autoscaler-status"
    record_duplicated_events: Annotated[
        bool, Flag(kinds.BOOLEAN, scopes.DEPLOYED, "Repeat an Event without waiting five minutes.")
    ] = False
    emit_per_nodegroup_metrics: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.DEPLOYED,
            "Publish five more [metrics](monitoring.md#cost) for each group.",
        ),
    ] = False
    pushgateway: Annotated[
        str,
        Flag(kinds.URL, scopes.LOCAL, "Push [metrics](monitoring.md#prometheus) after each tick."),
    ] = ""
    address: Annotated[
        str,
        Flag(
            kinds.TEXT,
            scopes.LOCAL,
            "Where `nodetide run` serves `/metrics` and `/health-check`, such as `:8085`. A "
            "function ignores it.",
        ),
    ] = ""
    max_inactivity: Annotated[
        float,
        Flag(kinds.DELAY, scopes.LOCAL, "`/health-check` fails once a tick hangs for this long."),
    ] = 600.0
    max_failing_time: Annotated[
        float, Flag(kinds.DELAY, scopes.LOCAL, "It also fails after this long without a pass.")
    ] = 900.0

    # Limits
    max_nodes_total: Annotated[
        int,
        Flag(
            kinds.COUNT,
            scopes.MAXIMUM,
            "The most nodes in the cluster, managed or not. 0 means no limit.",
        ),
    ] = 0
    max_usd_per_hour: Annotated[
        float,
        Flag(
            kinds.AMOUNT,
            scopes.MAXIMUM,
            "The most that purchases may take the managed groups' "
            "[bill](cheaper.md#a-limit-on-the-bill) to. 0 means no limit.",
        ),
    ] = 0.0
    max_nodes_per_scaleup: Annotated[
        int, Flag(kinds.COUNT, scopes.MAXIMUM, "The most nodes added in one scale-up.")
    ] = 1000
    cores_total: Annotated[
        Bounds, Flag(kinds.CORES, scopes.BOUNDS, "Bounds on the cluster's cores.")
    ] = Bounds(0, 320_000 * MILLICORES_PER_CORE)
    memory_total: Annotated[
        Bounds, Flag(kinds.GIBIBYTES, scopes.BOUNDS, "Bounds on the cluster's memory, in GiB.")
    ] = Bounds(0, 6_400_000 * BYTES_PER_GIB)
    gpu_total: Annotated[
        dict[str, Bounds],
        Flag(
            kinds.GPUS,
            scopes.BOUNDS_BY_KEY,
            "Bounds on the cluster's GPUs of one type: a model such as A10G, an instance type or "
            "shape, a resource name, or the accelerator label's value.",
        ),
    ] = field(default_factory=dict)

    # Scale-up
    expander: Annotated[
        tuple[str, ...],
        Flag(
            kinds.EXPANDER_CHAIN,
            scopes.TUNABLE,
            "How to choose among groups: price, least-waste, most-pods, least-nodes, random or "
            "priority. Each breaks the ties of the one before.",
        ),
    ] = ("price",)
    prices: Annotated[
        Source,
        Flag(
            kinds.SOURCE,
            scopes.DEPLOYED_SOURCE,
            "Your own price list, which comes before the cloud's.",
        ),
    ] = Source()
    one_boot_round: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.TUNABLE,
            "Buy for a large burst in one round of nodes, though two cost less.",
        ),
    ] = False
    scheduler_scoring: Annotated[
        Scoring | None,
        Flag(
            kinds.SCORING,
            scopes.TUNABLE,
            "Your scheduler's scoring strategy, such as MostAllocated or "
            "MostAllocated,cpu=3,memory=1. Without it, EKS's own, or else LeastAllocated.",
        ),
    ] = None
    steer_placement: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.TUNABLE_IF_ON,
            "Buy a tight packing for a burst, and [steer](cheaper.md#steering-a-burst) its pods. "
            "Experimental.",
        ),
    ] = False
    new_pod_scale_up_delay: Annotated[
        float, Flag(kinds.DELAY, scopes.TUNABLE, "Buy nothing for a pod until it is this old.")
    ] = 0.0
    expendable_pods_priority_cutoff: Annotated[
        int,
        Flag(
            kinds.INTEGER,
            scopes.CUTOFF,
            "Pods below this priority neither get a node nor keep one.",
        ),
    ] = -10
    allowed_scheduler_names: Annotated[
        tuple[str, ...], Flag(kinds.NAMES, scopes.TUNABLE, "Consider only these schedulers' pods.")
    ] = ()
    bypassed_scheduler_names: Annotated[
        tuple[str, ...],
        Flag(
            kinds.NAMES,
            scopes.TUNABLE,
            "Count these schedulers' pods as waiting before the scheduler has tried them.",
        ),
    ] = ()
    scale_up_from_zero: Annotated[
        bool,
        Flag(kinds.BOOLEAN, scopes.TUNABLE, "Scale up even when the cluster has no ready node."),
    ] = True
    enforce_node_group_min_size: Annotated[
        bool, Flag(kinds.BOOLEAN, scopes.TUNABLE, "Grow a group that is below its minimum.")
    ] = False
    node_info_cache_expire_time: Annotated[
        float,
        Flag(
            kinds.DURATION,
            scopes.TUNABLE,
            "How long a shape learned from real nodes outlasts the last of them.",
        ),
    ] = 87600 * 3600.0
    balance_similar_node_groups: Annotated[
        bool, Flag(kinds.BOOLEAN, scopes.TUNABLE, "Share new nodes among similar groups.")
    ] = False
    balancing_ignore_label: Annotated[
        tuple[str, ...],
        Flag(kinds.KEYS, scopes.TUNABLE, "A further label in which similar groups may differ."),
    ] = ()
    balancing_label: Annotated[
        tuple[str, ...],
        Flag(
            kinds.KEYS,
            scopes.TUNABLE,
            "Groups are similar when these labels match, whatever else differs.",
        ),
    ] = ()
    max_allocatable_difference_ratio: Annotated[
        float,
        Flag(
            kinds.AMOUNT,
            scopes.TUNABLE,
            "How far similar groups' allocatable resources may differ.",
        ),
    ] = 0.05
    max_free_difference_ratio: Annotated[
        float,
        Flag(
            kinds.AMOUNT,
            scopes.TUNABLE,
            "How far the room on similar groups' new nodes may differ.",
        ),
    ] = 0.05
    memory_difference_ratio: Annotated[
        float, Flag(kinds.AMOUNT, scopes.TUNABLE, "How far similar groups' memory may differ.")
    ] = 0.015

    enable_dynamic_resource_allocation: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.DEPLOYED,
            "Read and simulate resource claims. If false, their pods are neither bought for nor "
            "moved.",
        ),
    ] = True

    # CapacityBuffers
    capacity_buffer_controller_enabled: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.DEPLOYED,
            "Size [CapacityBuffers](buffers.md), and write their status.",
        ),
    ] = False
    capacity_buffer_pod_injection_enabled: Annotated[
        bool,
        Flag(kinds.BOOLEAN, scopes.DEPLOYED, "Buy and keep the room that they ask for."),
    ] = False
    capacity_buffer_pod_dry_run_enabled: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.DEPLOYED,
            "Apply LimitRanges and RuntimeClasses to their templates. No pod is created.",
        ),
    ] = True

    # ProvisioningRequests
    enable_provisioning_requests: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.DEPLOYED,
            "Answer [ProvisioningRequests](provisioning-requests.md).",
        ),
    ] = False
    check_capacity_processor_instance: Annotated[
        str,
        Flag(
            kinds.TEXT,
            scopes.DEPLOYED,
            "Answer only the check-capacity requests that name this instance.",
        ),
    ] = ""
    provisioning_request_initial_backoff_time: Annotated[
        float,
        Flag(kinds.DURATION, scopes.TUNABLE, "The wait before an unmet request is tried again."),
    ] = 60.0
    provisioning_request_max_backoff_time: Annotated[
        float,
        Flag(kinds.DURATION, scopes.TUNABLE, "The longest that this wait grows to, by doubling."),
    ] = 600.0

    # Health
    max_node_provision_time: Annotated[
        float, Flag(kinds.DURATION, scopes.TUNABLE, "How long an ordered node may take to arrive.")
    ] = 900.0
    max_node_startup_time: Annotated[
        float,
        Flag(
            kinds.DURATION,
            scopes.TUNABLE,
            "How long a new node may be unready and still count as starting.",
        ),
    ] = 900.0
    initial_node_group_backoff_duration: Annotated[
        float,
        Flag(
            kinds.DURATION,
            scopes.TUNABLE,
            "How long a group is passed over after it first fails to grow.",
        ),
    ] = 300.0
    max_node_group_backoff_duration: Annotated[
        float, Flag(kinds.DURATION, scopes.TUNABLE, "The longest that this back-off doubles to.")
    ] = 1800.0
    node_group_backoff_reset_timeout: Annotated[
        float,
        Flag(
            kinds.DURATION, scopes.TUNABLE, "How long after its last failure a group starts afresh."
        ),
    ] = 10800.0
    max_total_unready_percentage: Annotated[
        float,
        Flag(
            kinds.PERCENTAGE,
            scopes.TUNABLE,
            "Stop scaling when more than this share of nodes is unready.",
        ),
    ] = 45.0
    ok_total_unready_count: Annotated[
        int, Flag(kinds.COUNT, scopes.TUNABLE, "This many unready nodes never stop scaling.")
    ] = 3
    startup_taint: Annotated[
        tuple[str, ...],
        Flag(
            kinds.KEYS,
            scopes.TUNABLE,
            "A taint that new nodes lose once started. Until then they count as starting.",
            alias="ignore-taint",
        ),
    ] = ()
    startup_taint_prefix: Annotated[
        tuple[str, ...],
        Flag(kinds.KEYS, scopes.TUNABLE, "Taints whose keys begin like this are startup taints."),
    ] = ()
    status_taint: Annotated[
        tuple[str, ...],
        Flag(
            kinds.KEYS,
            scopes.TUNABLE,
            "A taint for a passing condition: its node counts as ready, and new nodes lack it.",
        ),
    ] = ()
    force_delete_unregistered_nodes: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.DEPLOYED,
            "Replace an instance that never joined, even at its group's minimum.",
        ),
    ] = False
    force_delete_failed_nodes: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.DEPLOYED,
            "Replace an instance that failed to start, even at its group's minimum.",
        ),
    ] = False

    # Instance lifecycle
    terminate_hook: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.DEPLOYED,
            "Put a hook on self-managed groups, to drain the nodes that the cloud scales in or "
            "replaces.",
        ),
    ] = False
    launch_hook: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.DEPLOYED,
            "Put a hook on self-managed groups that holds a new instance until its node is ready.",
        ),
    ] = False
    drain_on_rebalance: Annotated[
        bool,
        Flag(kinds.BOOLEAN, scopes.DEPLOYED, "Replace a spot node when the cloud recommends it."),
    ] = False

    # Scale-down
    scale_down_enabled: Annotated[
        bool, Flag(kinds.BOOLEAN, scopes.TUNABLE, "Remove unneeded nodes.")
    ] = True
    scale_down_utilization_threshold: Annotated[
        float,
        Flag(
            kinds.SHARE,
            scopes.TUNABLE,
            "A node may go when its CPU and memory requests are at most this share of it.",
        ),
    ] = 0.5
    scale_down_gpu_utilization_threshold: Annotated[
        float,
        Flag(
            kinds.SHARE,
            scopes.TUNABLE,
            "A GPU node may go when at most this share of its GPUs is requested.",
        ),
    ] = 0.5
    scale_down_at_threshold: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.TUNABLE,
            "A node exactly at its threshold may go. Cluster Autoscaler kept it before 1.35.",
        ),
    ] = True
    ignore_daemonsets_utilization: Annotated[
        bool,
        Flag(kinds.BOOLEAN, scopes.TUNABLE, "DaemonSet pods do not count toward those shares."),
    ] = False
    ignore_mirror_pods_utilization: Annotated[
        bool, Flag(kinds.BOOLEAN, scopes.TUNABLE, "Mirror pods do not count toward those shares.")
    ] = False
    scale_down_unneeded_time: Annotated[
        float,
        Flag(
            kinds.DURATION,
            scopes.TUNABLE,
            "How long a ready node must stay unneeded before it goes.",
        ),
    ] = 600.0
    scale_down_unready_enabled: Annotated[
        bool, Flag(kinds.BOOLEAN, scopes.TUNABLE, "Remove unneeded nodes that are unready.")
    ] = True
    scale_down_unready_time: Annotated[
        float,
        Flag(
            kinds.DURATION,
            scopes.TUNABLE,
            "How long an unready node must stay unneeded before it goes.",
        ),
    ] = 1200.0
    scale_down_delay_after_add: Annotated[
        float, Flag(kinds.DELAY, scopes.TUNABLE, "Start no removal for this long after a scale-up.")
    ] = 600.0
    scale_down_delay_after_delete: Annotated[
        float, Flag(kinds.DELAY, scopes.TUNABLE, "Start no removal for this long after another.")
    ] = 0.0
    scale_down_delay_after_failure: Annotated[
        float, Flag(kinds.DELAY, scopes.TUNABLE, "Start no removal for this long after one fails.")
    ] = 180.0
    scale_down_delay_type_local: Annotated[
        bool,
        Flag(kinds.BOOLEAN, scopes.TUNABLE, "Those three delays hold only the group concerned."),
    ] = False
    unremovable_node_recheck_timeout: Annotated[
        float,
        Flag(
            kinds.DELAY,
            scopes.TUNABLE,
            "How long before a node that could not go is considered again.",
        ),
    ] = 300.0
    skip_nodes_with_custom_controller_pods: Annotated[
        bool,
        Flag(kinds.BOOLEAN, scopes.PROTECTION, "Keep nodes that run pods of custom controllers."),
    ] = True
    skip_nodes_with_local_storage: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.PROTECTION,
            "Keep nodes with a local volume, or with a pod's hostPath or emptyDir on disk.",
        ),
    ] = True
    skip_nodes_with_system_pods: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.TUNABLE,
            "Keep nodes that run kube-system pods with no disruption budget.",
        ),
    ] = True
    blocking_system_pod_distruption_timeout: Annotated[
        float,
        Flag(
            kinds.DURATION,
            scopes.TUNABLE,
            "The age at which such a pod stops keeping its node. The spelling is upstream's.",
        ),
    ] = 3600.0
    min_replica_count: Annotated[
        int,
        Flag(
            kinds.COUNT,
            scopes.TUNABLE,
            "Pods of a ReplicaSet or ReplicationController with fewer replicas keep their nodes.",
        ),
    ] = 0
    disruption_budget: Annotated[
        tuple[NodeBudget, ...],
        Flag(
            BUDGETS,
            scopes.TUNABLE,
            "[The most nodes](fleet.md#disruption-budgets) that go at once, by reason, group "
            "and time.",
        ),
    ] = ()
    max_bulk_soft_taint_count: Annotated[
        int,
        Flag(
            kinds.COUNT,
            scopes.TUNABLE,
            "The most PreferNoSchedule taints set or lifted in a pass. 0 turns them off.",
        ),
    ] = 10

    patch_pods: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.DEPLOYED,
            "Take the optional role that [`nodetide/surge`](fleet.md#a-successor-first) needs. "
            "Experimental.",
        ),
    ] = False

    # Calendar and sleep
    schedule: Annotated[
        tuple[Window, ...],
        Flag(
            WINDOWS,
            scopes.TUNABLE,
            "A [window](calendar.md) that raises minimums, or forbids scale-down or sleep.",
        ),
    ] = ()
    sleep_after: Annotated[
        float,
        Flag(
            kinds.DURATION,
            scopes.TUNABLE_IF_ON,
            "[Sleep](sleep.md) once only passive pods have been left for this long. 0 means never.",
        ),
    ] = 0.0
    passive_namespace: Annotated[
        tuple[str, ...],
        Flag(
            kinds.NAME_PATTERNS,
            scopes.DEPLOYED,
            "Its long-running pods are passive, like those of kube-system. May hold * and ?.",
        ),
    ] = ()

    # Cheaper nodes
    replace_with_cheaper: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN, scopes.TUNABLE, "Replace nodes by a cheaper set from the managed groups."
        ),
    ] = False
    replace_min_saving: Annotated[
        float,
        Flag(
            kinds.PERCENTAGE,
            scopes.TUNABLE,
            "The least that a trade saves, in percent of its old nodes' price.",
        ),
    ] = 15.0
    replace_min_node_age: Annotated[
        float,
        Flag(kinds.DURATION, scopes.TUNABLE, "How old a node must be before it is traded away."),
    ] = 1800.0
    replace_max_disruption: Annotated[
        float,
        Flag(
            kinds.PERCENTAGE,
            scopes.TUNABLE,
            "The percentage of pods that trades may move in an hour. Any value over 0 allows one "
            "node an hour.",
        ),
    ] = 20.0

    # Drift, age and repair
    replace_drifted: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.TUNABLE_IF_ON,
            "Replace nodes that are no longer what their group would launch. Experimental.",
        ),
    ] = False
    max_node_age: Annotated[
        float,
        Flag(
            kinds.DURATION,
            scopes.TUNABLE_IF_ON,
            "Replace nodes older than this. 0 means never. The tag `nodetide/max-node-age` sets "
            "it for one group. Experimental.",
        ),
    ] = 0.0
    repair_nodes: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN,
            scopes.TUNABLE_IF_ON,
            "Replace nodes that stay unready or have a fatal condition. Experimental.",
        ),
    ] = False

    # Draining
    max_scale_down_parallelism: Annotated[
        int,
        Flag(
            kinds.COUNT,
            scopes.TUNABLE,
            "The most nodes being removed at once.",
            alias="max-empty-bulk-delete",
        ),
    ] = 10
    max_drain_parallelism: Annotated[
        int, Flag(kinds.COUNT, scopes.TUNABLE, "The most of those that have pods to evict.")
    ] = 1
    cordon_node_before_terminating: Annotated[
        bool, Flag(kinds.BOOLEAN, scopes.TUNABLE, "Cordon a node as well as tainting it.")
    ] = True
    node_delete_delay_after_taint: Annotated[
        float,
        Flag(
            kinds.DELAY,
            scopes.TUNABLE,
            "The time for schedulers to see the taint before a drain goes on.",
        ),
    ] = 5.0
    max_graceful_termination_sec: Annotated[
        int,
        Flag(
            kinds.COUNT,
            scopes.GRACE,
            "The longest grace period that an evicted pod gets, in seconds.",
        ),
    ] = 600
    drain_priority_config: Annotated[
        tuple[tuple[int, int], ...],
        Flag(
            kinds.DRAIN_TIERS,
            scopes.DEPLOYED,
            "Evict in tiers from the lowest priority up, each with its own longest grace period.",
        ),
    ] = ()
    max_pod_eviction_time: Annotated[
        float,
        Flag(
            kinds.DURATION,
            scopes.TUNABLE,
            "How long to retry a refused eviction before giving up the drain.",
        ),
    ] = 120.0
    daemonset_eviction_for_empty_nodes: Annotated[
        bool,
        Flag(
            kinds.BOOLEAN, scopes.TUNABLE, "Evict DaemonSet pods from nodes that run nothing else."
        ),
    ] = False
    daemonset_eviction_for_occupied_nodes: Annotated[
        bool,
        Flag(kinds.BOOLEAN, scopes.TUNABLE, "Evict DaemonSet pods from nodes that are drained."),
    ] = True
    node_deletion_delay_timeout: Annotated[
        float,
        Flag(
            kinds.DURATION,
            scopes.TUNABLE,
            "How long delay-deletion annotations may hold a drained node.",
        ),
    ] = 120.0

    given: frozenset[str] = frozenset()
    """The flags that the user set, by their present names, without the leading hyphens."""
    notes: tuple[str, ...] = ()
    """The flags that were given and have no effect, each with why."""
    warnings: tuple[str, ...] = ()
    """What was accepted, but may not do what the user expects."""
    region: str = ""
    compartment: str = ""
    """Both are as the function publishes them, and serve where the environment names none."""
    args_fault: str | None = None
    lacks_good_args: bool = False
    """Both are as the function publishes them: what is wrong with --args-from, and how badly."""
    reached_by: "Settings | None" = None
    """Beside published flags, the user's own, which alone choose the way to the cluster."""

    @property
    def reads_buffers(self) -> bool:
        return self.capacity_buffer_controller_enabled or self.capacity_buffer_pod_injection_enabled


def _honoured() -> dict[str, tuple[str, Flag]]:
    return {
        flag.name or attribute.replace("_", "-"): (attribute, flag)
        for attribute, annotation in get_type_hints(Settings, include_extras=True).items()
        for flag in getattr(annotation, "__metadata__", ())
    }


HONOURED = _honoured()
"""A flag's name, to its field in Settings and its declaration."""
