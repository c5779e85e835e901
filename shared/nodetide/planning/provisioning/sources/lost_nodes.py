"""Tracks the pods of interrupted and repaired nodes, which may exceed --max-usd-per-hour.

They get nodes beyond the limit once. The scheduler may give those nodes to other pending pods, and
scaling up again would then serve all of those in turn. So they get more only if a launch fails, or
if no other pod runs on the new nodes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from nodetide.model.pods import Pod
from nodetide.model.state import LostNode
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.limits import CostLimit
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.node_groups import id_end
from nodetide.planning.inventory.pods import is_on_every_node
from nodetide.planning.provisioning.demand import PodBatch, split_pods
from nodetide.planning.provisioning.estimation.estimator import Estimate
from nodetide.planning.provisioning.estimation.template_fit import TemplateFit

_REPLACED_WITHIN = 600
"""Seconds in which a controller makes new pods for those of a node that has gone."""
_UNSEEN_SECONDS = 180
"""How long before a pass a node may have vanished."""


class LostNodes:
    """The stored records of lost nodes, matched to their pods' replacements."""

    def __init__(self, capacity: Capacity, fits: TemplateFit, batches: Sequence[PodBatch]) -> None:
        self._capacity, self._inventory, self._batches = capacity, capacity.inventory, batches
        self._fits, self._now = fits, capacity.inventory.now
        self._present = {
            id_end(node.obj.instance_id): node
            for node in self._inventory.nodes
            if node.forced or (node.group and node.status == "gone" and not node.drain)
        }
        known = self._inventory.state.lost
        records = dict(self._leaving()) | known
        records |= {name: each for name, each in self._vanished() if name not in records}
        pods = self._pods_of(records)
        theirs = {pod.uid for each in pods.values() for pod in each}
        self._records = {
            name: LostNode(each.at, each.pods) if self._is_owed_again(each, theirs) else each
            for name, each in records.items()
            if name in self._present
            or self._now - each.at < _REPLACED_WITHIN
            or any(not pod.node_name for pod in pods[name])
        }
        pending = {pod.uid for batch in batches for pod in batch.pods}
        self._owed: dict[str, str] = {}
        """By the uid of each pod that may exceed the limit, the name of its record."""
        for name, record in self._records.items():
            left = Counter(record.pods) - Counter(record.served)
            for pod in pods[name]:
                if pod.uid in pending and pod.owner and left[pod.owner.uid] > 0:
                    left[pod.owner.uid] -= 1
                    self._owed[pod.uid] = name
        self._inventory.remember(lost=self._records)

    def owed(self) -> list[PodBatch]:
        """Returns the pending pods that may exceed the limit."""
        return split_pods(self._batches, self._owed)[0]

    def served_once(self, cost: CostLimit) -> set[str]:
        """Returns the uids of pods still on lost nodes, whose new nodes joined at the limit."""
        upcoming = self._capacity.upcoming
        at_limit = {each.id for each in self._capacity.templates if cost.is_reached_for(each.rate)}
        return {
            pod.uid
            for name, node in self._present.items()
            if (record := self._records.get(name)) and record.served
            if at_limit.issuperset(record.groups) and not any(map(upcoming.get, record.groups))
            for pod in node.pods
            if pod.uid not in self._owed
        }

    def note_served(self, estimate: Estimate) -> list[PodBatch]:
        """Records the estimate for the `owed` pods. Returns all pending pods that it leaves."""
        groups = {i: group for group, each in self._capacity.upcoming.items() for i in each}
        groups |= {index: template.id for index, template in estimate.new_nodes.items()}
        served = {}
        for batch, indices in estimate.placement.indices.items():
            for pod, index in zip(batch.pods, indices, strict=False):
                served[pod.uid] = name = self._owed[pod.uid]
                record = self._records[name]
                if pod.owner and index in groups:
                    self._records[name] = replace(
                        record,
                        served=dict(Counter(record.served) + Counter([pod.owner.uid])),
                        groups=tuple(sorted({*record.groups, groups[index]})),
                        served_at=self._now,
                    )
        self._inventory.remember(lost=self._records)
        return split_pods(self._batches, served)[1]

    def _leaving(self) -> Iterator[tuple[str, LostNode]]:
        for name, node in self._present.items():
            counts = (node.forced and node.forced.pods) or _by_owner(node.work(self._now))
            if counts:
                yield name, LostNode(node.forced.at if node.forced else self._now, counts)

    def _vanished(self) -> Iterator[tuple[str, LostNode]]:
        """Yields instances that vanished between two passes, and that their group is replacing."""
        for template in self._capacity.templates:
            group, before = template.group, self._inventory.state.groups.get(template.id)
            if not (before and self._capacity.upcoming.get(group.id)) or group.state.order:
                continue
            if gone := sorted(set(before.instances) - set(group.state.instances)):
                pods = self._orphans or list(self._newest(template, len(gone)))
                at = min((p.created_at for p in pods if not p.node_name), default=self._now)
                if counts := _by_owner(pods):
                    yield gone[0], LostNode(at, counts)

    @cached_property
    def _orphans(self) -> list[Pod]:
        pods = (p for p in self._inventory.cluster.pods if p.node_name and not p.finished)
        return [pod for pod in pods if pod.node_name not in self._inventory.by_name]

    def _newest(self, template: GroupTemplate, nodes: float) -> Iterator[Pod]:
        """Guesses the pods of vanished nodes: as many of the newest pending ones as those hold."""
        slots = {batch: self._fits.per_node(batch, template) for batch in self._batches}
        shares = [
            (pod, 1 / fit_count)
            for batch, fit_count in slots.items()
            if fit_count
            for pod in batch.pods
        ]
        for pod, share in sorted(shares, key=lambda each: (-each[0].created_at, each[0].key)):
            if (nodes := nodes - share) > -1e-9 and self._now - pod.created_at < _UNSEEN_SECONDS:
                yield pod

    def _pods_of(self, records: Mapping[str, LostNode]) -> dict[str, list[Pod]]:
        """Returns each node's remaining pods, and the first replacements of its other pods."""
        owners = {uid for each in records.values() for uid in each.pods}
        live = defaultdict(list)
        for pod in self._inventory.cluster.pods if owners else ():
            if pod.owner and pod.owner.uid in owners and not (pod.deleted_at or pod.finished):
                live[pod.owner.uid].append(pod)
        for pods in live.values():
            pods.sort(key=lambda pod: (pod.created_at, bool(pod.node_name), pod.key))
        found: dict[str, list[Pod]] = {}
        taken: set[str] = set()
        for name in sorted(records, key=lambda name: (-records[name].at, name)):
            record, node = records[name], self._present.get(name)
            found[name] = sorted(node.pods, key=lambda pod: pod.key) if node else []
            staying = _by_owner(pod for pod in found[name] if not pod.deleted_at)
            taken.update(pod.uid for pod in found[name])
            for uid, count in record.pods.items():
                new = [p for p in live[uid] if p.created_at >= int(record.at)]
                new = [p for p in new if p.uid not in taken][: max(0, count - staying.get(uid, 0))]
                found[name] += new
                taken.update(pod.uid for pod in new)
        return found

    def _is_owed_again(self, record: LostNode, theirs: set[str]) -> bool:
        groups = [each for each in self._inventory.groups if each.id in record.groups]
        backoffs = (each.state.backoff for each in groups)
        if any(each and each.failed_at > record.served_at for each in backoffs):
            return True
        if any(self._capacity.upcoming.get(each.id) or each.cloud.problem for each in groups):
            return False
        new = (node for each in groups for node in each.nodes if node.born_at >= int(record.at))
        return all(pod.uid in theirs for node in new for pod in node.work(self._now))


def _by_owner(pods: Iterable[Pod]) -> dict[str, int]:
    counts = Counter(pod.owner.uid for pod in pods if pod.owner and not is_on_every_node(pod))
    return dict(sorted(counts.items()))
