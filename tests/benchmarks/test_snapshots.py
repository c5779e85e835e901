"""The generated snapshots hold the workloads that their benchmark describes."""

from collections import Counter

import msgspec
import pytest

import nodetide
from benchmarks.inputs import snapshots
from nodetide.cluster.cache.store import view_of


@pytest.mark.parametrize(("budgets", "apart"), [(False, False), (True, False), (False, True)])
def test_each_node_runs_twenty_pods_of_different_deployments(budgets, apart):
    snapshot = snapshots.deployments(1, 9, budgets=budgets, apart=apart)
    view = view_of(msgspec.json.decode(snapshot)["cluster"])
    pods = view.pods

    assert list(Counter(pod.node_name for pod in pods).values()) == [20] * 9
    assert set(Counter(pod.owner for pod in pods).values()) == {3}
    assert len({(pod.owner, pod.node_name) for pod in pods}) == len(pods)
    assert {bool(pod.shape.anti_affinity) for pod in pods} == {apart}
    covering = {sum(b.selector.matches(pod.shape.labels) for b in view.budgets) for pod in pods}
    assert covering == {int(budgets)}
    nodes = nodetide.plan_snapshot(snapshot)["nodes"]
    assert "unneeded" in {reason["code"] for node in nodes for reason in node["reasons"]}


def test_oversized_pods_stay_pending_and_no_node_is_added():
    plan = nodetide.plan_snapshot(snapshots.oversized_pods(1, groups=4, pods=5))

    assert (len(plan["groups"]), len(plan["pods"]), plan["actions"]) == (4, 5, [])
