"""The scores of InterPodAffinity and PodTopologySpread, for pods that prefer to run apart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nodetide.model.pods import PodShape, PodTerm, Spread
from nodetide.model.resources import CPU, MEMORY
from nodetide.model.scoring import Scoring
from nodetide.scheduling.arrays import UNLIMITED, FloatArray, IntArray, Mask
from nodetide.scheduling.filters.inter_pod import InterPodFilters
from nodetide.scheduling.filters.node_resources import NodeResources, requested
from nodetide.scheduling.index.node_table import MISSING, NodeTable
from nodetide.scheduling.index.pod_counts import PodCounts
from nodetide.scheduling.index.shape_index import Selection
from nodetide.scheduling.scores.resources import Scorer

_PLUGIN_POINTS = 200
"""InterPodAffinity and PodTopologySpread each give up to 100 points, at a weight of 2."""
_UNSIMULATED_POINTS = 15
"""Points for the scores that are not simulated, such as that for images on the node."""
_SURELY_SCORED = 100
"""Of more nodes that fit, the scheduler scores only a sample."""


class PreferenceCounts(NamedTuple):
    """Where the pods are that one preference selects. Terminating pods do not count."""

    rule: PodTerm | Spread
    weight: int
    domains: IntArray
    by_domain: IntArray
    """Without the pods on removed nodes."""
    by_node: IntArray
    """With the pods on removed nodes."""
    selects_itself: bool
    tolerated: int
    """The most that a domain may have for one more to keep within maxSkew."""

    def near(self, nodes: IntArray | int) -> IntArray:
        """How many such pods share each node's domain. Unlimited if it lacks the label."""
        domains = self.domains[nodes]
        return np.where(domains == MISSING, UNLIMITED, self.by_domain[domains])


class Preferences:
    """The scores for one pod. They are valid only until a pod or a node changes."""

    def __init__(
        self,
        pod: PodShape,
        inter_pod: InterPodFilters,
        table: NodeTable,
        pod_counts: PodCounts,
        node_resources: NodeResources,
        present: Mask,
        scoring: Scoring,
    ) -> None:
        self._pod, self._table, self._pod_counts = pod, table, pod_counts
        self._resources, self._present, self._scoring = node_resources, present, scoring
        self.preference_counts = list(self._count_preferences(inter_pod))

    def best_node(self, feasible: Mask) -> Mask:
        """A mask of the feasible node with the best score. It is empty if none is feasible."""
        nodes, best = np.flatnonzero(feasible), np.zeros_like(feasible)
        if len(nodes):
            scores = self._scores(nodes, [each.by_domain for each in self.preference_counts])
            best[nodes[(self._resource_scores(nodes) + scores).argmax()]] = True
        return best

    def likely_nodes(self, feasible: Mask, origin: int, yet_to_leave: int) -> IntArray:
        """The nodes that the scheduler might choose, the likeliest first.

        It may still count the pods that are being drained: for anti-affinity until they have
        stopped, and for a spread the others on `origin` that are yet to be evicted.
        """
        nodes = np.flatnonzero(feasible)
        if len(nodes) <= 1:
            return nodes
        resources = self._resource_scores(nodes)
        scores = resources + self._scores(
            nodes, [each.by_domain for each in self.preference_counts]
        )
        meanwhile = [
            self._with_leaving(each, origin, yet_to_leave) for each in self.preference_counts
        ]
        is_likely = _is_near_best(scores) | _is_near_best(
            resources + self._scores(nodes, meanwhile)
        )
        is_likely |= self._pod.apart.has_other_preferences
        return nodes[is_likely][np.argsort(-scores[is_likely], kind="stable")]

    def _count_preferences(self, inter_pod: InterPodFilters) -> Iterator[PreferenceCounts]:
        pod = self._pod
        for weight, term in pod.apart.anti_affinity:
            domains = self._table.domains(term.topology_key)
            by_node = self._pod_counts.counts(Selection((term,), False))
            by_domain = self._by_domain(term.topology_key, by_node * self._present)
            itself = self._pod_counts.shape_index.matches((term,), pod)
            yield PreferenceCounts(term, weight, domains, by_domain, by_node, itself, 0)
        for skew in inter_pod.skews(pod.apart.spread):
            rule = skew.constraint
            selection = Selection((PodTerm("", rule.selector, (pod.namespace,)),), False)
            by_node = self._pod_counts.counts(selection)
            most = skew.floor + rule.max_skew - 1
            yield PreferenceCounts(
                rule, 1, skew.domains, skew.counts, by_node, skew.counts_itself, most
            )

    def _by_domain(self, key: str, by_node: IntArray) -> IntArray:
        counts = np.bincount(self._table.domains(key), by_node, self._table.domain_count(key))
        counts[MISSING] = 0
        return counts.astype(np.int64)

    def _with_leaving(
        self, preference: PreferenceCounts, origin: int, yet_to_leave: int
    ) -> IntArray:
        rule = preference.rule
        if isinstance(rule, PodTerm):
            return self._by_domain(rule.topology_key, self._pod_counts.counts(Selection((rule,))))
        counts = preference.by_domain.copy()
        most = int(preference.by_node[origin])
        counts[preference.domains[origin]] += (
            min(most, yet_to_leave) if preference.selects_itself else most
        )
        return counts

    def _scores(self, nodes: IntArray, counts: list[IntArray]) -> FloatArray:
        """Both plugins' scores. `counts` has, for each preference, the pods by domain."""
        anti_affinity, skewed = np.zeros(len(nodes)), np.zeros(len(nodes))
        is_labelled = np.ones(len(nodes), np.bool_)
        for preference, by_domain in zip(self.preference_counts, counts, strict=True):
            rule, domains = preference.rule, preference.domains[nodes]
            if isinstance(rule, PodTerm):
                anti_affinity += preference.weight * by_domain[domains]
            else:
                is_labelled &= domains != MISSING
                size = np.count_nonzero(np.bincount(domains[domains != MISSING]))
                skewed += by_domain[domains] * np.log(size + 2) + rule.max_skew - 1
        scores: FloatArray = (anti_affinity.max() - anti_affinity) / max(np.ptp(anti_affinity), 1)
        if is_labelled.any():
            skewed = skewed.round()
            least, most = skewed[is_labelled].min(), skewed[is_labelled].max()
            scores += is_labelled * ((most + least - skewed) / most if most else 1)
        return scores * _PLUGIN_POINTS

    def _resource_scores(self, nodes: IntArray) -> FloatArray:
        pod = self._pod
        names = [CPU, MEMORY, *sorted(pod.requests.keys() - {CPU, MEMORY})]
        scorer = Scorer(self._scoring, names, np.array([[requested(pod, each) for each in names]]))
        used = [
            (self._resources.used(name) + requested(pod, name))[nodes]
            / self._table.divisor(name)[nodes]
            for name in map(names.__getitem__, scorer.columns)
        ]
        left = (100 - 100 * np.array(used, np.float32))[:, None]
        scores: FloatArray = scorer.scores(np.zeros(1, np.int64), left, whole=False)[0].astype(
            float
        )
        return scores


def _is_near_best(scores: FloatArray) -> Mask:
    """The nodes that may win. In a large cluster, the best of a sample is among the best few."""
    rank = 3 * len(scores) // _SURELY_SCORED if len(scores) > _SURELY_SCORED else 0
    is_near: Mask = scores >= -np.partition(-scores, rank)[rank] - _UNSIMULATED_POINTS
    return is_near
