"""Checks that the cluster and the node groups belong together.

The evidence, strongest first: a Node that names an instance; what the API server itself shows of
its identity; the state's record that a group has had a Node; the authority that the connection
trusts, which may be a proxy's; instances that have run for long without a Node.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar, cast

from msgspec.structs import replace

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model import keys
from nodetide.model.clock import Clock
from nodetide.model.errors import BadInput, Refused, TryLater
from nodetide.model.groups import Fleet, Group
from nodetide.model.state import GroupState, State
from nodetide.model.world import ClusterView, World
from nodetide.planning import build_inventory, id_end, recall_ownership
from nodetide.runtime.checks.cluster_identity import Likeness, compare
from nodetide.settings import Settings

T = TypeVar("T")

_RETRY_SECONDS = 60.0
_RETRY_REFUSED_SECONDS = 3600.0
_CLOCK_SKEW_SECONDS = 60.0

log = logging.getLogger("nodetide")


class WrongCluster(BadInput):
    """The groups are shown to be another cluster's: stop, having written nothing."""

    fix = "reach the groups' own cluster with --context, or with --cluster-name and no kubeconfig"

    def __init__(self, mismatch: str) -> None:
        super().__init__(mismatch)
        self.mismatch = mismatch

    def __str__(self) -> str:
        return f"{self.mismatch}; {self.fix}"


class ClusterCheck:
    def __init__(self, cluster: Cluster, cloud: Cloud, settings: Settings, clock: Clock) -> None:
        self._cluster, self._cloud, self._settings, self._clock = cluster, cloud, settings, clock
        self._matched: set[str] = set()
        """The groups that have been shown to be this cluster's."""
        self._answers: dict[str, tuple[object, object, float]] = {}
        """By subject: the last question, its answer, and when that expires."""

    def require(self, view: ClusterView, fleet: Fleet, state: State) -> Fleet:
        """Returns the fleet without the groups that are shown to be another cluster's.

        Raises WrongCluster if there are such groups, and nothing shows that the rest are ours.
        """
        if fleet.groups and all(group.id in self._matched for group in fleet.groups):
            return fleet
        self._match_nodes(view, fleet)
        foreign: dict[str, str] = {}
        for name, groups in self._by_cluster(fleet):
            if why := self._why_foreign(name, groups, view, state):
                foreign |= dict.fromkeys((group.id for group in groups), why)
        rest = tuple(group for group in fleet.groups if group.id not in foreign)
        if not self._matched:
            self._require_named_cluster(list(foreign.values()), any_left=bool(rest))
        warnings = (f"group {group} is left alone: {why}" for group, why in foreign.items())
        return replace(fleet, groups=rest, warnings=(*fleet.warnings, *warnings))

    def _match_nodes(self, view: ClusterView, fleet: Fleet) -> None:
        named = {node.instance_id for node in view.nodes} - {""}
        for group in fleet.groups:
            instances = [*(each.id for each in group.size.instances), *group.warm_instances]
            if not named.isdisjoint(instances):
                self._matched.add(group.id)

    def _by_cluster(self, fleet: Fleet) -> list[tuple[str, list[Group]]]:
        """Groups that name the same cluster share a verdict. One that names none has its own."""
        named = defaultdict(list)
        for group in fleet.groups:
            named[self._cloud.cluster_of(group.id) or self._settings.cluster_name].append(group)
        alone = named.pop("", [])
        return [*named.items(), *(("", [group]) for group in alone)]

    def _why_foreign(
        self, name: str, groups: Sequence[Group], view: ClusterView, state: State
    ) -> str | None:
        """Returns why the groups belong to another cluster, or remembers those that are ours."""
        ids = {group.id for group in groups}
        if self._matched.isdisjoint(ids):
            likeness, difference = self._compare(name)
            if likeness == "different":
                return difference
            if likeness != "same" and not self._have_joined(groups, view, state):
                if likeness == "different or a proxy":
                    return difference
                reasons = (self._why_joined_elsewhere(name, g, view, state) for g in groups)
                return next(filter(None, reasons), None)
        self._matched |= ids
        return None

    def _require_named_cluster(self, reasons: list[str], *, any_left: bool) -> None:
        likeness, difference = self._compare(self._settings.cluster_name)
        if likeness in ("different", "different or a proxy"):
            reasons = [difference]
        if reasons and not (likeness == "same" and any_left):
            in_use = self._cluster.endpoint
            raise WrongCluster(f"wrong cluster: connected to {in_use}, but {reasons[0]}")

    def _compare(self, name: str) -> tuple[Likeness, str]:
        """Compares the named cluster with the one in use. Also returns a message for a mismatch."""
        describe = partial(self._cloud.describe_cluster, name)
        described = self._ask(f"cluster {name}", describe) if name else None
        if described is None:
            return "unknown", ""
        likeness = compare(self._cluster.endpoint, described, self._root_ca)
        return likeness, f"cluster {name} is a different one, at {described.server}"

    def _root_ca(self) -> str:
        read = partial(
            self._cluster.read_config_map, self._settings.namespace, keys.ROOT_CA_CONFIG_MAP
        )
        found = self._ask(keys.ROOT_CA_CONFIG_MAP, read)
        return found.data.get("ca.crt", "") if found else ""

    def _have_joined(self, groups: Sequence[Group], view: ClusterView, state: State) -> bool:
        """Whether the state, or its copy on a Node, shows that one of the groups has had a Node."""
        here = {id_end(node.instance_id) for node in view.nodes}
        remembered = (state.groups.get(group.id, GroupState()).instances for group in groups)
        if any(map(here.intersection, remembered)):
            return False  # Those Nodes are in another group of the same name.
        annotated = [node for node in view.nodes if keys.OWNED in node.annotations]
        world, now = World(ClusterView(annotated), Fleet(tuple(groups))), self._clock.now()
        inventory = build_inventory(world, state, self._settings, now)
        recall_ownership(inventory)
        return any(group.state.joined for group in inventory.groups)

    def _why_joined_elsewhere(
        self, name: str, group: Group, view: ClusterView, state: State
    ) -> str | None:
        """For a group with no Node here, returns why its instances must be another cluster's."""
        stored = state.groups.get(group.id, GroupState())
        running = [
            each.id
            for each in group.size.instances
            if each.state == "running" and not (each.stopped or each.id in stored.ordered)
        ]
        if not running:
            return None
        read = partial(self._cloud.read_launch_times, group.id, running)
        launches = self._ask(f"group {group.id}", read, running) or {}
        timeout = group.options.max_node_provision_time or self._settings.max_node_provision_time
        ordered_at = stored.order.opened_at - _CLOCK_SKEW_SECONDS if stored.order else math.inf
        # If other groups are ours, an instance that we saw start may just have failed to join.
        seen_at = stored.unregistered_since if self._matched else {}
        old = [
            each
            for each, at in sorted(launches.items())
            if at < ordered_at and seen_at.get(each, self._clock.now()) - at > timeout
        ]
        # A Node that names no instance may be the one that was launched just before it.
        if not old or any(
            -_CLOCK_SKEW_SECONDS <= node.created_at - at <= timeout
            for node in view.nodes
            if not (node.instance_id or node.is_virtual)
            for at in launches.values()
        ):
            return None
        owner = f" of cluster {name}" if name else ""
        return (
            f"no instance of group {group.id}{owner} is a Node there, though {old[0]} has run "
            "for longer than --max-node-provision-time"
        )

    def _ask(self, subject: str, read: Callable[[], T], question: object = None) -> T | None:
        """Caches a read until `question` changes. A failure returns None, and is retried later."""
        now = self._clock.now()
        asked, answer, until = self._answers.get(subject, (None, None, -math.inf))
        if asked != question or now >= until:
            try:
                answer, until = read(), math.inf
            except (TryLater, Refused) as error:
                log.debug("%s says nothing of which cluster this is: %s", subject, error)
                wait = _RETRY_REFUSED_SECONDS if isinstance(error, Refused) else _RETRY_SECONDS
                answer, until = None, now + wait
            self._answers[subject] = question, answer, until
        return cast("T | None", answer)
