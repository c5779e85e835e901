"""A simulated Scenario: nodes boot, evicted pods are replaced, and a scheduler binds them.

The scheduler shares no code with the planner. It has kube-scheduler's scores for resources, soft
taints, preferred anti-affinity and spreads, the default ones included, and breaks ties by chance.
Of the filters it knows only resources, node selectors, taints and cordons.
"""

import math
from collections import Counter
from random import Random

from nodetide.model import keys
from nodetide.model.plan import Evict
from nodetide.model.resources import CPU, MEMORY, PODS
from nodetide.model.selectors import NO_SCHEDULE
from tests.planning.builders import DAY, Scenario

_BUSY_SECONDS, _IDLE_SECONDS = 60, 240
_QUIET_SECONDS = 900


def _selected_by(rule):
    return lambda pod: rule.selector.matches(pod.shape.labels)


class SimulatedScenario(Scenario):
    def __init__(self, flags="", seed=0):
        super().__init__(flags)
        self.short = set()
        """Groups whose launches never come."""
        self.evictions = 0
        self.plans = []
        self._random = Random(seed)

    def advance(self, seconds=_BUSY_SECONDS):
        """What was ordered has joined by then. Returns the plan of the pass that follows."""
        self.now += seconds
        self._boot()
        self._schedule()
        plan = self.step()
        for action in plan.actions:
            for eviction in action.pods if isinstance(action, Evict) else ():
                self.evictions += 1
                pod = self.pods.pop(eviction.name)
                self.pending(1, pod.shape, created_at=self.now, owner=pod.owner)
        self._schedule()
        self.plans.append(plan)
        return plan

    def settle(self):
        """Runs until nodetide has done nothing, and has had no timer running, for a while."""
        start = active_at = self.now
        seconds = _BUSY_SECONDS
        while self.now - active_at < _QUIET_SECONDS:
            assert self.now - start < 2 * DAY, "the cluster does not settle"
            plan = self.advance(seconds)
            if plan.actions or plan.next_pass_at:
                active_at = self.now
            seconds = _BUSY_SECONDS if plan.actions else _IDLE_SECONDS

    def sizes(self):
        return {name: each.size.target for name, each in self.groups.items() if each.size.target}

    def _boot(self):
        for name, group in self.groups.items():
            for _ in range(0 if name in self.short else group.size.target - group.size.delivered):
                self.node(f"{name}-{next(self._numbers)}", name, age=0)

    def _schedule(self):
        queue = [pod for pod in self.pods.values() if pod.node_name is None]
        if not queue:
            return
        free = {
            name: Counter(node.shape.allocatable)
            for name, node in self.nodes.items()
            if not node.cordoned and all(each.effect != NO_SCHEDULE for each in node.shape.taints)
        }
        for pod in self.pods.values():
            if pod.node_name in free:
                free[pod.node_name].subtract({**pod.shape.requests, PODS: 1})
        for pod in queue:
            needs = {**pod.shape.requests, PODS: 1}
            fitting = [n for n in free if all(free[n][key] >= needs[key] for key in needs)]
            wanted = pod.shape.node_selector.items()
            fitting = [n for n in fitting if wanted <= self.nodes[n].shape.labels.items()]
            self._random.shuffle(fitting)
            scores = Counter({n: self._score(n, free[n], needs) for n in fitting})
            for plugin in (self._anti_affinity, self._spread) if fitting else ():
                scores.update({n: 2 * points for n, points in plugin(pod, fitting).items()})
            if home := max(fitting, key=scores.get, default=None):
                free[home].subtract(needs)
                self.edit_pod(pod.name, node_name=home, scheduling="", phase="Running", ready=True)

    def crowding(self, key, selects):
        """By topology domain, how many of the selected pods it has."""
        pods = (pod for pod in self.pods.values() if pod.node_name in self.nodes and selects(pod))
        return Counter(self._domain(pod.node_name, key) for pod in pods)

    def _domain(self, name, key):
        return self.nodes[name].shape.labels.get(key)

    def _anti_affinity(self, pod, names):
        raw = dict.fromkeys(names, 0)
        for weight, term in pod.shape.apart.anti_affinity:
            counts = self.crowding(term.topology_key, _selected_by(term))
            for name in names:
                raw[name] -= weight * counts[self._domain(name, term.topology_key)]
        least, most = min(raw.values()), max(raw.values())
        return {name: 100 * (raw[name] - least) // max(most - least, 1) for name in names}

    def _spread(self, pod, names):
        rules = [(e.topology_key, e.max_skew, _selected_by(e)) for e in pod.shape.apart.spread]
        if not (rules or pod.shape.spread):
            rules = [
                (key, skew, lambda other: other.owner == pod.owner)
                for key, skew in ((keys.HOSTNAME, 3), (keys.ZONE, 5))
            ]
        raw = dict.fromkeys(names, 0)
        for key, skew, selects in rules:
            counts, domains = self.crowding(key, selects), {n: self._domain(n, key) for n in names}
            weight = math.log(len(set(domains.values())) + 2)
            for name in names:
                raw[name] += counts[domains[name]] * weight + skew - 1
        least, most = round(min(raw.values())), round(max(raw.values()))
        return {n: 100 * (most + least - round(raw[n])) // most if most else 100 for n in names}

    def _score(self, name, free, needs):
        shape = self.nodes[name].shape
        cpu, memory = ((free[r] - needs.get(r, 0)) / shape.allocatable[r] for r in (CPU, MEMORY))
        packs = self.settings.scheduler_scoring and self.settings.scheduler_scoring.packs
        fit = sum(int(100 * (1 - each if packs else each)) for each in (cpu, memory)) // 2
        balanced = int((1 - abs(cpu - memory) / 2) * 100)
        return fit + balanced + (0 if shape.taints else 300)
