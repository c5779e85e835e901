"""--scale: changes the number of replicas of a Deployment or a StatefulSet."""

from collections import Counter
from difflib import get_close_matches
from itertools import count, islice
from typing import NamedTuple

from msgspec.structs import replace

from nodetide.cli.common.whatif.pods import budgets_without, pending_copies
from nodetide.model.errors import BadInput
from nodetide.model.pods import Pod
from nodetide.model.world import ClusterView
from nodetide.runtime.results import PassInput

_KINDS = {"ReplicaSet": "deploy", "StatefulSet": "sts"}
_MOST_CANDIDATES = 8


class Workload(NamedTuple):
    kind: str
    namespace: str
    """Empty for any."""
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


def find_replicas(view: ClusterView, wanted: Workload) -> tuple[Workload, list[Pod]]:
    """Finds a workload and its pods. It must have one, as a pass reads no pod templates."""
    known: dict[Workload, list[Pod]] = {}
    for pod in view.pods:
        is_active = not (pod.finished or pod.released) and pod.deleted_at is None
        if is_active and pod.owner and (kind := _KINDS.get(pod.owner.kind)):
            name = pod.owner.name.removesuffix(f"-{pod.template_hash}")
            known.setdefault(Workload(kind, pod.shape.namespace, name), []).append(pod)
    found = sorted(each for each in known if wanted in (each, each._replace(namespace="")))
    if len(found) > 1:
        raise BadInput(f"{wanted} is in several namespaces: write {' or '.join(map(str, found))}")
    if not found:
        near = get_close_matches(wanted.name, {each.name for each in known}, _MOST_CANDIDATES, 0)
        ranked = [str(each) for name in near for each in sorted(known) if each.name == name]
        raise BadInput(
            f"{wanted} does not exist, or has no pod to copy; "
            f"the nearest that have: {', '.join(ranked[:_MOST_CANDIDATES]) or 'none'}"
        )
    return found[0], known[found[0]]


def scale(inputs: PassInput, pods: list[Pod], replicas: int) -> PassInput:
    """Adds or removes replicas. `pods` are all those of one workload."""
    view = inputs.world.cluster
    gone = _in_order_of_deletion(pods)[: max(len(pods) - replicas, 0)]
    newest = max(pods, key=lambda pod: (pod.created_at, pod.name))
    assert newest.owner
    infix = "" if newest.is_stateful else "new-"
    taken = {pod.name for pod in pods}
    first = min(map(_ordinal, pods)) if newest.is_stateful else 1
    names = (f"{newest.owner.name}-{infix}{number}" for number in count(first))
    free = islice((name for name in names if name not in taken), max(replicas - len(pods), 0))
    added, storage = pending_copies(inputs, ((newest, name) for name in free))
    # A StatefulSet's pod that is stopping has the name of its successor.
    gone_keys = {pod.key for pod in (*gone, *added)}
    desired = Counter({pod.owner.uid: 0 for pod in pods if pod.owner})
    desired.update(p.owner.uid for p in pods if p.owner and p.key not in gone_keys)
    desired[newest.owner.uid] += len(added)
    view = replace(
        view,
        pods=[*(pod for pod in view.pods if pod.key not in gone_keys), *added],
        storage=storage,
        controllers=view.controllers | desired,
        devices=view.devices.without_consumers({pod.uid for pod in gone}),
        budgets=budgets_without(view.budgets, gone, scaled=True),
    )
    return replace(inputs, world=replace(inputs.world, cluster=view))


def _in_order_of_deletion(pods: list[Pod]) -> list[Pod]:
    """Sorts as the controller does, without deletion costs and restarts, which are not read."""
    if pods[0].is_stateful:
        return sorted(pods, key=_ordinal, reverse=True)
    on_node = Counter(pod.node_name for pod in pods)
    return sorted(
        pods,
        key=lambda pod: (
            pod.node_name is not None,
            {"Pending": 0, "Unknown": 1}.get(pod.phase, 2),
            pod.ready,
            -on_node[pod.node_name],
            -pod.created_at,
            pod.name,
        ),
    )


def _ordinal(pod: Pod) -> int:
    number = pod.name.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0
