"""During a pause, limits scale-up to the pods that the cloud displaces."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetide.model.pods import Pod
from nodetide.model.reasons import ReasonCode
from nodetide.model.state import DisplacedPods
from nodetide.model.world import ClusterView
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.provisioning.demand import PodBatch, batch_of
from nodetide.planning.provisioning.provisioner import Provisioner
from nodetide.planning.provisioning.sources.pending_pods import PodQueue


def keep_only_displaced(queue: PodQueue, inventory: Inventory) -> None:
    is_all_paused = inventory.mode.kind == "paused"
    if not (is_all_paused or any(group.pause for group in inventory.groups)):
        inventory.remember(displaced={})
        return
    earlier, now = inventory.state.displaced, inventory.now
    ending = {n: n.forced for n in inventory.nodes if n.forced and n.forced.is_unavoidable(now)}
    present = {each.instance: DisplacedPods(each.at, each.pods) for each in ending.values()}
    records = list((earlier | present).values())
    replacements = [p for p in _replacements(records, inventory.cluster) if not p.node_name]
    served = {pod.uid for node in ending for pod in node.pods} | {pod.uid for pod in replacements}
    queue.displaced = served
    if is_all_paused:
        why = f"{inventory.mode.message}, so nodes are added only for pods displaced by the cloud"
        queue.drop(lambda pod: pod.uid not in served, ReasonCode.PAUSED, why)
    owners = {pod.owner.uid for pod in replacements if pod.owner}
    kept = {name: each for name, each in earlier.items() if owners & each.pods.keys()}
    inventory.remember(displaced=kept | present)


def batches_of(
    queue: PodQueue, inventory: Inventory, provisioner: Provisioner
) -> Iterator[PodBatch]:
    """Batches the queue. A paused group grows only for displaced pods that no other can take."""
    has_pauses = any(each.pause for each in inventory.groups)
    for pods in queue.batches:
        if has_pauses and (displaced := [pod for pod in pods if pod.uid in queue.displaced]):
            batch, fits = batch_of(displaced, inventory), provisioner.fits
            with provisioner.scale_up.despite_cost():
                growable = set(filter(provisioner.scale_up.headroom, fits.suited(batch)))
            if not fits.fits_any(provisioner.on_own_platforms([batch])[0], growable):
                yield replace(batch, overrides_pause=True)
                if others := [pod for pod in pods if pod.uid not in queue.displaced]:
                    yield batch_of(others, inventory)
                continue
        yield batch_of(pods, inventory)


def _replacements(records: Sequence[DisplacedPods], view: ClusterView) -> list[Pod]:
    """Returns each controller's first new pods, no more than it lost: it may have scaled up."""
    counts: Counter[str] = Counter()
    since: dict[str, int] = {}
    for each in sorted(records, key=lambda each: each.at):
        counts.update(each.pods)
        since = dict.fromkeys(each.pods, int(each.at)) | since
    newer = defaultdict(list)
    for pod in view.pods if counts else ():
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
