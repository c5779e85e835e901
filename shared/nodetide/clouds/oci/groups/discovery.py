"""Which pools are managed, and within which bounds."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from nodetide.clouds.oci.api import operations, wire
from nodetide.clouds.oci.api.clients import Call, Clients
from nodetide.clouds.oci.api.ocids import is_display_name, is_pool, not_a_pool
from nodetide.clouds.oci.groups.pools import PoolApi, is_deleted
from nodetide.model.clock import Clock
from nodetide.model.errors import BadInput, Refused
from nodetide.model.groups import resolve_group
from nodetide.settings import Bounds, PoolRule, Settings


class Discovery:
    def __init__(
        self, settings: Settings, apis: Mapping[str, PoolApi], clock: Clock, clients: Clients
    ) -> None:
        self._rules = settings.auto_discovery.pools
        self._named = {each.id: Bounds(each.minimum, each.maximum) for each in settings.nodes}
        self._cluster = settings.cluster_name
        self._names = [name for name in self._named if is_display_name(name, self._cluster)]
        self._apis, self._clock, self._clients = apis, clock, clients
        self._listed: dict[PoolRule, tuple[float, Sequence[wire.PoolSummary]]] = {}

    def find(self) -> tuple[list[str], list[str]]:
        """The pools' ids in order, and warnings about those that were not found."""
        found = {name for name in self._named if is_pool(name)}
        warnings = [not_a_pool(name) for name in self._named if name not in {*found, *self._names}]
        if self._names:
            pools = self._node_pools()
            for name in self._names:
                if name not in pools.values():
                    warnings.append(f"--nodes names {name}, which is no node pool of the cluster")
            found |= {each for each, name in pools.items() if name in self._names}
        for rule in self._rules:
            matches = {each.id for each in self._summaries(rule) if _matches(rule, each)}
            found |= matches
            if not matches:
                tags = " and ".join(f"{key}={value}" for key, value in rule.tags)
                place = f"node pool of {rule.cluster}" if rule.cluster else "instance pool"
                warnings.append(f"no {place} in {rule.compartment} is tagged {tags}")
        if not (self._rules or self._named):
            warnings.append("no pools are managed: give --node-group-auto-discovery or --nodes")
        return sorted(found), warnings

    def why_unmanaged(self, pool: wire.PoolSummary) -> str | None:
        if is_deleted(pool):
            return "it has been deleted"
        if not (pool.id in self._named or self._is_named(pool) or self._rule_for(pool)):
            return "neither --nodes nor --node-group-auto-discovery selects it"
        return None

    def bounds(self, pool: wire.PoolSummary) -> Bounds:
        """A managed pool's bounds: those of --nodes, or else of the first rule that matches."""
        if pool.id in self._named:
            return self._named[pool.id]
        if self._is_named(pool):
            try:
                resolve_group(
                    pool.display_name,
                    self._node_pools(refresh=False) | {pool.id: pool.display_name},
                )
            except BadInput as error:
                raise Refused(f"--nodes: {error}") from None
            return self._named[pool.display_name]
        rule = self._rule_for(pool)
        assert rule
        return _tagged_bounds(rule, pool.freeform_tags) if rule.cluster else rule.bounds

    def _is_named(self, pool: wire.PoolSummary) -> bool:
        return isinstance(pool, wire.NodePool) and pool.display_name in self._names

    def _node_pools(self, *, refresh: bool = True) -> dict[str, str]:
        """The display names of the cluster's node pools, by id."""
        rule = PoolRule(self._cluster, self._compartment, (), Bounds(0, 0))
        listed = None if refresh else self._listed.get(rule)
        pools = listed[1] if listed else self._summaries(rule)
        return {each.id: each.display_name for each in pools if not is_deleted(each)}

    @cached_property
    def _compartment(self) -> str:
        call = Call(operations.GET_CLUSTER, f"find cluster {self._cluster}")
        return self._clients.get(call, wire.Cluster, cluster_id=self._cluster)[0].compartment_id

    def _rule_for(self, pool: wire.PoolSummary) -> PoolRule | None:
        place = (pool.cluster_id if isinstance(pool, wire.NodePool) else "", pool.compartment_id)
        there = (rule for rule in self._rules if (rule.cluster, rule.compartment) == place)
        return next((rule for rule in there if _matches(rule, pool)), None)

    def _summaries(self, rule: PoolRule) -> Sequence[wire.PoolSummary]:
        now, listed = self._clock.now(), self._listed.get(rule)
        if listed is None or now - listed[0] >= self._clients.options.refresh_seconds:
            api = self._apis["nodepool" if rule.cluster else "instancepool"]
            listed = self._listed[rule] = (now, api.summaries(rule))
        return listed[1]


def _matches(rule: PoolRule, pool: wire.PoolSummary) -> bool:
    return not is_deleted(pool) and all(_tag(pool, key) == value for key, value in rule.tags)


def _tag(pool: wire.PoolSummary, key: str) -> object:
    if key.count(".") != 1:
        return pool.freeform_tags.get(key)
    namespace, name = key.split(".")
    return pool.defined_tags.get(namespace, {}).get(name)


def _tagged_bounds(rule: PoolRule, tags: Mapping[str, str]) -> Bounds:
    """The bounds in a pool's tags. A bad one is refused, as a guess could remove nodes."""
    sizes = []
    for key, default in (("minSize", rule.bounds.minimum), ("maxSize", rule.bounds.maximum)):
        text = tags.get(key, str(default)).strip()
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise Refused(f"its tag {key}={text} is not a whole number")
        sizes.append(int(text))
    if sizes[0] > sizes[1]:
        raise Refused(f"its tags put the minimum {sizes[0]} above the maximum {sizes[1]}")
    return Bounds(*sizes)
