"""Runs the checks in order. The cloud is checked even if the cluster is unreachable."""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple, Protocol

from nodetide.cli.doctor.cluster import check_access
from nodetide.cli.doctor.controls import check_pauses, check_webhooks
from nodetide.cli.doctor.devices import check_devices
from nodetide.cli.doctor.findings import Finding, fault, ok, warning
from nodetide.cli.doctor.flags import (
    check_buffer_flags,
    check_in_cluster,
    check_prices,
    check_scoring,
)
from nodetide.cli.doctor.groups import check_fleet, check_membership
from nodetide.cli.doctor.karpenter import check_karpenter
from nodetide.cluster.live import LiveCluster
from nodetide.cluster.operations.administration import Administration
from nodetide.model import keys
from nodetide.model.clock import Clock
from nodetide.model.errors import NodetideError
from nodetide.model.groups import Fleet
from nodetide.model.nodes import Node
from nodetide.model.state import State
from nodetide.model.world import ClusterView, World
from nodetide.planning import (
    NO_BUFFER_CRD,
    NO_BUFFER_CRD_FIX,
    NO_CRD,
    NO_CRD_FIX,
    unmatched_settings,
)
from nodetide.runtime import bootstrap
from nodetide.runtime.checks.cluster_autoscaler import running_cluster_autoscaler
from nodetide.runtime.checks.cluster_check import ClusterCheck, WrongCluster
from nodetide.runtime.checks.mode import why_cluster_pauses
from nodetide.runtime.flags.args_from import read_args
from nodetide.runtime.observer import read_priority_config_map
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings

_REACH = (
    "name the cluster with --kubeconfig or --cluster-name; if its endpoint is private or limited "
    "to some addresses, run this from a network that reaches it"
)
_SIGN_IN = {
    "aws": "set AWS_PROFILE and AWS_REGION to the cluster's account and region, and sign in",
    "oci": "set OCI_CONFIG_FILE, OCI_CLI_PROFILE and OCI_REGION for the cluster's tenancy",
}


class CloudChecks(Protocol):
    def identity(self) -> Finding: ...

    def check(self, fleet: Fleet, nodes: Sequence[Node]) -> Iterator[Finding]: ...


class _Reached(NamedTuple):
    """A cluster that could be reached, and what was read from it."""

    cluster: LiveCluster
    view: ClusterView
    state: State


def run_checks(settings: Settings, role: str | None) -> Iterator[Finding]:
    clock = bootstrap.SystemClock()
    for text in settings.warnings:
        yield warning("flags", text, "change or remove the flag")
    reached = yield from _check_cluster(settings, clock)
    if reached and settings.args_from:
        try:
            settings, _ = read_args(reached.cluster, settings)
            yield ok("flags", f"the flags in {settings.args_from} are accepted")
        except NodetideError as error:
            yield fault("flags", f"--args-from: {error}", "give it one key, with valid flags")
    yield from check_prices(reached.cluster if reached else None, settings)
    if reached:
        yield from check_in_cluster(reached.cluster, reached.view, settings)
    yield from _check_cloud(settings, clock, role, reached)


def _check_cloud(
    settings: Settings, clock: Clock, role: str | None, reached: _Reached | None
) -> Iterator[Finding]:
    nodes = reached.view.nodes if reached else None
    fix = _SIGN_IN[settings.cloud_provider]
    try:
        checks = _checks_for(settings, clock, role)
        yield checks.identity()
        fix = "allow the call that it names, or try again if the cloud is busy"
        cloud = bootstrap.open_cloud(settings, clock)
        fleet = cloud.read_fleet()
        if reached:
            check = ClusterCheck(reached.cluster, cloud, settings, clock)
            try:
                fleet = check.require(reached.view, fleet, reached.state)
            except WrongCluster as error:
                yield fault("cluster", error.mismatch, error.fix)
                nodes = None
            yield from _check_together(reached, fleet, settings, clock.now())
        yield from check_fleet(fleet)
        yield check_scoring(fleet, settings)
        yield from check_membership(fleet, nodes)
        yield from checks.check(fleet, nodes or ())
    except NodetideError as error:
        yield fault("cloud", str(error), fix)


def _check_cluster(settings: Settings, clock: Clock) -> Generator[Finding, None, _Reached | None]:
    try:
        connection = bootstrap.open_connection(settings, clock)
        findings = [*check_access(Administration(connection, clock), connection.server, settings)]
        yield from findings
        if any(each.status == "fault" for each in findings):
            return None
        cluster = bootstrap.cluster_for(connection, settings, clock)
        view, store = cluster.observe(), StateStore(cluster, settings.namespace)
        pause = why_cluster_pauses(cluster, settings, clock.now())
    except NodetideError as error:
        yield fault("cluster", str(error), _REACH)
        return None
    if not view.serves_requests:
        yield fault("cluster", NO_CRD, NO_CRD_FIX)
    if not view.serves_buffers:
        yield fault("cluster", NO_BUFFER_CRD, NO_BUFFER_CRD_FIX)
    yield from check_buffer_flags(settings)
    for why in view.unread.values():
        yield fault("cluster", why, "fix that: until then, no node is removed voluntarily")
    if not settings.patch_pods and (asking := [p.key for p in view.pods if p.wants_surge]):
        text = f"{min(asking)} has {keys.SURGE}, so its node is never drained voluntarily"
        yield warning("flags", text, "deploy with --patch-pods, or remove the annotation")
    if pause:
        resume = f"kubectl -n {settings.namespace} delete configmap {keys.PAUSE_CONFIG_MAP}"
        yield warning("cluster", f"nodetide is {pause}", f"to resume: {resume}")
    if store.fault:
        yield warning("cluster", store.fault, "none is needed: nodetide rewrites the state")
    return _Reached(cluster, view, store.state)


def _check_together(
    reached: _Reached, fleet: Fleet, settings: Settings, now: float
) -> Iterator[Finding]:
    """Runs the checks that need both the cluster and the groups."""
    if pod := running_cluster_autoscaler(reached.view, fleet, settings):
        text = f"Cluster Autoscaler's pod {pod.key} exists, so nodetide is on standby"
        yield warning("cluster", text, "to cut over, scale it to zero")
    yield from check_karpenter(reached.view, fleet, settings)
    priorities = read_priority_config_map(reached.cluster, settings)
    world = World(reached.view, fleet, priorities=priorities)
    for text in unmatched_settings(world, settings):
        yield warning("flags", text, "correct the name, or remove it")
    yield from check_pauses(reached.cluster, settings, now)
    yield from check_webhooks(world, settings, now)
    yield from check_devices(world, reached.state, settings, now)


def _checks_for(settings: Settings, clock: Clock, role: str | None) -> CloudChecks:
    match settings.cloud_provider:
        case "aws":
            from nodetide.cli.doctor.aws.checks import AwsChecks

            return AwsChecks(settings, clock, role)
        case "oci":
            from nodetide.cli.doctor.oci import OciChecks

            return OciChecks(settings, clock)
    raise NotImplementedError(f"doctor has no checks for {settings.cloud_provider}")
