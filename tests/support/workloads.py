"""Random highly available workloads, valid on a real API server too."""

from typing import NamedTuple

from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.kubelets import READY_AFTER
from nodetide.sandbox.memory.controllers import pod_of

PRIORITIES = {"low": -5, "normal": 0, "high": 1000}
"""By the name of the PriorityClass. None is expendable."""

_RULES = ((), ("zone",), ("hostname",), ("apart",), ("zone", "hostname"), ("zone", "apart"))
_BUDGETS = (None, {"maxUnavailable": 1}, {"maxUnavailable": 1}, {"minAvailable": "50%"})


class Workload(NamedTuple):
    name: str
    replicas: int
    spreads_over_zones: bool
    manifests: list[dict]


def random_workloads(random, count, *, kinds, cpus, ready_after, most_replicas):
    """The first has a zone spread, three replicas or more, and a budget that lets one go."""
    workloads = []
    for number in range(count):
        name = f"app{number}"
        rules = random.choice([each for each in _RULES if number or "zone" in each])
        budget = random.choice(_BUDGETS) if number else {"maxUnavailable": 1}
        replicas = random.randint(2 if number else 3, most_replicas)
        priority = random.choice(list(PRIORITIES))
        manifest = manifests.workload(
            name,
            replicas,
            kind=random.choice(kinds),
            cpu=random.choice(cpus),
            annotations={READY_AFTER: str(random.choice(ready_after))},
            priorityClassName=priority,
            priority=PRIORITIES[priority],
            **_placement(name, rules, random),
        )
        budgets = [manifests.budget(name, **budget)] if budget else []
        workloads.append(Workload(name, replicas, "zone" in rules, [manifest, *budgets]))
    return workloads


def _placement(app, rules, random):
    spreads = {
        "zone": manifests.spread(app, keys.ZONE),
        "hostname": manifests.spread(app, keys.HOSTNAME, maxSkew=random.choice((1, 2))),
    }
    spec = {"topologySpreadConstraints": [spreads[each] for each in rules if each in spreads]}
    if "apart" in rules:
        term = {"topologyKey": keys.HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        spec["affinity"] = {"podAntiAffinity": required}
    return spec


def bind_a_job_pod(world, node, annotations):
    job = world.api.create("jobs", manifests.job("job", annotations=annotations))
    world.api.create(
        "pods", pod_of(job, {"metadata": {"name": "job-1"}, "spec": {"nodeName": node}})
    )
