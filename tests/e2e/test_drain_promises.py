"""What the plan promises of a drain, against what kube-scheduler then does, on random clusters.

`DRAIN_SEEDS="$(seq 20)"` chooses other seeds. A seed fixes the cluster and its workloads, but not
how kube-scheduler breaks ties.
"""

import json
import os
import time
from collections import Counter, defaultdict
from random import Random

import pytest

from nodetide.model import keys
from nodetide.sandbox.objects import is_deleting, name_of
from tests.support.live import FAST_SCALE_DOWN, LEASE, is_unschedulable
from tests.support.workloads import PRIORITIES, random_workloads
from tools.admin import ApiError

SEEDS = [int(each) for each in os.environ.get("DRAIN_SEEDS", "0").split()]
PODS, SLICES = "/api/v1/pods", "/apis/discovery.k8s.io/v1/endpointslices"
RUNNING = ("--node-delete-delay-after-taint=1s", "--scan-interval=1s", "--watch-seconds=600")
LASTING_REASONS = {"no-place", "budget", "scale-down-disabled"}
A_WEEK = 7 * 86_400


@pytest.mark.parametrize("seed", SEEDS)
def test_kube_scheduler_does_what_the_plan_promised(live, seed):
    random = Random(seed)
    workloads = start_cluster(live, random)

    kept = scale_down(live, workloads, random)
    if without_place := sorted(name for name, codes in kept.items() if "no-place" in codes):
        assert_has_no_place(live, workloads, random.choice(without_place))
    retire_a_node(live, workloads, random)


def start_cluster(live, random):
    """Six nodes in single-zone groups. Pods are of one size, so no order packs them better."""
    zones = random.choice(("ab", "abc", "abc"))
    with live.world.aws.lock:
        for zone in zones:
            live.world.aws.add_group(zone, (0, 6 // len(zones), 9), zones=zone)
    live.wait_for(lambda: [n["spec"].get("taints", []) for n in live.nodes()] == [[]] * 6)
    workloads = random_workloads(
        random,
        3,
        kinds=("Deployment",),
        cpus=(random.choice(("500m", "900m")),),
        ready_after=(0, 1, 2),
        most_replicas=4,
    )
    live.admin.apply(priority_class(name, value) for name, value in PRIORITIES.items())
    for workload in workloads:
        live.admin.apply([*workload.manifests, service(workload.name)])
    wanted = {each.name: each.replicas for each in workloads}
    live.wait_for(lambda: ready_endpoints(live.admin.list(SLICES)) == wanted)
    return workloads


def scale_down(live, workloads, random):
    """Offers one zone's nodes and one more. Returns the reason codes of each node that is kept."""
    zones = zones_of_nodes(live)
    emptied = random.choice(sorted(set(zones.values())))
    others = [name for name in sorted(zones) if zones[name] != emptied]
    for name in random.sample(others, len(others) - 1):
        opt_out(live, name, "true")
    flags = (
        *FAST_SCALE_DOWN,
        "--scale-down-utilization-threshold=1",
        f"--max-drain-parallelism={random.randint(1, 3)}",
    )
    slices, kept = live.admin.get(SLICES), {}
    since = live.admin.get(PODS)["metadata"]["resourceVersion"]

    def has_settled():
        assert not live.pending(), f"a drain left a pod Unschedulable:\n{live.log}"
        if not stays_quiet(live, workloads, seconds=3):
            return False
        kept.clear()
        for verdict in json.loads(live.output_of("plan", *flags))["nodes"]:
            kept[verdict["node"]] = {reason["code"] for reason in verdict["reasons"]}
        return all(codes & LASTING_REASONS for codes in kept.values()) and is_quiet(live, workloads)

    with live.nodetide(*flags, *RUNNING):
        live.wait_for(has_settled)
    live.admin.patch(LEASE, {"spec": {"holderIdentity": ""}})  # The next process need not wait.
    print(f"removed {sorted(zones.keys() - kept.keys())}, kept {kept}")

    refused = {name_of(pod) for pod in live.changes_since(PODS, since) if is_unschedulable(pod)}
    assert not refused, f"a drain left these Unschedulable for a while:\n{live.log}"
    current = {name_of(each): each for each in slices["items"]}
    for changed in live.changes_since(SLICES, slices["metadata"]["resourceVersion"]):
        current[name_of(changed)] = changed
        ready = ready_endpoints(current.values())
        assert all(ready.values()), f"a Service had no ready endpoint: {ready}\n{live.log}"
    for name in kept:
        opt_out(live, name, None)
    return kept


def assert_has_no_place(live, workloads, name):
    """Drains it as kubectl would, until the scheduler refuses a pod, and then uncordons it."""

    def evict_all():
        for pod in pods_on(live, name):
            path = f"/api/v1/namespaces/default/pods/{name_of(pod)}/eviction"
            body = {"apiVersion": "policy/v1", "kind": "Eviction"}
            try:
                live.admin.create(path, body | {"metadata": {"name": name_of(pod)}})
            except ApiError as error:
                assert error.status in (404, 429)
        time.sleep(0.2)

    def has_moved():
        return not pods_on(live, name) and all_run(live, workloads)

    live.admin.patch(f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})
    live.wait_for(
        lambda: any(n["spec"].get("unschedulable") and is_closed(n) for n in live.nodes())
    )
    live.wait_for(lambda: live.pending() or has_moved(), meanwhile=evict_all)
    assert not has_moved(), f"{name} was kept as no-place, yet all its pods found one"
    live.admin.patch(f"/api/v1/nodes/{name}", {"spec": {"unschedulable": None}})
    live.wait_for(lambda: not any(map(is_closed, live.nodes())))
    live.wait_for(lambda: all_run(live, workloads))


def retire_a_node(live, workloads, random):
    aws, before = live.world.aws, zones_of_nodes(live)
    name = random.choice(sorted(p["spec"]["nodeName"] for p in live.running(workloads[0].name)))
    spread = [each.name for each in workloads if each.spreads_over_zones]
    allowed = {app: max(1, skew(live, app, before.values())) for app in spread}
    (instance,) = (each for each in aws.instances() if each.node_name == name)
    with aws.lock:
        aws.events.take()
        aws.ec2.schedule_maintenance(instance, A_WEEK)
        batch = aws.events.sqs_batch(aws.events.take())
    assert live.lifecycle(batch, *RUNNING[:2], "--watch-seconds=0") == {"batchItemFailures": []}

    with live.nodetide(*RUNNING):
        live.wait_for(lambda: name not in zones_of_nodes(live) and all_run(live, workloads))

    # A new zone may take the place of the retired node's. Otherwise that zone still counts.
    old, new = set(before.values()), set(zones_of_nodes(live).values())
    for app in spread:
        assert skew(live, app, new if new - old else old) <= allowed[app], f"{app}:\n{live.log}"


def stays_quiet(live, workloads, seconds):
    end = time.monotonic() + seconds
    while (quiet := is_quiet(live, workloads)) and time.monotonic() < end:
        time.sleep(0.3)
    return quiet


def is_quiet(live, workloads):
    return not any(map(is_closed, live.nodes())) and all_run(live, workloads)


def is_closed(node):
    return any(taint["effect"] == "NoSchedule" for taint in node["spec"].get("taints", ()))


def all_run(live, workloads):
    running = Counter(pod["metadata"]["labels"]["app"] for pod in live.running())
    return running == {each.name: each.replicas for each in workloads}


def pods_on(live, name):
    return [p for p in live.pods() if p["spec"].get("nodeName") == name and not is_deleting(p)]


def zones_of_nodes(live):
    return {name_of(node): node["metadata"]["labels"][keys.ZONE] for node in live.nodes()}


def skew(live, app, zones):
    zone_of = zones_of_nodes(live)
    counts = Counter(zone_of[pod["spec"]["nodeName"]] for pod in live.running(app))
    return max(counts.values()) - min(counts[zone] for zone in zones)


def ready_endpoints(slices):
    counts = defaultdict(int)
    for each in slices:
        app = each["metadata"]["labels"]["kubernetes.io/service-name"]
        counts[app] += sum(endpoint["conditions"]["ready"] for endpoint in each["endpoints"] or ())
    return dict(counts)


def opt_out(live, name, value):
    annotations = {keys.SCALE_DOWN_DISABLED: value}
    live.admin.patch(f"/api/v1/nodes/{name}", {"metadata": {"annotations": annotations}})


def service(app):
    spec = {"selector": {"app": app}, "ports": [{"port": 80}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": app}, "spec": spec}


def priority_class(name, value):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return {**kind, "metadata": {"name": name}, "value": value}
