"""Collects a pass's actions and reasons. Nothing reads them back while the pass is decided."""

from collections import defaultdict
from collections.abc import Iterable

from nodetide.model.nodes import NodeChange
from nodetide.model.plan import (
    Action,
    BufferVerdict,
    Cost,
    DeleteRequest,
    GroupSummary,
    Grow,
    MarkNode,
    NodeVerdict,
    Plan,
    PodVerdict,
    Purpose,
    Release,
    RequestVerdict,
    UpdateBuffer,
    UpdateRequest,
    Waits,
)
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.requests import ProvisioningRequest
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import changed
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.unready import why_unready


class PlanBuilder:
    def __init__(self, now: float) -> None:
        self._now = now
        self._actions: list[Action] = []
        self._warnings: list[str] = []
        self._pods: dict[str, PodVerdict] = {}
        self._requests: dict[str, RequestVerdict] = {}
        self._buffers: dict[str, BufferVerdict] = {}
        self._reasons: defaultdict[NodeInfo, list[Reason]] = defaultdict(list)
        self._notes: defaultdict[NodeInfo, list[Reason]] = defaultdict(list)
        self._removals: defaultdict[NodeInfo, list[float]] = defaultdict(list)
        self._shares: dict[NodeInfo, float] = {}
        self._next_pass_at: float | None = None

    def add(self, action: Action) -> None:
        self._actions.append(action)

    def mark(self, node: NodeInfo, purpose: Purpose, change: NodeChange, why: str) -> None:
        """Plans a patch of the Node. The rest of the pass sees the Node as already changed."""
        self.add(MarkNode(node.name, purpose, change, why))
        node.obj = changed(node.obj, change)

    def warn(self, *warnings: str) -> None:
        self._warnings += warnings

    def pass_again_at(self, moment: float) -> None:
        """Asks for another pass at that time, unless an earlier one is asked for."""
        if moment > self._now:
            self._next_pass_at = min(moment, self._next_pass_at or moment)

    def explain_pods(
        self,
        pods: Iterable[Pod],
        code: ReasonCode,
        message: str,
        groups: dict[str, str] | None = None,
        bought_from: str | None = None,
    ) -> None:
        reason = Reason(code, message)
        for pod in pods:
            self._pods[pod.key] = PodVerdict(pod.key, reason, groups or {}, bought_from)

    def explain_request(
        self, request: ProvisioningRequest, reason: Reason, until: float | None = None
    ) -> None:
        self._requests[request.key] = RequestVerdict(request.key, request.class_name, reason, until)
        self.pass_again_at(until or 0)

    def explain_buffer(self, verdict: BufferVerdict) -> None:
        self._buffers[verdict.buffer] = verdict

    def explain_node(
        self,
        node: NodeInfo,
        *reasons: Reason,
        share: float | None = None,
        removal_at: float | None = None,
        due_at: float = 0.0,
        is_note: bool = False,
    ) -> None:
        """Adds reasons to a node's verdict.

        `due_at` is when its timer runs out. A note is listed last, and left out if the node is
        being removed.
        """
        if due_at > self._now:
            self.pass_again_at(removal_at := due_at)
        (self._notes if is_note else self._reasons)[node] += reasons
        if share is not None:
            self._shares[node] = round(share, 4)
        if removal_at is not None:
            self._removals[node].append(removal_at)

    def actions(self) -> tuple[Action, ...]:
        """Returns the actions, with those that add capacity first. Each node's keep their order."""
        soonest: dict[str, int] = {}
        ranks = []
        for action in reversed(self._actions):
            rank = _urgency(action)
            if node := getattr(action, "node", None):
                rank = soonest[node] = min(rank, soonest.get(node, rank))
            ranks.append(rank)
        ranked = sorted(zip(reversed(ranks), self._actions, strict=True), key=lambda each: each[0])
        return tuple(action for _, action in ranked)

    def warnings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._warnings))

    def build(
        self, inventory: Inventory, groups: tuple[GroupSummary, ...], cost: Cost, waits: Waits
    ) -> Plan:
        return Plan(
            at=self._now,
            actions=self.actions(),
            pods=tuple(self._pods[key] for key in sorted(self._pods)),
            nodes=tuple(map(self._verdict, inventory.nodes)),
            requests=tuple(self._requests[key] for key in sorted(self._requests)),
            buffers=tuple(self._buffers[key] for key in sorted(self._buffers)),
            groups=groups,
            cost=cost,
            warnings=self.warnings(),
            next_pass_at=self._next_pass_at,
            state=inventory.next_state(),
            waits=waits,
        )

    def _verdict(self, node: NodeInfo) -> NodeVerdict:
        reasons = (*self._reasons[node], *([] if node.is_leaving else self._notes.get(node, ())))
        if node.status == "unready":
            reasons = (why_unready(node), *reasons)
        removal_at = min(self._removals.get(node, ()), default=None)
        group = node.group.id if node.group else None
        return NodeVerdict(node.name, group, self._shares.get(node), reasons, removal_at)


def _urgency(action: Action) -> int:
    if isinstance(action, MarkNode) and action.purpose in ("hold", "lift-hold"):
        return -1  # The node may be Ready within seconds.
    if isinstance(action, UpdateRequest | DeleteRequest | UpdateBuffer):
        # There may be more of these than an invocation has time for.
        return 2 if isinstance(action, UpdateRequest) else 3
    # The record of our scale-in protection must come before the shrink that sets it.
    is_first = isinstance(action, MarkNode) and action.purpose in ("doom", "note-ownership")
    return not (is_first or isinstance(action, Grow | Release))
