"""The fast scores agree with a plain scorer, and the plain scorer with the real kube-scheduler."""

import time
from random import Random

import numpy as np
import pytest

from nodetide.model.resources import GIB, MIB
from nodetide.scheduling.arrays import UNLIMITED
from nodetide.scheduling.batch_simulation import BatchInput, simulate_bursts
from tests.scheduling.scoring import RESOURCES, SCORINGS, Host


class FirstWinsTies:
    permutation = staticmethod(np.arange)


def left_over(
    allocatable, requests, queues, mixes, caps=None, random=FirstWinsTies, staggered=0, **more
):
    caps = caps or [[UNLIMITED] * len(allocatable)] * len(requests)
    sizes = BatchInput(*map(np.array, (allocatable, allocatable, requests, caps)), **more)
    together = len(queues) - staggered
    return simulate_bursts(sizes, np.array(queues), together, np.array(mixes), random).tolist()


def left_one_by_one(allocatable, requests, queue, mix, caps, scoring):
    kinds = [kind for kind, count in enumerate(mix) for _ in range(count)]
    hosts, held = [Host(allocatable[kind], scoring) for kind in kinds], [[] for _ in kinds]
    left = [0] * len(requests)
    for batch in queue:
        scores = [
            host.score(requests[batch]) if pods.count(batch) < caps[batch][kind] else -1
            for host, pods, kind in zip(hosts, held, kinds, strict=True)
        ]
        if max(scores, default=-1) < 0:
            left[batch] += 1
        else:
            best = scores.index(max(scores))
            hosts[best] = hosts[best].after(requests[batch])
            held[best].append(batch)
    return left


def random_sizes(pick):
    allocatable = [
        [pick((1931, 3923, 15889)), pick((7001, 14983, 61007)) * MIB, pick((8, 30, 110))]
        for _ in range(3)
    ]
    requests = [
        [pick((0, 100, 250, 700, 1500)), pick((0, 128, 700, 2000, 4096)) * MIB, 1] for _ in range(8)
    ]
    return [[*each, pick((0, 4, 9))] for each in allocatable], [
        [*each, pick((0, 0, 1))] for each in requests
    ]


@pytest.mark.parametrize("seed", range(32))
def test_every_run_leaves_the_pods_that_scoring_one_by_one_leaves(seed):
    random, scoring = Random(seed), SCORINGS[seed % len(SCORINGS)]
    allocatable, requests = random_sizes(random.choice)
    caps = [[random.choice((0, 1, 3, 999, 999, 999)) for _ in allocatable] for _ in requests]
    queues = [random.choices(range(len(requests)), k=80) for _ in range(2)]
    mixes = [[random.choice((0, 1, 2, 5)) for _ in allocatable] for _ in range(6)]
    expected = [
        [left_one_by_one(allocatable, requests, queue, mix, caps, scoring) for queue in queues]
        for mix in mixes
    ]
    more = {"resources": RESOURCES, "scoring": scoring}
    assert left_over(allocatable, requests, queues, mixes, caps, **more) == expected


def test_small_pods_that_come_first_strand_a_large_one():
    node, pods = [[4000, GIB, 110]], [[1000, MIB, 1], [4000, MIB, 1]]
    left = left_over(node, pods, [[0, 0, 1], [1, 0, 0]], [[2], [3]])
    assert left == [[[0, 1], [0, 0]], [[0, 0], [0, 0]]]


def test_nodes_that_join_one_by_one_are_each_filled_in_turn():
    node, pods = [[4000, GIB, 110]], [[1000, MIB, 1], [4000, MIB, 1]]
    assert left_over(node, pods, [[0, 0, 1]] * 2, [[2]], staggered=1) == [[[0, 1], [0, 0]]]


def test_a_tie_goes_either_way():
    nodes, pods = [[4000, 4 * GIB, 1], [4001, 4 * GIB, 1]], [[10, MIB, 1], [4001, MIB, 1]]
    (left,) = left_over(nodes, pods, [[0, 1]] * 20, [[1, 1]], random=np.random.RandomState(1))
    assert {tuple(each) for each in left} == {(0, 0), (0, 1)}


def test_more_scale_ups_than_are_played_at_once_keep_their_order():
    sizes = [size * 7 % 300 for size in range(300)]
    left = left_over([[1000, GIB, 9]], [[1000, MIB, 1]], [[0] * 200], [[size] for size in sizes])
    assert left == [[[max(0, 200 - size)]] for size in sizes]


def profile(name, scoring):
    weights = [{"name": resource, "weight": weight} for resource, weight in scoring.weights]
    args = {"scoringStrategy": {"type": scoring.strategy, "resources": weights}}
    return {"schedulerName": name, "pluginConfig": [{"name": "NodeResourcesFit", "args": args}]}


@pytest.fixture(scope="module")
def plane(start_control_plane):
    """Its scheduler has a profile for each of SCORINGS. The first is left as it comes."""
    profiles = [profile(f"profile-{number}", each) for number, each in enumerate(SCORINGS)]
    del profiles[0]["pluginConfig"]
    with start_control_plane(controllers=False, scheduler_profiles=profiles) as plane:
        yield plane


@pytest.mark.parametrize("index", range(len(SCORINGS)))
def test_the_real_scheduler_gives_each_pod_a_node_of_the_best_score(plane, index):
    random, path, own = Random(3), "/api/v1/namespaces/default/pods", {"profile": str(index)}
    allocatable, requests = random_sizes(random.choice)
    hosts = {f"node-{index}-{n}": Host(allocatable[n % 3], SCORINGS[index]) for n in range(12)}
    queue = random.choices([*requests, [0, 0, 1, 0], [0, GIB, 1, 0], [300, 0, 1, 1]], k=70)
    for name, host in hosts.items():
        capacity = dict(zip(RESOURCES, map(str, host.allocatable), strict=True))
        status = {"capacity": capacity | {"cpu": f"{host.allocatable[0]}m"}}
        plane.admin.create(
            "/api/v1/nodes", {"metadata": {"name": name, "labels": own}, "status": status}
        )
    choices = 0
    for number, request in enumerate(queue):
        scores = {name: host.score(request) for name, host in hosts.items()}
        if max(scores.values()) < 0:
            continue
        asked = {"cpu": f"{request[0]}m", "memory": str(request[1]), RESOURCES[3]: str(request[3])}
        asked = {name: amount for name, amount in asked.items() if amount[0] != "0"}
        container = {"name": "main", "image": "pause", "resources": {"limits": asked}}
        spec = {"containers": [container], "nodeSelector": own, "schedulerName": f"profile-{index}"}
        name = f"pod-{index}-{number}"
        plane.admin.create(path, {"metadata": {"name": name}, "spec": spec})
        deadline = time.monotonic() + 60
        while not (home := plane.admin.get(f"{path}/{name}")["spec"].get("nodeName")):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert scores[home] == max(scores.values()), (number, request)
        hosts[home] = hosts[home].after(request)
        choices += len(set(scores.values()) - {-1}) > 1
    assert choices > 40
