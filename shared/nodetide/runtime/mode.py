"""Works out the mode, for both functions."""

from nodetide.cluster.protocol import Cluster
from nodetide.model import keys
from nodetide.model.groups import Fleet
from nodetide.model.mode import Mode
from nodetide.model.world import Picture
from nodetide.runtime.cluster_autoscaler import running_cluster_autoscaler
from nodetide.settings import Settings


def mode_of(
    picture: Picture,
    fleet: Fleet,
    settings: Settings,
    *,
    lease_holder: str | None,
    pause: str | None,
    state_fault: str | None,
) -> Mode:
    """Each of the last three is a message, or None where all is as usual."""
    degraded = state_fault or min(picture.unread.values(), default=None)
    if settings.dry_run:
        return Mode("dry-run", "--dry-run is set", degraded)
    if pod := running_cluster_autoscaler(picture, fleet, settings):
        return Mode("standby", f"Cluster Autoscaler's pod {pod.key} exists", degraded)
    if lease_holder:
        return Mode("standby", lease_holder, degraded)
    if why := pause or why_cloud_pauses(fleet):
        return Mode("paused", why, degraded)
    return Mode(degraded=degraded)


def why_cluster_pauses(cluster: Cluster, settings: Settings) -> str | None:
    if cluster.read_config_map(settings.namespace, keys.PAUSE_CONFIG_MAP) is None:
        return None
    return f"paused: the ConfigMap {settings.namespace}/{keys.PAUSE_CONFIG_MAP} exists"


def why_cloud_pauses(fleet: Fleet) -> str | None:
    return f"paused: group {fleet.paused} has the tag nodetide/paused" if fleet.paused else None
