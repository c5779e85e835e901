from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.objects import name_of
from tests.support.live import FAST_SCALE_DOWN, deployment

FLAGS = (*FAST_SCALE_DOWN, "--balance-similar-node-groups")


def test_a_cluster_grows_from_nothing_and_shrinks_as_far_as_a_real_budget_allows(live):
    for zone in "abc":
        live.world.aws.add_group(zone, zones=zone)
    agent = manifests.workload("agent", kind="DaemonSet", tolerations=[{"operator": "Exists"}])
    batch = deployment("batch", 3, cpu="3")
    live.admin.apply([agent, batch])
    live.wait_for(lambda: len(live.pending()) == 3)

    live.passes_until(lambda: len(live.running("batch")) == 3, *FLAGS)
    assert live.sizes() == {"a": 1, "b": 1, "c": 1}

    # Each node fits one of these beside its batch pod.
    web = deployment("web", 3, cpu="500m")
    live.admin.apply([web])
    live.wait_for(lambda: len(live.running("web")) == 3)
    live.set_budget("web", unavailable=0)
    guarded = {name_of(pod) for pod in live.running("web")}
    live.delete([batch])
    live.wait_for(lambda: not live.pods("batch"))
    for _ in range(2):
        live.one_pass(*FLAGS)
    assert {name_of(pod) for pod in live.running("web")} == guarded
    assert [node["spec"].get("taints", []) for node in live.nodes()] == [[], [], []]

    live.set_budget("web", unavailable=1)
    live.passes_until(lambda: len(live.nodes()) == 1 and len(live.running("web")) == 3, *FLAGS)

    live.delete([web])
    live.passes_until(lambda: not any(live.sizes().values()), *FLAGS)
    live.wait_for(lambda: not live.nodes())
    assert len(live.world.aws.terminations) == 3


def test_it_stands_by_for_cluster_autoscaler_then_takes_over_and_reacts_while_watching(live):
    live.world.aws.add_group("system", (1, 1, 1), discoverable=False)
    live.world.aws.add_group("workers", zones="b")
    in_zone_b = {"cpu": "3", "nodeSelector": {keys.ZONE: "us-east-1b"}}
    competing = deployment(
        "cluster-autoscaler", 1, namespace="kube-system", image="cluster-autoscaler:v1.34.0"
    )
    live.admin.apply([competing, deployment("web", 1, **in_zone_b)])
    live.wait_for(lambda: live.running("cluster-autoscaler") and live.pending("web"))

    standing_by = live.once()
    assert "standby: Cluster Autoscaler's pod" in standing_by
    assert "would scale up workers" in standing_by
    assert live.world.aws.faults.writes == []
    assert live.lease() == {}

    live.delete([competing])
    live.wait_for(lambda: not live.pods("cluster-autoscaler"))
    with live.nodetide("--watch-seconds=600", "--leader-elect-lease-duration=12s"):
        live.wait_for(lambda: live.running("web"))
    killed = live.lease()["holderIdentity"]
    assert killed

    # With no second loop due for an hour, only the watch can tell it of the third pod.
    with live.nodetide("--scan-interval=1h", "--watch-seconds=600"):
        live.admin.apply([deployment("web", 2, **in_zone_b)])
        live.wait_for(lambda: len(live.running("web")) == 2)
        watcher = live.lease()["holderIdentity"]
        assert watcher not in ("", killed)

        live.admin.apply([deployment("web", 3, **in_zone_b)])
        live.wait_for(lambda: len(live.running("web")) == 3)
        assert live.lease()["holderIdentity"] == watcher

    assert live.sizes() == {"system": 1, "workers": 3}
