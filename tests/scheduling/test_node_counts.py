"""Counts are the same in either form, and a change leaves the earlier ones as they were."""

from random import Random

import numpy as np
import pytest

from nodetide.scheduling.index.node_counts import node_counts


@pytest.mark.parametrize("seed", range(10))
def test_counts_equal_a_plain_array_as_pods_and_nodes_come_and_go(seed):
    random, size = Random(seed), 200
    pods = random.choices(range(size), k=seed)
    counts, history = node_counts(pods, size), []
    for _ in range(60):
        size += random.choice((0, 0, 3))
        if pods and random.random() < 0.55:
            counts = counts.plus(pods.pop(random.randrange(len(pods))), -1, size)
        else:
            added = random.choices([0, 1, size - 1, random.randrange(size)], k=random.randint(1, 2))
            pods += added
            counts = counts.plus(added[0] if len(added) == 1 else np.array(added), 1, size)
        history.append((counts, list(pods)))
    for counts, pods in history:
        expected = [pods.count(node) for node in range(size)]
        assert counts.array(size).tolist() == expected
        assert counts.occupied(size).tolist() == [each > 0 for each in expected]
