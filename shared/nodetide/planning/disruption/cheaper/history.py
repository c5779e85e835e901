"""What keeps trading calm: the hourly cap on moved pods, and the rests after a setback."""

from collections.abc import Iterable

from msgspec.structs import replace

from nodetide.model.state import Backoff, Replacements
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory
from nodetide.settings import Settings

_HOUR, _DAY = 3600, 86_400
_FIRST_REST = 1800
_LONGEST_GROUP_REST = 4 * _HOUR
_MOST_RESTS = 200


class ReplacementHistory:
    def __init__(
        self, memory: Replacements, census: Inventory, settings: Settings, ledger: PlanBuilder
    ) -> None:
        self._now = now = ledger.now
        self._moved = [(at, pods) for at, pods in memory.moved if abs(now - at) < _HOUR]
        self._groups = self._recent(memory.resting_groups, (r.group.id for r in census.rosters))
        self._nodes = self._recent(memory.resting_nodes, (host.name for host in census.hosts))
        pods = sum(not (p.is_daemon or p.is_mirror) for host in census.hosts for p in host.pods)
        share = settings.replace_max_disruption / 100
        self.pods_left = int(share * pods) - sum(pods for _, pods in self._moved)
        self.allows_any_one_node = share > 0 and not self._moved
        """Or a small cluster, where each node holds more than the cap, could never trade."""
        for rest in (*self._groups.values(), *self._nodes.values()):
            ledger.pass_again_at(rest.until)
        for at, _ in self._moved:
            ledger.pass_again_at(at + _HOUR)

    def allows(self, nodes: int, pods: int) -> bool:
        return pods <= self.pods_left or (nodes == 1 and self.allows_any_one_node)

    def note_moves(self, pods: int) -> None:
        self._moved.append((self._now, pods))

    def rest_of_group(self, group: str) -> Backoff | None:
        return self._running(self._groups.get(group))

    def rest_of_node(self, node: str) -> Backoff | None:
        return self._running(self._nodes.get(node))

    def rest_groups(self, groups: Iterable[str], cause: str) -> None:
        for each in groups:
            self._groups[each] = self._longer(self._groups.get(each), _LONGEST_GROUP_REST, cause)

    def rest_nodes(self, nodes: Iterable[str], cause: str) -> None:
        for each in nodes:
            self._nodes[each] = self._longer(self._nodes.get(each), _DAY, cause)

    def forgive(self, groups: Iterable[str]) -> None:
        for each in groups:
            self._groups.pop(each, None)

    def stored_in(self, memory: Replacements) -> Replacements:
        latest = sorted(self._nodes.items(), key=lambda each: (-each[1].failed_at, each[0]))
        return replace(
            memory,
            moved=tuple(self._moved),
            resting_groups=self._groups,
            resting_nodes=dict(latest[:_MOST_RESTS]),
        )

    def _recent(self, rests: dict[str, Backoff], names: Iterable[str]) -> dict[str, Backoff]:
        """One that is over is kept for a day, so that the next is longer."""
        return {n: rests[n] for n in names if n in rests and self._now < rests[n].until + _DAY}

    def _running(self, rest: Backoff | None) -> Backoff | None:
        return rest if rest and self._now < rest.until else None

    def _longer(self, before: Backoff | None, longest: float, cause: str) -> Backoff:
        seconds = min(2 * before.seconds, longest) if before else _FIRST_REST
        return Backoff(self._now, seconds, cause)
