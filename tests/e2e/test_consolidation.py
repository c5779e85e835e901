from nodetide.model.keys import HOSTNAME, ZONE
from nodetide.sandbox import manifests
from nodetide.sandbox.objects import is_deleting, is_ready, name_of
from tests.support.live import FAST_SCALE_DOWN, deployment

FLAGS = (
    *FAST_SCALE_DOWN,
    "--replace-with-cheaper",
    "--replace-min-node-age=0s",
    "--scan-interval=1s",
)
REPLICAS = 4


def test_a_large_node_is_replaced_by_a_small_one_with_no_budget_broken(live):
    live.world.aws.add_group("large", (0, 1, 1), instance_type="m5.4xlarge")
    live.world.aws.add_group("small", instance_type="m5.xlarge")
    live.admin.apply([deployment("web", REPLICAS, cpu="700m")])
    live.wait_for(lambda: len(live.running("web")) == REPLICAS)
    live.set_budget("web", unavailable=1)
    (large,) = map(name_of, live.nodes())
    since = live.admin.get("/api/v1/pods")["metadata"]["resourceVersion"]
    serving = {name_of(pod) for pod in live.running("web")}

    with live.nodetide("--watch-seconds=600", *FLAGS):
        live.wait_for(lambda: live.sizes() == {"large": 0, "small": 1})
    live.wait_for(lambda: len(live.running("web")) == REPLICAS)

    assert large not in {pod["spec"]["nodeName"] for pod in live.running("web")}
    assert "consolidation replaces it with 1 node of small" in live.log
    # Every change to a pod, as the API server recorded it.
    fewest, refused = REPLICAS, []
    for pod in live.changes_since("/api/v1/pods", since):
        (serving.add if is_ready(pod) and not is_deleting(pod) else serving.discard)(name_of(pod))
        fewest = min(fewest, len(serving))
        refused += [
            c for c in pod["status"].get("conditions", ()) if c.get("reason") == "Unschedulable"
        ]
    assert (fewest, len(serving), refused) == (REPLICAS - 1, REPLICAS, [])


def test_the_scheduler_leaves_charts_as_far_apart_as_they_were(live):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "cache"}}}
    preferred = [{"weight": 1, "podAffinityTerm": term}]
    apart = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    spreads = [
        manifests.spread("api", key, whenUnsatisfiable="ScheduleAnyway") for key in (ZONE, HOSTNAME)
    ]
    for zone in "ab":
        live.world.aws.add_group(f"large-{zone}", (0, 1, 1), instance_type="m5.4xlarge", zones=zone)
        live.world.aws.add_group(f"small-{zone}", instance_type="m5.xlarge", zones=zone)
    live.wait_for(lambda: sum(not node["spec"].get("taints") for node in live.nodes()) == 2)
    live.admin.apply(
        [
            deployment("cache", 4, cpu="300m", affinity=apart),
            deployment("api", 2, cpu="500m", topologySpreadConstraints=spreads),
        ]
    )
    live.wait_for(lambda: len(live.running("cache")) + len(live.running("api")) == 6)
    live.set_budget("cache", unavailable=1)

    def counts(app, key):
        labels = {name_of(node): node["metadata"]["labels"] for node in live.nodes()}
        homes = [labels[pod["spec"]["nodeName"]][key] for pod in live.running(app)]
        return sorted(map(homes.count, set(homes)))

    assert (counts("cache", HOSTNAME), counts("api", ZONE)) == ([2, 2], [1, 1])
    flags = ("--replace-max-disruption=100", "--scale-down-utilization-threshold=0.01")
    with live.nodetide("--watch-seconds=600", *FLAGS, *flags):
        live.wait_for(
            lambda: live.sizes() == {"large-a": 0, "large-b": 0, "small-a": 1, "small-b": 1}
        )
    live.wait_for(lambda: len(live.running("cache")) + len(live.running("api")) == 6)

    assert (counts("cache", HOSTNAME), counts("api", ZONE)) == ([2, 2], [1, 1])
