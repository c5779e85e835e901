"""The packing that steered pods follow: it must be true first, and then cheap."""

import numpy as np
import pytest

from nodetide.planning.provisioning.search.cheapest_packing import cheapest_packing, score
from nodetide.planning.provisioning.search.first_fit import Problem
from nodetide.planning.provisioning.search.tight_packing import tight_packing
from nodetide.scheduling.batch_simulation import slots_by_resources


def problem_of(requests, counts, free, prices, caps=10**6, headroom=None, most_nodes=1000):
    requests, free = np.array(requests), np.array(free)
    per_node = np.minimum(slots_by_resources(free, requests), caps)
    headroom = np.full(len(free), 1000) if headroom is None else headroom
    return Problem(
        requests, np.array(counts), free, per_node, np.array(prices), headroom, most_nodes
    )


def test_it_finds_the_full_nodes_that_first_fit_misses():
    # First fit needs 11 nodes: the textbook case against taking the largest pods first.
    problem = problem_of([[51], [27], [26], [23]], [6, 6, 6, 12], [[100]], [1.0])

    assert len(cheapest_packing(problem).kinds) == 11
    assert len(tight_packing(problem).kinds) == 9


@pytest.mark.parametrize("seed", range(25))
def test_every_pod_has_a_node_that_holds_it_within_the_limits(seed):
    random = np.random.RandomState(seed)
    batches, kinds = random.randint(2, 7), random.randint(1, 4)
    requests = random.randint(0, [4000, 8 << 30, 1], (batches, 3)) + np.array([0, 0, 1])
    problem = problem_of(
        requests,
        random.randint(1, 20, batches),
        random.randint([4000, 8 << 30, 3], [16000, 64 << 30, 30], (kinds, 3)),
        random.choice([0.0, 0.2, 0.5, 0.9], kinds),
        caps=random.choice([1, 2, 100, 100], (batches, kinds)),
        headroom=random.choice([3, 10, 100], kinds),
        most_nodes=random.choice([15, 100]),
    )

    packing = tight_packing(problem)

    pods = packing.pods()
    assert (pods.sum(axis=0) + packing.left == problem.counts).all()
    assert (pods @ requests <= problem.free[packing.kinds]).all()
    assert (pods <= problem.per_node.T[packing.kinds]).all()
    assert (np.bincount(packing.kinds, minlength=kinds) <= problem.headroom).all()
    assert len(pods) <= problem.most_nodes
    assert score(problem, packing) <= score(problem, cheapest_packing(problem))
    assert (tight_packing(problem).pods() == pods).all()
