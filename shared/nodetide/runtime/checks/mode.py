"""Works out the mode: active, paused, on standby, or a dry run."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.cluster.protocol import Cluster
from nodetide.model import keys
from nodetide.model.controls import Pause, Wake, parse_pauses, parse_wake
from nodetide.model.groups import Fleet
from nodetide.model.mode import Mode
from nodetide.model.world import ClusterView
from nodetide.runtime.checks.cluster_autoscaler import running_cluster_autoscaler
from nodetide.settings import Settings


def mode_of(
    view: ClusterView,
    fleet: Fleet,
    settings: Settings,
    *,
    lease_holder: str | None,
    pauses: Sequence[Pause],
    wake: Wake | None,
    state_fault: str | None,
) -> Mode:
    """Returns the mode. `lease_holder` and `state_fault` are messages, and usually None."""
    mode = Mode(degraded=state_fault or min(view.unread.values(), default=None), wake=wake)
    if settings.dry_run:
        return replace(mode, kind="dry-run", message="--dry-run is set")
    mode = replace(mode, pauses=(*pauses, *_tag_pauses(fleet)))
    if pod := running_cluster_autoscaler(view, fleet, settings):
        return replace(mode, kind="standby", message=f"Cluster Autoscaler's pod {pod.key} exists")
    if lease_holder:
        return replace(mode, kind="standby", message=lease_holder)
    if why := _why_all_is_paused(mode.pauses):
        return replace(mode, kind="paused", message=why)
    return mode


def read_pauses(cluster: Cluster, namespace: str) -> tuple[Pause, ...]:
    """Returns the pauses in the pause ConfigMap, including those that have expired."""
    found = cluster.read_config_map(namespace, keys.PAUSE_CONFIG_MAP)
    return parse_pauses(found.data, f"{namespace}/{found.name}") if found else ()


def read_wake(cluster: Cluster, settings: Settings) -> Wake | None:
    if not settings.sleep_after:
        return None
    found = cluster.read_config_map(settings.namespace, keys.WAKE_CONFIG_MAP)
    return parse_wake(found.data) if found else None


def why_cluster_pauses(cluster: Cluster, settings: Settings, now: float) -> str | None:
    pauses = read_pauses(cluster, settings.namespace)
    return _why_all_is_paused([each for each in pauses if each.holds_at(now)])


def why_cloud_pauses(fleet: Fleet) -> str | None:
    return _why_all_is_paused(_tag_pauses(fleet))


def _tag_pauses(fleet: Fleet) -> list[Pause]:
    reason = f"group {fleet.paused} has the tag nodetide/paused"
    return [Pause(reason=reason, is_tag=True)] if fleet.paused else []


def _why_all_is_paused(pauses: Sequence[Pause]) -> str | None:
    return next((str(each) for each in pauses if each.group is None), None)
