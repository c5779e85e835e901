"""Binds pending pods, preempts for them, or marks them Unschedulable. It provisions no volume."""

from collections import Counter, defaultdict

import numpy as np
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.model.scoring import DEFAULT_SCORING, Scoring
from nodetide.model.selectors import PREFER_NO_SCHEDULE, Taint, Toleration
from nodetide.model.world import ClusterView
from nodetide.sandbox.memory.api import MemoryApi
from nodetide.sandbox.objects import Json, timestamp
from nodetide.scheduling.simulation import NOWHERE, Simulation

_SCHEDULED = {"type": "PodScheduled", "status": "True"}
_UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def schedule(api: MemoryApi, now: float, scoring: Scoring) -> None:
    view = api.store.view()
    pending = [_with_all_tolerations(pod) for pod in view.pods if _is_queued(pod)]
    if not pending:
        return
    simulation, bound = simulate(view, scoring)
    for batch in simulation.batches(pending):
        batch.sort(key=lambda pod: pod.nominated_node is None)
        refused = []
        for pod, index in zip(batch, _place(simulation, batch, view), strict=True):
            if index == NOWHERE:
                refused.append(pod)
            else:
                status = {"conditions": [_SCHEDULED], "nominatedNodeName": None}
                _patch(api, pod, {"spec": {"nodeName": simulation.name(index)}, "status": status})
        if new := [pod for pod in refused if not pod.unschedulable]:
            why = {"message": _message(simulation, new[0]), "lastTransitionTime": timestamp(now)}
            for pod in new:
                _patch(api, pod, {"status": {"conditions": [_UNSCHEDULABLE | why]}})
        priority = batch[0].shape.priority
        if refused and any(each.shape.priority < priority for pods in bound for each in pods):
            for pod in refused:
                if _preempt(api, simulation, bound, pod):
                    return  # The rest are tried in the next call, without the victims.


def _place(simulation: Simulation, batch: list[Pod], view: ClusterView) -> list[int]:
    """A soft taint outweighs kube-scheduler's other scores."""
    tolerations = batch[0].shape.tolerations

    def repels(taint: Taint) -> bool:
        is_soft = taint.effect == PREFER_NO_SCHEDULE
        return is_soft and not any(each.tolerates(taint) for each in tolerations)

    preferred = np.array([not any(map(repels, n.shape.taints)) for n in view.nodes], np.bool_)
    if preferred.all() and not any(pod.shape.apart.rules for pod in batch):
        return simulation.spread_out(batch)
    placed = []
    for pod in batch:
        among = simulation.feasible(pod)
        if (among & preferred).any():
            among &= preferred
        if pod.shape.apart.rules:
            among = simulation.preferences(pod).best_node(among)
        placed += simulation.spread_out([pod], among)
    return placed


def simulate(
    view: ClusterView, scoring: Scoring = DEFAULT_SCORING
) -> tuple[Simulation, list[list[Pod]]]:
    """The cluster as the scheduler's filters see it, and the pods on each of its nodes."""
    by_node: dict[str | None, list[Pod]] = defaultdict(list)
    for pod in view.pods:
        if not pod.finished:
            by_node[pod.node_name].append(pod)
    bound = [by_node[node.name] for node in view.nodes]
    simulation = Simulation(view.nodes, bound, view.storage, view.namespaces, scoring, view.devices)
    return simulation, bound


def _preempt(api: MemoryApi, simulation: Simulation, bound: list[list[Pod]], pod: Pod) -> bool:
    """Returns whether it deleted any pod. Unlike kube-scheduler, it does not weigh budgets."""
    item = api.get("pods", pod.name, pod.shape.namespace)
    if item is None or item["spec"].get("preemptionPolicy") == "Never":
        return False
    options = {}
    for index, pods in enumerate(bound):
        lower = [each for each in pods if each.shape.priority < pod.shape.priority]
        if victims := lower and _victims(simulation.fork(), pod, index, lower):
            options[index] = victims
    if not options:
        if pod.nominated_node:
            _patch(api, pod, {"status": {"nominatedNodeName": None}})
        return False

    def harm(index: int) -> tuple[bool, int, int]:
        victims = options[index]
        return simulation.name(index) != pod.nominated_node, victims[0].shape.priority, len(victims)

    chosen = min(options, key=harm)
    _patch(api, pod, {"status": {"nominatedNodeName": simulation.name(chosen)}})
    simulation.bind(pod, chosen)  # Keeps the place from the pods behind it in the queue.
    running = [each for each in options[chosen] if each.deleted_at is None]
    for victim in running:
        if stored := api.get("pods", victim.name, victim.shape.namespace):
            api.delete_pod(stored)
    return bool(running)


def _victims(simulation: Simulation, pod: Pod, index: int, lower: list[Pod]) -> list[Pod]:
    """The pods to preempt for this one to fit, highest priority first. Empty if it cannot."""
    for each in lower:
        simulation.unbind(each, index)
    if not simulation.feasible(pod)[index]:
        return []
    victims = []
    for each in sorted(lower, key=lambda each: (each.deleted_at is not None, -each.shape.priority)):
        simulation.bind(each, index)
        if not simulation.feasible(pod)[index]:
            simulation.unbind(each, index)
            victims.append(each)
    return sorted(victims, key=lambda each: -each.shape.priority)


def _message(simulation: Simulation, pod: Pod) -> str:
    """In kube-scheduler's form, with the simulation's words for the causes."""
    if not len(simulation):
        return "no nodes available to schedule pods"
    refusals = (simulation.refusals(pod, index) for index in range(len(simulation)))
    counts = Counter(each[0].message for each in refusals if each)
    causes = ", ".join(f"{count} {cause}" for cause, count in sorted(counts.items()))
    return f"0/{len(simulation)} nodes are available: {causes}."


def _with_all_tolerations(pod: Pod) -> Pod:
    """Decoding leaves out those that steering has added."""
    added = tuple(Toleration(keys.HOLD_TAINT, value=value) for value in pod.steered_to)
    tolerations = pod.shape.tolerations + added
    return replace(pod, shape=replace(pod.shape, tolerations=tolerations)) if added else pod


def _is_queued(pod: Pod) -> bool:
    return (
        pod.node_name is None
        and not pod.finished
        and pod.scheduling != "SchedulingGated"
        and pod.shape.scheduler_name == "default-scheduler"
    )


def _patch(api: MemoryApi, pod: Pod, patch: Json) -> None:
    api.patch("pods", pod.name, patch, pod.shape.namespace)
