"""A snapshot's flags: how they are stored, and which others may be given with it."""

import hashlib
from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from nodetide.cluster.kinds import BUFFERS, DEPLOYMENTS, REQUESTS, WEBHOOK_KINDS
from nodetide.model.errors import BadInput
from nodetide.settings import Settings, Source, parse_settings, scopes
from nodetide.settings.parsing import read_flags, settings_of, to_arguments
from nodetide.settings.published import accepted, name_in
from nodetide.settings.schema import HONOURED

_CHOOSE_WHAT_IS_READ = [
    "cloud-config",
    "cloud-provider",
    "cluster-name",
    "context",
    "kubeconfig",
    "kubernetes",
    "namespace",
    "node-group-auto-discovery",
    "nodes",
    "use-published-flags",
]
_CONCERN_A_RUNNING_AUTOSCALER = [
    "drain-on-rebalance",
    "emit-per-nodegroup-metrics",
    "leader-elect-lease-duration",
    "leader-elect-renew-deadline",
    "leader-elect-resource-name",
    "leader-elect-retry-period",
    "record-duplicated-events",
    "scan-interval",
    "status-config-map-name",
    "watch-seconds",
    "write-status-configmap",
]
_READ_MORE = {
    "enable-provisioning-requests": (REQUESTS.name, "ProvisioningRequests"),
    "capacity-buffer-controller-enabled": (BUFFERS.name, "CapacityBuffers"),
    "capacity-buffer-pod-injection-enabled": (BUFFERS.name, "CapacityBuffers"),
    "sleep-after": (WEBHOOK_KINDS[0].name, "webhooks"),
    "patch-pods": (DEPLOYMENTS.name, "Deployments"),
    "replace-drifted": ("", "instances' launch settings"),
}
"""For a flag that reads more objects: the kind that a snapshot must have, and its description."""

_FIRST_RELEASE = """
    allowed-scheduler-names balance-similar-node-groups balancing-ignore-label balancing-label
    blocking-system-pod-distruption-timeout bypassed-scheduler-names
    check-capacity-processor-instance cloud-config cloud-provider cluster-name
    cordon-node-before-terminating cores-total daemonset-eviction-for-empty-nodes
    daemonset-eviction-for-occupied-nodes drain-on-rebalance drain-priority-config dry-run
    emit-per-nodegroup-metrics enable-provisioning-requests enforce-node-group-min-size expander
    expendable-pods-priority-cutoff force-delete-failed-nodes force-delete-unregistered-nodes
    gpu-total ignore-daemonsets-utilization ignore-mirror-pods-utilization
    initial-node-group-backoff-duration kubeconfig kubernetes launch-hook
    leader-elect-lease-duration leader-elect-renew-deadline leader-elect-resource-name
    leader-elect-retry-period max-allocatable-difference-ratio max-bulk-soft-taint-count
    max-drain-parallelism max-free-difference-ratio max-graceful-termination-sec
    max-node-group-backoff-duration max-node-provision-time max-node-startup-time
    max-nodes-per-scaleup max-nodes-total max-pod-eviction-time max-scale-down-parallelism
    max-total-unready-percentage memory-difference-ratio memory-total min-replica-count namespace
    new-pod-scale-up-delay node-delete-delay-after-taint node-deletion-delay-timeout
    node-group-auto-discovery node-group-backoff-reset-timeout node-info-cache-expire-time nodes
    ok-total-unready-count one-boot-round passive-namespace prices
    provisioning-request-initial-backoff-time provisioning-request-max-backoff-time
    record-duplicated-events replace-max-disruption replace-min-node-age replace-min-saving
    replace-with-cheaper scale-down-at-threshold scale-down-delay-after-add
    scale-down-delay-after-delete scale-down-delay-after-failure scale-down-delay-type-local
    scale-down-enabled scale-down-gpu-utilization-threshold scale-down-unneeded-time
    scale-down-unready-enabled scale-down-unready-time scale-down-utilization-threshold
    scale-up-from-zero scan-interval schedule skip-nodes-with-custom-controller-pods
    skip-nodes-with-local-storage skip-nodes-with-system-pods sleep-after startup-taint
    startup-taint-prefix status-config-map-name status-taint terminate-hook
    unremovable-node-recheck-timeout v watch-seconds write-status-configmap
"""
"""The first release's flags. It refuses a snapshot with any other, so this list never grows."""


def split_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Splits the flags into those that every release knows, and the later ones."""
    known = set(_FIRST_RELEASE.split())
    return (
        [word for word in words if name_in(word) in known],
        [word for word in words if name_in(word) not in known],
    )


def omitted_flags(settings: Settings) -> dict[str, str]:
    """Returns a checksum of each value that a snapshot omits, too short to reveal a secret."""
    _, names = accepted(to_arguments(settings))
    return {
        name: _checksum(name, settings) for name in [*names, *["prices"] * bool(settings.prices)]
    }


def settings_for(
    own: Sequence[str],
    omitted: Mapping[str, str],
    given: Sequence[str],
    kinds: Container[str],
    source: str,
) -> Settings:
    """Parses the snapshot's own flags and then those given. Refuses any that cannot apply."""
    taken, values = parse_settings(own), read_flags([*own, *given])
    wanted = settings_of(values)
    refusals = [
        f"--{name} cannot apply to {source}: {why}"
        for name in read_flags(given)
        if name in HONOURED and _words(name, wanted) != _words(name, taken)
        if omitted.get(name) != _checksum(name, wanted)
        if (why := _why_it_cannot_apply(name, taken, wanted, kinds))
    ]
    if refusals:
        raise BadInput("; ".join(refusals))
    settings = parse_settings([*own, *given])
    # The snapshot holds what that ConfigMap said.
    return replace(settings, prices=Source()) if settings.prices.config_map else settings


def _checksum(name: str, settings: Settings) -> str:
    return hashlib.sha256(repr(sorted(_words(name, settings))).encode()).hexdigest()[:4]


def _words(name: str, settings: Settings) -> set[str]:
    attribute, flag = HONOURED[name]
    return set(flag.type.spell(getattr(settings, attribute)))


def _why_it_cannot_apply(
    name: str, taken: Settings, wanted: Settings, kinds: Container[str]
) -> str | None:
    attribute, flag = HONOURED[name]
    if name == "args-from":
        return "it holds the flags that it was taken with already, so give any others directly"
    if name in _CHOOSE_WHAT_IS_READ:
        return "it chooses what is read, so give it to `nodetide snapshot`"
    if name in _CONCERN_A_RUNNING_AUTOSCALER or (flag.scope is scopes.LOCAL and name != "v"):
        return "only a running autoscaler uses it"
    if name == "prices" and wanted.prices.config_map:
        return "no ConfigMap can be read, so name a file"
    if name in _READ_MORE and getattr(wanted, attribute) and not getattr(taken, attribute):
        kind, what = _READ_MORE[name]
        if kind not in kinds:
            return f"it needs the {what}, so take a snapshot with this flag"
    return None
