"""Why nodetide must not act just now. The reasons bind both functions."""

from collections.abc import Sequence

from nodetide.cluster.protocol import Cluster, Lease
from nodetide.model import keys
from nodetide.model.groups import Fleet
from nodetide.model.notices import Notice
from nodetide.model.plan import AnswerHook
from nodetide.model.world import Picture, World
from nodetide.planning import let_hooks_go, warm_pool_answers
from nodetide.runtime.lock import Lock
from nodetide.settings import Settings

DRY_RUN = "--dry-run is set"

_PAUSED = "paused: "
_LIVE_SECONDS = 600
"""A nodetide that has held the Lease this lately is taken to be running."""


def why_held_back(
    world: World, cluster: Cluster, settings: Settings, lock: Lock, lease: Lease | None = None
) -> str | None:
    """Every cause but a dry run. The Lease is read only if it is needed and not given."""
    return (
        why_rival_runs(world.cluster)
        or lock.why_not_ours(lease or lock.read())
        or why_cluster_pauses(cluster, settings)
        or why_cloud_pauses(world.fleet)
    )


def why_rival_runs(picture: Picture) -> str | None:
    rivals = [
        pod.key
        for pod in picture.pods
        if pod.is_cluster_autoscaler and not pod.unschedulable and not pod.finished
    ]
    return f"Cluster Autoscaler's pod {min(rivals)} exists" if rivals else None


def why_cluster_pauses(cluster: Cluster, settings: Settings) -> str | None:
    if cluster.read_config_map(settings.namespace, keys.PAUSE_CONFIG_MAP) is None:
        return None
    return f"{_PAUSED}the ConfigMap {settings.namespace}/{keys.PAUSE_CONFIG_MAP} exists"


def why_cloud_pauses(fleet: Fleet) -> str | None:
    return f"{_PAUSED}group {fleet.paused} has the tag nodetide/paused" if fleet.paused else None


def is_pause(standby: str | None) -> bool:
    return standby is not None and standby.startswith(_PAUSED)


def all_that_is_left(
    world: World, standby: str, lock: Lock, notices: Sequence[Notice] = ()
) -> list[AnswerHook]:
    # A dry run may be watching a live nodetide, whose hooks and drains it must not cut short.
    is_dry = standby == DRY_RUN
    answers = let_hooks_go(world, standby, spare_drains=is_dry)
    answers += warm_pool_answers(world.fleet, notices)
    return [] if answers and is_dry and lock.was_ours_within(_LIVE_SECONDS) else answers


def hook_warnings(standby: str, answers: Sequence[AnswerHook], settings: Settings) -> list[str]:
    """Whoever pauses to stop damage must learn that this goes on."""
    cost = "ends without a drain, whatever its pods' disruption budgets say"
    warnings = [
        f"{each.instance} of {each.group} is let go, and {cost} ({standby})"
        for each in answers
        if each.transition == "terminate"
    ]
    if is_pause(standby) and settings.terminate_hook:
        warnings.append(f"while paused, any instance that reaches our terminate hook {cost}")
    return warnings
