"""Stores the replacements, their back-offs, and how many pods consolidation moved this hour.

Lost state forgets all three. Drains under way go on, and a later search finds the replacement
again.
"""

from collections.abc import Container, Iterable
from typing import Any

from msgspec.structs import replace

from nodetide.model.state import Backoff, ReplacementRecord, Replacements
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_on_every_node

_HOUR, _DAY = 3600, 86_400
_FIRST_BACK_OFF = 1800
_LONGEST_FOR_GROUPS = 4 * _HOUR
_MOST_NODES = 200


class ReplacementStore:
    """Reads and changes that part of the inventory's state."""

    def __init__(self, inventory: Inventory, plan: PlanBuilder) -> None:
        self._inventory, self._now, stored = inventory, inventory.now, inventory.state.replacements
        moved = tuple((at, pods) for at, pods in stored.moved if abs(self._now - at) < _HOUR)
        groups = self._recent(stored.group_back_offs, {group.id for group in inventory.groups})
        nodes = self._recent(stored.node_back_offs, inventory.by_name)
        self.remember(moved=moved, group_back_offs=groups, node_back_offs=nodes)
        share = inventory.settings.replace_max_disruption / 100
        pods = sum(not is_on_every_node(pod) for node in inventory.nodes for pod in node.pods)
        self.pods_left = int(share * pods) - sum(pods for _, pods in moved)
        self.allows_any_one_node = share > 0 and not moved
        """Otherwise a small cluster, whose every node exceeds the cap, could replace none."""
        ends = [each.until for each in (*groups.values(), *nodes.values())]
        for moment in ends + [at + _HOUR for at, _ in moved]:
            plan.pass_again_at(moment)

    @property
    def stored(self) -> Replacements:
        return self._inventory.state.replacements

    def remember(self, **fields: Any) -> None:
        self._inventory.remember(replacements=replace(self.stored, **fields))

    def allows(self, nodes: int, pods: int) -> bool:
        return pods <= self.pods_left or (nodes == 1 and self.allows_any_one_node)

    def of_group(self, group: str) -> Backoff | None:
        return self._running(self.stored.group_back_offs.get(group))

    def of_node(self, node: str) -> Backoff | None:
        return self._running(self.stored.node_back_offs.get(node))

    def cheaper(self, *, ordered: bool) -> list[ReplacementRecord]:
        """Returns the consolidations that have been ordered, or else those that have not."""
        records = (each for each in self.stored.records if each.reason == "cheaper")
        return [each for each in records if (each.ordered_at is not None) == ordered]

    def add(self, records: Iterable[ReplacementRecord]) -> None:
        self._store([*self.stored.records, *records])

    def forget(self, records: Container[ReplacementRecord]) -> None:
        self._store(each for each in self.stored.records if each not in records)

    def swap(self, before: ReplacementRecord, after: ReplacementRecord | None) -> None:
        """Changes or drops one replacement."""
        self._store(filter(None, (after if e == before else e for e in self.stored.records)))

    def end_back_offs(self, groups: Container[str], nodes: Container[str] = ()) -> None:
        self.remember(
            group_back_offs={
                n: e for n, e in self.stored.group_back_offs.items() if n not in groups
            },
            node_back_offs={n: e for n, e in self.stored.node_back_offs.items() if n not in nodes},
        )

    def back_off(self, nodes: Iterable[NodeInfo], groups: Iterable[str], cause: str) -> None:
        by_node, by_group = dict(self.stored.node_back_offs), dict(self.stored.group_back_offs)
        by_node |= {node.name: self._longer(by_node.get(node.name), _DAY, cause) for node in nodes}
        by_group |= {
            each: self._longer(by_group.get(each), _LONGEST_FOR_GROUPS, cause) for each in groups
        }
        latest = sorted(by_node.items(), key=lambda each: (-each[1].failed_at, each[0]))
        self.remember(group_back_offs=by_group, node_back_offs=dict(latest[:_MOST_NODES]))

    def _store(self, records: Iterable[ReplacementRecord]) -> None:
        self._inventory.remember(replacements=self.stored.with_records(records))

    def _recent(self, backoffs: dict[str, Backoff], names: Container[str]) -> dict[str, Backoff]:
        """Drops old back-offs. One that is over is kept for a day, so that the next is longer."""
        return {
            n: each for n, each in backoffs.items() if n in names and self._now < each.until + _DAY
        }

    def _running(self, backoff: Backoff | None) -> Backoff | None:
        return backoff if backoff and self._now < backoff.until else None

    def _longer(self, before: Backoff | None, longest: float, cause: str) -> Backoff:
        if running := self._running(before):
            return running  # Replacements that fail side by side are one failure.
        return Backoff(
            self._now, min(2 * before.seconds, longest) if before else _FIRST_BACK_OFF, cause
        )
