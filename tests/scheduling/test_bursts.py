"""The fast scores agree with a plain scorer, and the plain scorer with the real kube-scheduler."""

import time
from random import Random

import numpy as np
import pytest

from nodetide.model.resources import GIB, MIB
from nodetide.scheduling.arrays import UNLIMITED
from nodetide.scheduling.bursts import Sizes, simulate_bursts
from tests.scheduling.scoring import Host


class FirstWinsTies:
    permutation = staticmethod(np.arange)


def left_over(
    allocatable, requests, queues, purchases, caps=None, random=FirstWinsTies, staggered=()
):
    caps = caps or [[UNLIMITED] * len(allocatable)] * len(requests)
    sizes = Sizes(*map(np.array, (allocatable, allocatable, requests, caps)))
    mask = np.isin(range(len(queues)), staggered)
    return simulate_bursts(sizes, np.array(queues), mask, np.array(purchases), random).tolist()


def left_one_by_one(allocatable, requests, queue, purchase, caps):
    kinds = [kind for kind, count in enumerate(purchase) for _ in range(count)]
    hosts, held = [Host(allocatable[kind]) for kind in kinds], [[] for _ in kinds]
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
    return allocatable, requests


@pytest.mark.parametrize("seed", range(25))
def test_every_play_leaves_the_pods_that_scoring_one_by_one_leaves(seed):
    random = Random(seed)
    allocatable, requests = random_sizes(random.choice)
    caps = [[random.choice((0, 1, 3, 999, 999, 999)) for _ in allocatable] for _ in requests]
    queues = [random.choices(range(len(requests)), k=80) for _ in range(2)]
    purchases = [[random.choice((0, 1, 2, 5)) for _ in allocatable] for _ in range(6)]
    expected = [
        [left_one_by_one(allocatable, requests, queue, purchase, caps) for queue in queues]
        for purchase in purchases
    ]
    assert left_over(allocatable, requests, queues, purchases, caps) == expected


def test_small_pods_that_come_first_strand_a_large_one():
    node, pods = [[4000, GIB, 110]], [[1000, MIB, 1], [4000, MIB, 1]]
    left = left_over(node, pods, [[0, 0, 1], [1, 0, 0]], [[2], [3]])
    assert left == [[[0, 1], [0, 0]], [[0, 0], [0, 0]]]


def test_nodes_that_join_one_by_one_are_each_filled_in_turn():
    node, pods = [[4000, GIB, 110]], [[1000, MIB, 1], [4000, MIB, 1]]
    assert left_over(node, pods, [[0, 0, 1]] * 2, [[2]], staggered=[1]) == [[[0, 1], [0, 0]]]


def test_a_tie_goes_either_way():
    nodes, pods = [[4000, 4 * GIB, 1], [4001, 4 * GIB, 1]], [[10, MIB, 1], [4001, MIB, 1]]
    (left,) = left_over(nodes, pods, [[0, 1]] * 20, [[1, 1]], random=np.random.RandomState(1))
    assert {tuple(each) for each in left} == {(0, 0), (0, 1)}


def test_more_purchases_than_are_played_at_once_keep_their_order():
    sizes = [size * 7 % 300 for size in range(300)]
    left = left_over([[1000, GIB, 9]], [[1000, MIB, 1]], [[0] * 200], [[size] for size in sizes])
    assert left == [[[max(0, 200 - size)]] for size in sizes]


def test_the_real_scheduler_gives_each_pod_a_node_of_the_best_score(start_control_plane):
    random, path = Random(3), "/api/v1/namespaces/default/pods"
    allocatable, requests = random_sizes(random.choice)
    hosts = {f"node-{number}": Host(allocatable[number % 3]) for number in range(12)}
    queue = random.choices([*requests, [0, 0, 1], [0, GIB, 1], [300, 0, 1]], k=150)
    with start_control_plane(controllers=False) as plane:
        for name, host in hosts.items():
            cpu, memory, slots = host.allocatable
            capacity = {"cpu": f"{cpu}m", "memory": str(memory), "pods": str(slots)}
            node = {"metadata": {"name": name}, "status": {"capacity": capacity}}
            plane.admin.create("/api/v1/nodes", node)
        choices = 0
        for number, request in enumerate(queue):
            scores = {name: host.score(request) for name, host in hosts.items()}
            if max(scores.values()) < 0:
                continue
            asked = {"cpu": f"{request[0]}m", "memory": str(request[1])}
            asked = {name: amount for name, amount in asked.items() if amount[0] != "0"}
            container = {"name": "main", "image": "pause", "resources": {"requests": asked}}
            pod = {"metadata": {"name": f"pod-{number}"}, "spec": {"containers": [container]}}
            plane.admin.create(path, pod)
            deadline = time.monotonic() + 60
            while not (home := plane.admin.get(f"{path}/pod-{number}")["spec"].get("nodeName")):
                assert time.monotonic() < deadline
                time.sleep(0.01)
            assert scores[home] == max(scores.values()), (number, request)
            hosts[home] = hosts[home].after(request)
            choices += len(set(scores.values()) - {-1}) > 1
    assert choices > 80
