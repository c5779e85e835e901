"""The waiting pods that nothing is bought for during a pause, or while a list cannot be read."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from nodetide.model.pods import Pod
from nodetide.model.reasons import ReasonCode
from nodetide.model.state import Displaced
from nodetide.model.world import Picture
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory

_FOR_VOLUMES = ("persistentvolumeclaims", "persistentvolumes", "storageclasses")


def without_unknown_volumes(
    waiting: Sequence[list[Pod]], picture: Picture, ledger: PlanBuilder
) -> list[list[Pod]]:
    kind = next((each for each in _FOR_VOLUMES if each in picture.unread), None)
    if kind is None:
        return list(waiting)
    why = f"its volumes cannot be simulated: {picture.unread[kind]}"
    pods = (pod for batch in waiting for pod in batch if pod.claims)
    ledger.explain_pods(pods, ReasonCode.DEGRADED, why)
    return [[pod for pod in batch if not pod.claims] for batch in waiting]


def only_displaced(
    waiting: Sequence[list[Pod]],
    census: Inventory,
    picture: Picture,
    earlier: Mapping[str, Displaced],
    ledger: PlanBuilder,
) -> tuple[list[list[Pod]], dict[str, Displaced]]:
    """The pods of ending machines and their replacements, and what the next pass must remember."""
    forced = [host for host in census.hosts if host.doom and host.is_forced(ledger.now)]
    present = {h.doom.instance: Displaced(h.doom.at, h.doom.pods) for h in forced if h.doom}
    records = {**earlier, **present}
    served = {pod.uid for host in forced for pod in host.pods}
    replacements = [
        pod for pod in _replacements(list(records.values()), picture) if not pod.node_name
    ]
    served.update(pod.uid for pod in replacements)
    why = f"{census.mode.message}, so nodes are bought only for the pods of ending machines"
    others = (pod for batch in waiting for pod in batch if pod.uid not in served)
    ledger.explain_pods(others, ReasonCode.PAUSED, why)
    owners = {pod.owner.uid for pod in replacements if pod.owner}
    kept = {name: each for name, each in earlier.items() if owners & each.pods.keys()} | present
    return [[pod for pod in batch if pod.uid in served] for batch in waiting], kept


def _replacements(records: Sequence[Displaced], picture: Picture) -> list[Pod]:
    """A controller's first new pods, and no more than it lost: someone may have scaled it up."""
    counts: Counter[str] = Counter()
    since: dict[str, int] = {}
    for each in sorted(records, key=lambda each: each.at):
        counts.update(each.pods)
        since = dict.fromkeys(each.pods, int(each.at)) | since
    newer = defaultdict(list)
    for pod in picture.pods if counts else ():
        is_live = pod.deleted_at is None and not pod.finished
        if is_live and pod.owner and pod.created_at >= since.get(pod.owner.uid, math.inf):
            newer[pod.owner.uid].append(pod)
    return [
        pod
        for uid, pods in newer.items()
        for pod in sorted(pods, key=lambda pod: (pod.created_at, bool(pod.node_name), pod.key))[
            : counts[uid]
        ]
    ]
