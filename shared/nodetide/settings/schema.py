"""Declares every honoured flag, as a field of Settings.

The parser, `nodetide config` and the manual all read this. After a change, run `make docs`.
"""

from dataclasses import dataclass
from typing import Annotated, get_type_hints

from msgspec import Struct, field

from nodetide.model.disruptions import NodeBudget
from nodetide.model.scoring import Scoring
from nodetide.model.windows import Window
from nodetide.settings.budgets import BUDGETS
from nodetide.settings.discovery import DISCOVERY, STATIC_GROUPS, Discovery, StaticGroup
from nodetide.settings.schedules import WINDOWS
from nodetide.settings.scopes import (
    BOUNDS,
    BOUNDS_BY_KEY,
    CUTOFF,
    DEPLOYED,
    DEPLOYED_SOURCE,
    GRACE,
    LOCAL,
    MAXIMUM,
    PROTECTION,
    TUNABLE,
    TUNABLE_IF_ON,
    Scope,
)
from nodetide.settings.values import (
    AMOUNT,
    BOOLEAN,
    BYTES_PER_GIB,
    CLOUD,
    CONFIG_MAP,
    CORES,
    COUNT,
    DELAY,
    DRAIN_TIERS,
    DURATION,
    EXPANDER_CHAIN,
    GIBIBYTES,
    GPUS,
    INTEGER,
    KEYS,
    MILLICORES_PER_CORE,
    NAME_PATTERNS,
    NAMES,
    OBJECT_NAME,
    PERCENTAGE,
    PERIOD,
    SCORING,
    SHARE,
    SOURCE,
    TEXT,
    URL,
    Bounds,
    FlagType,
    Source,
)


@dataclass(frozen=True)
class Flag:
    type: FlagType
    scope: Scope
    help: str
    """Markdown, for docs/reference/flags.md."""
    name: str = ""
    """Only where it is not the field's name with hyphens."""
    alias: str = ""
    """An older name. Where a flag does not repeat, the newer name wins."""
    section: str = ""
    """Starts a section of the manual, which holds the flags up to the next one."""


class Settings(Struct, frozen=True, kw_only=True):
    """Durations are seconds, `cores_total` is millicores and `memory_total` is bytes."""

    cloud_provider: Annotated[
        str,
        Flag(CLOUD, DEPLOYED, "Either aws or oci (also oci-oke).", section="Cluster and groups"),
    ] = "aws"
    cloud_config: Annotated[
        Source, Flag(SOURCE, LOCAL, "Cluster Autoscaler's [INI file](#cloud-config).")
    ] = Source()
    cluster_name: Annotated[
        str, Flag(TEXT, DEPLOYED, "The EKS cluster's name, or the OKE cluster's OCID.")
    ] = ""
    kubeconfig: Annotated[str, Flag(TEXT, LOCAL, "The kubeconfig file.")] = ""
    context: Annotated[str, Flag(TEXT, LOCAL, "The kubeconfig's context.")] = ""
    kubernetes: Annotated[str, Flag(TEXT, LOCAL, "Overrides the API server's URL.")] = ""
    namespace: Annotated[
        str, Flag(OBJECT_NAME, DEPLOYED, "Holds the Lease and the ConfigMaps.")
    ] = "kube-system"
    auto_discovery: Annotated[
        Discovery,
        Flag(
            DISCOVERY,
            DEPLOYED,
            "Selects groups by tag, on [AWS](aws.md#discovery) or [OCI](oci.md#discovery).",
            name="node-group-auto-discovery",
        ),
    ] = field(default_factory=Discovery)
    nodes: Annotated[
        tuple[StaticGroup, ...],
        Flag(STATIC_GROUPS, DEPLOYED, "Manages this group within these bounds."),
    ] = ()

    args_from: Annotated[
        Source,
        Flag(
            CONFIG_MAP,
            DEPLOYED,
            "Reads [more flags](#flags-from-a-configmap) in each loop.",
            section="Running",
        ),
    ] = Source()
    use_published_flags: Annotated[
        bool,
        Flag(BOOLEAN, LOCAL, "Commands start from the [deployed flags](commands.md#which-flags)."),
    ] = True
    dry_run: Annotated[bool, Flag(BOOLEAN, DEPLOYED, "Decides and logs, but changes nothing.")] = (
        False
    )
    watch_seconds: Annotated[
        float, Flag(AMOUNT, DEPLOYED, "How long an invocation watches for pods. 0 means one loop.")
    ] = 55.0
    scan_interval: Annotated[float, Flag(PERIOD, DEPLOYED, "The time between loops.")] = 10.0
    v: Annotated[int, Flag(COUNT, LOCAL, "5 and above turn on debug logs.")] = 0
    leader_elect_resource_name: Annotated[
        str, Flag(OBJECT_NAME, DEPLOYED, "The Lease's name.", alias="lease-resource-name")
    ] = "cluster-autoscaler"
    leader_elect_lease_duration: Annotated[
        float, Flag(PERIOD, DEPLOYED, "How long the Lease lasts.")
    ] = 15.0
    leader_elect_renew_deadline: Annotated[
        float, Flag(PERIOD, DEPLOYED, "The longest time between renewals.")
    ] = 10.0
    leader_elect_retry_period: Annotated[
        float, Flag(PERIOD, DEPLOYED, "The time between attempts to take it.")
    ] = 2.0

    write_status_configmap: Annotated[
        bool,
        Flag(
            BOOLEAN,
            DEPLOYED,
            "Writes Cluster Autoscaler's status ConfigMap and its Events.",
            section="Monitoring",
        ),
    ] = True
    status_config_map_name: Annotated[
        str, Flag(OBJECT_NAME, DEPLOYED, "That ConfigMap's name.")
    ] = "cluster-autoscaler-status"
    record_duplicated_events: Annotated[
        bool, Flag(BOOLEAN, DEPLOYED, "Repeats an Event without waiting five minutes.")
    ] = False
    emit_per_nodegroup_metrics: Annotated[
        bool, Flag(BOOLEAN, DEPLOYED, "Publishes metrics for each group.")
    ] = False
    pushgateway: Annotated[
        str, Flag(URL, LOCAL, "Pushes [metrics](monitoring.md#prometheus) after each invocation.")
    ] = ""
    address: Annotated[
        str,
        Flag(
            TEXT,
            LOCAL,
            "Where `nodetide run` serves `/metrics` and `/health-check`, such as `:8085`.",
        ),
    ] = ""
    max_inactivity: Annotated[
        float, Flag(DELAY, LOCAL, "The health check fails once an invocation hangs this long.")
    ] = 600.0
    max_failing_time: Annotated[
        float, Flag(DELAY, LOCAL, "It also fails after this long without a loop.")
    ] = 900.0

    max_nodes_total: Annotated[
        int,
        Flag(COUNT, MAXIMUM, "The most nodes, managed or not. 0 means no limit.", section="Limits"),
    ] = 0
    max_usd_per_hour: Annotated[
        float,
        Flag(
            AMOUNT,
            MAXIMUM,
            "The [cost limit](scale-up.md#prices-and-the-cost-limit). 0 means none.",
        ),
    ] = 0.0
    max_nodes_per_scaleup: Annotated[
        int, Flag(COUNT, MAXIMUM, "The most nodes in one scale-up.")
    ] = 1000
    cores_total: Annotated[
        Bounds,
        Flag(
            CORES,
            BOUNDS,
            "Bounds the cluster's cores. Unlike in Cluster Autoscaler, a maximum of 0 "
            "cores, memory or GPUs allows none.",
        ),
    ] = Bounds(0, 320_000 * MILLICORES_PER_CORE)
    memory_total: Annotated[Bounds, Flag(GIBIBYTES, BOUNDS, "Bounds its memory, in GiB.")] = Bounds(
        0, 6_400_000 * BYTES_PER_GIB
    )
    gpu_total: Annotated[
        dict[str, Bounds],
        Flag(
            GPUS,
            BOUNDS_BY_KEY,
            "Bounds its GPUs of one model (A10G), instance type, resource name or accelerator "
            "label value.",
        ),
    ] = field(default_factory=dict)

    expander: Annotated[
        tuple[str, ...],
        Flag(
            EXPANDER_CHAIN,
            TUNABLE,
            "[Chooses](scale-up.md#expanders) among groups.",
            section="Scale-up",
        ),
    ] = ("price",)
    prices: Annotated[Source, Flag(SOURCE, DEPLOYED_SOURCE, "Your [price list](#price-lists).")] = (
        Source()
    )
    one_boot_round: Annotated[
        bool,
        Flag(
            BOOLEAN,
            TUNABLE,
            "Serves a large burst in one [wave](scale-up.md#waves), at a higher cost.",
        ),
    ] = False
    scheduler_scoring: Annotated[
        Scoring | None,
        Flag(
            SCORING,
            TUNABLE,
            "Your scheduler's scoring, such as `MostAllocated,cpu=3,memory=1`. By default EKS's, "
            "or else `LeastAllocated`.",
        ),
    ] = None
    steer_placement: Annotated[
        bool,
        Flag(
            BOOLEAN,
            TUNABLE_IF_ON,
            "[Steers](scale-up.md#steering) a burst's pods onto fewer nodes. Experimental.",
        ),
    ] = False
    new_pod_scale_up_delay: Annotated[float, Flag(DELAY, TUNABLE, "Ignores younger pods.")] = 0.0
    expendable_pods_priority_cutoff: Annotated[
        int,
        Flag(
            INTEGER,
            CUTOFF,
            "Pods below this priority cause no scale-up, and may be evicted with nowhere to go.",
        ),
    ] = -10
    allowed_scheduler_names: Annotated[
        tuple[str, ...], Flag(NAMES, TUNABLE, "Considers only these schedulers' pods.")
    ] = ()
    bypassed_scheduler_names: Annotated[
        tuple[str, ...], Flag(NAMES, TUNABLE, "Counts these schedulers' pods as pending at once.")
    ] = ()
    scale_up_from_zero: Annotated[
        bool, Flag(BOOLEAN, TUNABLE, "Scales up even when no node is ready.")
    ] = True
    enforce_node_group_min_size: Annotated[
        bool, Flag(BOOLEAN, TUNABLE, "Grows a group that is below its minimum.")
    ] = False
    node_info_cache_expire_time: Annotated[
        float, Flag(DURATION, TUNABLE, "How long a learned node template outlasts its nodes.")
    ] = 87600 * 3600.0
    balance_similar_node_groups: Annotated[
        bool, Flag(BOOLEAN, TUNABLE, "Shares new nodes among similar groups.")
    ] = False
    balancing_ignore_label: Annotated[
        tuple[str, ...], Flag(KEYS, TUNABLE, "A label in which similar groups may differ.")
    ] = ()
    balancing_label: Annotated[
        tuple[str, ...], Flag(KEYS, TUNABLE, "Groups are similar whenever these labels match.")
    ] = ()
    max_allocatable_difference_ratio: Annotated[
        float, Flag(AMOUNT, TUNABLE, "How far similar groups' allocatable resources may differ.")
    ] = 0.05
    max_free_difference_ratio: Annotated[
        float, Flag(AMOUNT, TUNABLE, "The same for free capacity.")
    ] = 0.05
    memory_difference_ratio: Annotated[float, Flag(AMOUNT, TUNABLE, "The same for memory.")] = 0.015
    enable_dynamic_resource_allocation: Annotated[
        bool,
        Flag(
            BOOLEAN,
            DEPLOYED,
            "Simulates resource claims. Otherwise their pods get no node and are not moved.",
        ),
    ] = True

    capacity_buffer_controller_enabled: Annotated[
        bool,
        Flag(
            BOOLEAN,
            DEPLOYED,
            "Sizes [CapacityBuffers](scale-up.md#capacitybuffers), and writes their status.",
            section="CapacityBuffers and ProvisioningRequests",
        ),
    ] = False
    capacity_buffer_pod_injection_enabled: Annotated[
        bool, Flag(BOOLEAN, DEPLOYED, "Adds and keeps their capacity.")
    ] = False
    capacity_buffer_pod_dry_run_enabled: Annotated[
        bool, Flag(BOOLEAN, DEPLOYED, "Applies LimitRanges and RuntimeClasses to their templates.")
    ] = True
    enable_provisioning_requests: Annotated[
        bool,
        Flag(
            BOOLEAN, DEPLOYED, "Answers [ProvisioningRequests](scale-up.md#provisioningrequests)."
        ),
    ] = False
    check_capacity_processor_instance: Annotated[
        str,
        Flag(TEXT, DEPLOYED, "Answers only the check-capacity requests that name this instance."),
    ] = ""
    provisioning_request_initial_backoff_time: Annotated[
        float, Flag(DURATION, TUNABLE, "The wait before an unmet request is retried.")
    ] = 60.0
    provisioning_request_max_backoff_time: Annotated[
        float, Flag(DURATION, TUNABLE, "That wait doubles up to this.")
    ] = 600.0

    max_node_provision_time: Annotated[
        float,
        Flag(
            DURATION,
            TUNABLE,
            "How long a requested node may take to join.",
            section="Failures and lifecycle events",
        ),
    ] = 900.0
    max_node_startup_time: Annotated[
        float, Flag(DURATION, TUNABLE, "How long a new, unready node counts as starting.")
    ] = 900.0
    initial_node_group_backoff_duration: Annotated[
        float, Flag(DURATION, TUNABLE, "A group's back-off after a failed scale-up.")
    ] = 300.0
    max_node_group_backoff_duration: Annotated[
        float, Flag(DURATION, TUNABLE, "It doubles up to this.")
    ] = 1800.0
    node_group_backoff_reset_timeout: Annotated[
        float, Flag(DURATION, TUNABLE, "It resets this long after the last failure.")
    ] = 10800.0
    max_total_unready_percentage: Annotated[
        float, Flag(PERCENTAGE, TUNABLE, "Scaling stops above this percentage of unready nodes.")
    ] = 45.0
    ok_total_unready_count: Annotated[
        int, Flag(COUNT, TUNABLE, "This many unready nodes never stop scaling.")
    ] = 3
    startup_taint: Annotated[
        tuple[str, ...],
        Flag(KEYS, TUNABLE, "A taint that marks a node as starting.", alias="ignore-taint"),
    ] = ()
    startup_taint_prefix: Annotated[
        tuple[str, ...], Flag(KEYS, TUNABLE, "A prefix of such taints.")
    ] = ()
    status_taint: Annotated[
        tuple[str, ...],
        Flag(KEYS, TUNABLE, "A temporary taint, which new nodes lack. Its node counts as ready."),
    ] = ()
    force_delete_unregistered_nodes: Annotated[
        bool,
        Flag(
            BOOLEAN,
            DEPLOYED,
            "Replaces an instance that never joined, even at its group's minimum.",
        ),
    ] = False
    force_delete_failed_nodes: Annotated[
        bool, Flag(BOOLEAN, DEPLOYED, "The same for one that failed to start.")
    ] = False
    terminate_hook: Annotated[
        bool,
        Flag(
            BOOLEAN,
            DEPLOYED,
            "Adds a [hook](failures.md#lifecycle-hooks) to drain the nodes that AWS terminates.",
        ),
    ] = False
    launch_hook: Annotated[
        bool, Flag(BOOLEAN, DEPLOYED, "Adds one that holds a new instance until its node is ready.")
    ] = False
    drain_on_rebalance: Annotated[
        bool, Flag(BOOLEAN, DEPLOYED, "Replaces a spot node on a rebalance recommendation.")
    ] = False

    scale_down_enabled: Annotated[
        bool,
        Flag(BOOLEAN, TUNABLE, "If false, no node is drained voluntarily.", section="Scale-down"),
    ] = True
    scale_down_utilization_threshold: Annotated[
        float,
        Flag(SHARE, TUNABLE, "The highest share of CPU and memory requested on an unneeded node."),
    ] = 0.5
    scale_down_gpu_utilization_threshold: Annotated[
        float, Flag(SHARE, TUNABLE, "The same for a GPU node's GPUs.")
    ] = 0.5
    scale_down_at_threshold: Annotated[
        bool,
        Flag(
            BOOLEAN,
            TUNABLE,
            "A node exactly at its threshold can be removed, as in Cluster Autoscaler since 1.35.",
        ),
    ] = True
    ignore_daemonsets_utilization: Annotated[
        bool, Flag(BOOLEAN, TUNABLE, "Utilization leaves out DaemonSet pods.")
    ] = False
    ignore_mirror_pods_utilization: Annotated[
        bool, Flag(BOOLEAN, TUNABLE, "Utilization leaves out mirror pods.")
    ] = False
    scale_down_unneeded_time: Annotated[
        float, Flag(DURATION, TUNABLE, "How long a ready node must be unneeded.")
    ] = 600.0
    scale_down_unready_enabled: Annotated[
        bool, Flag(BOOLEAN, TUNABLE, "Also removes unready nodes.")
    ] = True
    scale_down_unready_time: Annotated[
        float, Flag(DURATION, TUNABLE, "How long an unready node must be unneeded.")
    ] = 1200.0
    scale_down_delay_after_add: Annotated[
        float, Flag(DELAY, TUNABLE, "Delays scale-down after a scale-up.")
    ] = 600.0
    scale_down_delay_after_delete: Annotated[
        float, Flag(DELAY, TUNABLE, "Delays it after a removal.")
    ] = 0.0
    scale_down_delay_after_failure: Annotated[
        float, Flag(DELAY, TUNABLE, "Delays it after a failed removal.")
    ] = 180.0
    scale_down_delay_type_local: Annotated[
        bool, Flag(BOOLEAN, TUNABLE, "Those delays apply only to the group concerned.")
    ] = False
    unremovable_node_recheck_timeout: Annotated[
        float, Flag(DELAY, TUNABLE, "A node's first back-off after a failed drain.")
    ] = 300.0
    skip_nodes_with_custom_controller_pods: Annotated[
        bool, Flag(BOOLEAN, PROTECTION, "Pods of custom controllers block removal.")
    ] = True
    skip_nodes_with_local_storage: Annotated[
        bool,
        Flag(BOOLEAN, PROTECTION, "[Local storage](scale-down.md#protections) blocks removal."),
    ] = True
    skip_nodes_with_system_pods: Annotated[
        bool,
        Flag(BOOLEAN, TUNABLE, "`kube-system` pods without a PodDisruptionBudget block removal."),
    ] = True
    blocking_system_pod_distruption_timeout: Annotated[
        float,
        Flag(DURATION, TUNABLE, "They stop blocking at this age. The spelling is upstream's."),
    ] = 3600.0
    min_replica_count: Annotated[
        int,
        Flag(
            COUNT,
            TUNABLE,
            "A ReplicaSet or ReplicationController with fewer replicas blocks removal. Needs "
            "--skip-nodes-with-custom-controller-pods.",
        ),
    ] = 0
    disruption_budget: Annotated[
        tuple[NodeBudget, ...],
        Flag(
            BUDGETS,
            TUNABLE,
            "[Limits](scale-down.md#disruption-budgets) removals by reason, group and time.",
        ),
    ] = ()
    max_bulk_soft_taint_count: Annotated[
        int,
        Flag(
            COUNT, TUNABLE, "The most PreferNoSchedule taints changed in one loop. 0 disables them."
        ),
    ] = 10
    patch_pods: Annotated[
        bool,
        Flag(
            BOOLEAN,
            DEPLOYED,
            "Grants the role that [surge](scale-down.md#surge) needs. Experimental.",
        ),
    ] = False

    schedule: Annotated[
        tuple[Window, ...],
        Flag(
            WINDOWS,
            TUNABLE,
            "A [window](scale-up.md#schedule-windows) that raises minimums, or forbids scale-down "
            "or sleep.",
            section="Schedules and sleep",
        ),
    ] = ()
    sleep_after: Annotated[
        float,
        Flag(
            DURATION,
            TUNABLE_IF_ON,
            "[Sleeps](scale-down.md#sleep) after this long with only passive pods. 0 means never.",
        ),
    ] = 0.0
    passive_namespace: Annotated[
        tuple[str, ...],
        Flag(NAME_PATTERNS, DEPLOYED, "Its long-running pods are passive. Takes `*` and `?`."),
    ] = ()

    replace_with_cheaper: Annotated[
        bool,
        Flag(
            BOOLEAN,
            TUNABLE,
            "Turns on [consolidation](scale-down.md#consolidation).",
            section="Replacing nodes",
        ),
    ] = False
    replace_min_saving: Annotated[
        float, Flag(PERCENTAGE, TUNABLE, "The least saving, in percent of the old nodes' price.")
    ] = 15.0
    replace_min_node_age: Annotated[
        float, Flag(DURATION, TUNABLE, "Younger nodes are not consolidated.")
    ] = 1800.0
    replace_max_disruption: Annotated[
        float,
        Flag(
            PERCENTAGE,
            TUNABLE,
            "The percentage of pods that consolidation may move hourly. Above 0, one node an hour "
            "is always allowed.",
        ),
    ] = 20.0
    replace_drifted: Annotated[
        bool,
        Flag(
            BOOLEAN,
            TUNABLE_IF_ON,
            "Replaces [drifted](scale-down.md#drift-and-age) nodes. Experimental.",
        ),
    ] = False
    max_node_age: Annotated[
        float, Flag(DURATION, TUNABLE_IF_ON, "Replaces older nodes. 0 means never. Experimental.")
    ] = 0.0
    repair_nodes: Annotated[
        bool,
        Flag(
            BOOLEAN,
            TUNABLE_IF_ON,
            "[Replaces](scale-down.md#repair) unhealthy nodes. Experimental.",
        ),
    ] = False

    max_scale_down_parallelism: Annotated[
        int,
        Flag(
            COUNT,
            TUNABLE,
            "The most nodes being removed voluntarily at once.",
            alias="max-empty-bulk-delete",
            section="Drains",
        ),
    ] = 10
    max_drain_parallelism: Annotated[
        int, Flag(COUNT, TUNABLE, "The most of those with pods to evict.")
    ] = 1
    cordon_node_before_terminating: Annotated[
        bool, Flag(BOOLEAN, TUNABLE, "Cordons a node as well as tainting it.")
    ] = True
    node_delete_delay_after_taint: Annotated[
        float, Flag(DELAY, TUNABLE, "The time for schedulers to see the taint.")
    ] = 5.0
    max_graceful_termination_sec: Annotated[
        int, Flag(COUNT, GRACE, "An evicted pod's longest grace period. 0 means no limit.")
    ] = 600
    drain_priority_config: Annotated[
        tuple[tuple[int, int], ...],
        Flag(
            DRAIN_TIERS,
            DEPLOYED,
            "Evicts in tiers, lowest priority first, each with its longest grace period.",
        ),
    ] = ()
    max_pod_eviction_time: Annotated[
        float, Flag(DURATION, TUNABLE, "How long a refused eviction is retried.")
    ] = 120.0
    daemonset_eviction_for_empty_nodes: Annotated[
        bool, Flag(BOOLEAN, TUNABLE, "Evicts DaemonSet pods from empty nodes.")
    ] = False
    daemonset_eviction_for_occupied_nodes: Annotated[
        bool, Flag(BOOLEAN, TUNABLE, "Evicts them from other nodes.")
    ] = True
    node_deletion_delay_timeout: Annotated[
        float,
        Flag(DURATION, TUNABLE, "How long `delay-deletion` annotations may hold a drained node."),
    ] = 120.0

    given: frozenset[str] = frozenset()
    """The flags that the user set, by their present names, without the leading hyphens."""
    notes: tuple[str, ...] = ()
    """The flags that were given and have no effect, each with why."""
    warnings: tuple[str, ...] = ()
    """What was accepted, but may not do what the user expects."""
    region: str = ""
    compartment: str = ""
    """The region and compartment that the function publishes, for when the environment has none."""
    args_fault: str | None = None
    lacks_good_args: bool = False
    """As the function publishes them: the fault of --args-from, and whether no good copy exists."""
    reached_by: "Settings | None" = None
    """When these are published flags: the user's own, which alone say how to reach the cluster."""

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
"""Maps a flag's name to its field in Settings and its declaration."""
