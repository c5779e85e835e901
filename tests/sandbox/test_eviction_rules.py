"""The embedded world's budgets and evictions, against the real controller and API server."""

import itertools

import pytest

from nodetide.model.plan import Eviction
from nodetide.sandbox import manifests
from nodetide.sandbox.kubelets import NEVER_READY
from nodetide.sandbox.objects import name_of
from tests.support.live import Driver
from tools.admin import ApiError
from tools.sandbox.live import LiveWorld

REPLICAS = 3
BUDGETS = [
    {"minAvailable": 0},
    {"minAvailable": 2},
    {"minAvailable": 3},
    {"minAvailable": "67%"},
    {"maxUnavailable": 0},
    {"maxUnavailable": "34%"},
    {"minAvailable": 3, "unhealthyPodEvictionPolicy": "AlwaysAllow"},
]
CASES = list(itertools.product(BUDGETS, ["ready", "unready"]))
COUNTS = ("expectedPods", "currentHealthy", "desiredHealthy", "disruptionsAllowed")


def scenario(number):
    spec, health = CASES[number]
    app, annotations = f"app{number}", {NEVER_READY: ""} if health == "unready" else {}
    workload = manifests.workload(app, REPLICAS, cpu="10m", annotations=annotations)
    return app, workload, manifests.budget(app, **spec)


@pytest.fixture(scope="module")
def live(module_control_plane, tmp_path_factory):
    with LiveWorld(module_control_plane) as world:
        world.aws.add_group("g", (2, 2, 2))
        yield Driver(world, tmp_path_factory.mktemp("evictions") / "unused.log")


def real_answer(live, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
    try:
        live.admin.create(f"/api/v1/namespaces/default/pods/{name_of(pod)}/eviction", eviction)
    except ApiError as error:
        assert error.status == 429
        return "blocked"
    return "evicted"


@pytest.mark.parametrize("number", range(len(CASES)), ids=lambda number: str(CASES[number]))
def test_a_budget_is_counted_and_enforced_as_kubernetes_does_it(world, live, number):
    app, workload, budget = scenario(number)
    world.aws.add_group("g", (1, 1, 1))
    world.apply(workload, budget)
    status = world.api.get("poddisruptionbudgets", name_of(budget))["status"]
    pod = world.pods(app)[0]
    answer = world.cluster.evict(Eviction("default", pod.name, pod.uid, 30))

    live.admin.apply([workload])
    live.wait_for(lambda: [p["status"]["phase"] for p in live.pods(app)] == ["Running"] * REPLICAS)
    live.admin.apply([budget])

    def real_counts():
        real = live.admin.get(live.admin.path_of(budget))["status"]
        return "observedGeneration" in real and [real[name] for name in COUNTS]

    live.wait_for(lambda: real_counts() == [status[name] for name in COUNTS])
    assert answer == real_answer(live, live.pods(app)[0])
