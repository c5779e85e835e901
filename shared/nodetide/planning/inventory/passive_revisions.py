"""Notices a new revision of a passive workload, whose rollout needs nodes to finish."""

import hashlib
from collections.abc import Sequence

from nodetide.model.pods import Pod
from nodetide.model.state import Revisions
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.pods import is_on_every_node, is_passive

_CONTROLLERS = frozenset({"replicasets", "replicationcontrollers", "statefulsets"})


def follow_revisions(inventory: Inventory, pods: Sequence[Pod]) -> Revisions | None:
    """Updates the stored revisions.

    The first pass only notes what there is, so lost state wakes nothing.
    """
    view, settings, now = inventory.cluster, inventory.settings, inventory.now
    before = inventory.state.revisions
    if not _CONTROLLERS.isdisjoint(view.unread):
        return before
    digests = {uid: _digest(uid, revision) for uid, revision in view.revisions.items()}
    passive = [
        (digests[pod.owner.uid], pod)
        for pod in pods
        if pod.owner and pod.owner.uid in digests and pod.deleted_at is None
        if is_passive(pod, settings) and not is_on_every_node(pod)
    ]
    present = {digest for digest, _ in passive}
    if before is None:
        return Revisions(tuple(sorted(present)))
    # A controller may be without pods for a moment, as during a drain.
    known = set(before.known).intersection(digests.values())
    after = tuple(sorted(known | present))
    if new := [pod.owner for digest, pod in passive if digest not in known and pod.owner]:
        return Revisions(after, now, min(f"{owner.kind} {owner.name}" for owner in new))
    is_recent = abs(now - before.changed_at) < settings.max_node_provision_time
    continues = is_recent and not all(pod.ready for _, pod in passive)
    return Revisions(after, before.changed_at, before.rolling_out if continues else None)


def _digest(uid: str, revision: str) -> str:
    return hashlib.blake2b(f"{uid}/{revision}".encode(), digest_size=4).hexdigest()
