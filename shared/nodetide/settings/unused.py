"""Cluster Autoscaler's flags that nodetide ignores or refuses, each with the reason."""

from dataclasses import dataclass
from typing import Literal

from nodetide.settings.values import (
    BOOLEAN,
    DELAY,
    FEATURE_GATES,
    INTEGER,
    NUMBER,
    QUANTITY,
    TEXT,
    FlagType,
)

Treatment = Literal["note", "warn", "refuse"]


@dataclass(frozen=True)
class Unused:
    type: FlagType
    why: str
    treatment: Treatment = "note"
    """The response to a value other than `default`. "note" is only for harmless flags."""
    default: str = ""

    @property
    def why_ignored(self) -> str:
        refusable = self.treatment == "refuse"
        return "it is at its default, the only value supported" if refusable else self.why


def _noted(why: str, **types: FlagType) -> dict[str, Unused]:
    return {name.replace("_", "-"): Unused(type_, why) for name, type_ in types.items()}


def _treated(treatment: Treatment, why: str, **flags: tuple[FlagType, str]) -> dict[str, Unused]:
    return {
        name.replace("_", "-"): Unused(type_, why, treatment, default)
        for name, (type_, default) in flags.items()
    }


_OFF = (BOOLEAN, "false")
_EMPTY = (TEXT, "")

UNUSED: dict[str, Unused] = {
    **_noted(
        "the platform collects the logs, and only --v changes them",
        add_dir_header=BOOLEAN,
        alsologtostderr=BOOLEAN,
        alsologtostderrthreshold=TEXT,
        legacy_stderr_threshold_behavior=BOOLEAN,
        log_backtrace_at=TEXT,
        log_dir=TEXT,
        log_file=TEXT,
        log_file_max_size=INTEGER,
        log_flush_frequency=DELAY,
        log_json_info_buffer_size=QUANTITY,
        log_json_split_stream=BOOLEAN,
        log_text_info_buffer_size=QUANTITY,
        log_text_split_stream=BOOLEAN,
        logging_format=TEXT,
        logtostderr=BOOLEAN,
        one_output=BOOLEAN,
        skip_headers=BOOLEAN,
        skip_log_headers=BOOLEAN,
        stderrthreshold=TEXT,
        vmodule=TEXT,
    ),
    **_noted(
        "nodetide has no such health check, metric or profiler",
        max_node_skip_eval_time_tracker_enabled=BOOLEAN,
        max_startup_time=DELAY,
        node_removal_latency_tracking_enabled=BOOLEAN,
        profiling=BOOLEAN,
    ),
    **_noted("`nodetide snapshot` saves what a loop reads", debugging_snapshot_enabled=BOOLEAN),
    **_noted(
        "it tunes Cluster Autoscaler's own API client",
        kube_api_content_type=TEXT,
        kube_client_burst=INTEGER,
        kube_client_qps=NUMBER,
        user_agent=TEXT,
    ),
    **_noted(
        "the lock is always taken, and is always a Lease in --namespace",
        leader_elect=BOOLEAN,
        leader_elect_resource_lock=TEXT,
        leader_elect_resource_namespace=TEXT,
    ),
    **_noted(
        "no step has a time budget of its own, so that a decision never depends on CPU speed",
        max_binpacking_time=DELAY,
        max_bulk_soft_taint_time=DELAY,
        max_nodegroup_binpacking_duration=DELAY,
        scale_down_simulation_timeout=DELAY,
    ),
    **_noted(
        "it tunes Cluster Autoscaler's own simulator",
        cluster_snapshot_parallelism=INTEGER,
        estimator=TEXT,
        fastpath_binpacking_enabled=BOOLEAN,
        predicate_parallelism=INTEGER,
    ),
    **_noted(
        "one loop always serves all pending pods, across as many groups as they need",
        parallel_scale_up=BOOLEAN,
        salvo_scale_up=BOOLEAN,
        salvo_scale_up_budget=DELAY,
    ),
    **_noted(
        "every node is considered for removal",
        scale_down_candidates_pool_min_count=INTEGER,
        scale_down_candidates_pool_ratio=NUMBER,
        scale_down_non_empty_candidates_count=INTEGER,
    ),
    **_noted(
        "node groups are never created or deleted",
        async_node_groups=BOOLEAN,
        max_autoprovisioned_node_group_count=INTEGER,
        node_autoprovisioning_enabled=BOOLEAN,
    ),
    **_noted("it means nothing on AWS or OCI", regional=BOOLEAN),
    **_noted("instance types are always read from EC2", aws_use_static_instance_list=BOOLEAN),
    **_noted("a new node always counts the DaemonSet pods that would run on it", force_ds=BOOLEAN),
    **_noted("volume attach limits always count", enable_csi_node_aware_scheduling=BOOLEAN),
    **_noted("a new node is always assumed to be schedulable", scale_from_unschedulable=BOOLEAN),
    **_noted(
        "a loop always starts as soon as a pod turns unschedulable",
        frequent_loops_enabled=BOOLEAN,
    ),
    **_noted(
        "a pending pod's reason always covers every group",
        scaleup_simulation_for_skipped_node_groups_enabled=BOOLEAN,
    ),
    **_noted(
        "each instance is terminated as soon as its node is drained",
        node_deletion_batcher_interval=DELAY,
    ),
    **_noted("unneeded timers are kept in the state ConfigMap", node_deletion_candidate_ttl=DELAY),
    **_noted(
        "--max-drain-parallelism alone sets how many nodes drain at once", parallel_drain=BOOLEAN
    ),
    **_noted(
        "a node's pods are read live before it is drained or terminated, so cache lag is harmless",
        dynamic_node_delete_delay_after_taint_enabled=BOOLEAN,
    ),
    **_treated(
        "warn",
        "scheduling is simulated the same way whatever the gates",
        feature_gates=(FEATURE_GATES, ""),
    ),
    **_treated(
        "refuse",
        "rank groups with --expander=priority, or with --expander=price and --prices",
        grpc_expander_cert=_EMPTY,
        grpc_expander_url=_EMPTY,
    ),
    **_treated(
        "refuse",
        "set limits with group maximums, --max-nodes-total, --cores-total and --memory-total",
        capacity_quotas_enabled=_OFF,
    ),
    **_treated(
        "refuse",
        "remove it, and nodes are added as soon as the pods exist",
        enable_proactive_scaleup=_OFF,
        pod_injection_limit=(INTEGER, "5000"),
    ),
    **_treated(
        "refuse",
        "remove it if your scheduler filters nodes as the default profile does, and give its "
        "scoring strategy in --scheduler-scoring",
        scheduler_config_file=_EMPTY,
    ),
    **_noted(
        "every loop answers all the ProvisioningRequests that are due",
        check_capacity_batch_processing=BOOLEAN,
        check_capacity_provisioning_request_batch_timebox=DELAY,
        check_capacity_provisioning_request_max_batch_size=INTEGER,
    ),
    **_noted(
        "a request's next try follows from its own conditions, so there is no cache",
        provisioning_request_max_backoff_cache_size=INTEGER,
    ),
}
