import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.devices import PodClaim
from nodetide.model.groups import GroupOptions
from nodetide.model.pods import Owner, Spread
from nodetide.model.selectors import Taint, Toleration
from nodetide.model.state import GroupState, State
from tests.planning.builders import (
    GPU,
    START,
    Scenario,
    budget,
    machine,
    marked,
    node_codes,
    selector,
    shape,
    term,
)

AT_ONCE = "--scale-down-unneeded-time=0s"
DAEMON = {"owner": Owner("DaemonSet", "agent", "agent")}
MIRROR = {"owner": None, "annotations": {keys.MIRROR: "hash"}}
CUSTOM = {"owner": Owner("Rollout.argoproj.io", "app", "app")}
DISK = {"local_volumes": ("cache",)}
SYSTEM = shape(namespace="kube-system")
YOUNG = {"created_at": START - 60}


def safe(value):
    return {"annotations": {keys.SAFE_TO_EVICT: value}}


def scenario_of(flags=AT_ONCE, nodes="n", *machines, spare=64, **fields):
    """A managed node for each letter, and an unmanaged one with `spare` cores."""
    scenario = Scenario(flags)
    scenario.group("main", *machines, **fields)
    for name in nodes:
        scenario.node(name)
    scenario.node("spare", None, real=machine(spare, 256, extra={GPU: 8}))
    return scenario


def started(plan):
    return marked(plan, "start-drain")


@pytest.mark.parametrize(
    ("flags", "pod_shape", "fields", "code"),
    [
        ("", shape(2, 8), {}, "draining"),
        ("", shape(2.001), {}, "in-use"),
        ("", shape(1, 8.1), {}, "in-use"),
        ("--scale-down-utilization-threshold=0.8", shape(3), {}, "draining"),
        ("", shape(3), DAEMON, "in-use"),
        ("--ignore-daemonsets-utilization", shape(3), DAEMON, "draining"),
        ("", shape(3), MIRROR, "in-use"),
        ("--ignore-mirror-pods-utilization", shape(3), MIRROR, "draining"),
        ("", shape(3, priority=-11), {}, "draining"),
        ("", shape(3, priority=-11), {"owner": None}, "no-controller"),
        ("", shape(3), {"owner": None, "phase": "Succeeded"}, "draining"),
        ("", shape(3), {"owner": None, "deleted_at": START - 61}, "draining"),
        ("", shape(), MIRROR, "draining"),
        ("", shape(), DAEMON | DISK, "draining"),
        ("", shape(), {"owner": None, "annotations": {keys.ACTS_AS_DAEMON: "true"}}, "draining"),
        ("", shape(), {"owner": None}, "no-controller"),
        ("", shape(), {"owner": None} | safe("true"), "draining"),
        ("", shape(), {"owner": Owner("Job", "gone", "gone")}, "no-controller"),
        ("--min-replica-count=2", shape(), {}, "too-few-replicas"),
        ("--min-replica-count=1", shape(), {}, "draining"),
        ("", shape(), CUSTOM, "custom-controller"),
        ("--skip-nodes-with-custom-controller-pods=false", shape(), CUSTOM, "draining"),
        ("", SYSTEM, YOUNG, "system-pod"),
        ("", SYSTEM, {}, "draining"),
        ("--skip-nodes-with-system-pods=false", SYSTEM, YOUNG, "draining"),
        ("", shape(), safe("false"), "not-safe-to-evict"),
        ("", SYSTEM, safe("false"), "not-safe-to-evict"),
        ("", shape(priority=-11), safe("false"), "not-safe-to-evict"),
        ("", shape(), DAEMON | safe("false"), "not-safe-to-evict"),
        ("", shape(), safe("on-completion"), "waits-for-completion"),
        ("", shape(), DISK, "local-storage"),
        ("", shape(), DISK | safe("true"), "draining"),
        ("", shape(), DISK | {"annotations": {keys.SAFE_LOCAL_VOLUMES: "a,cache"}}, "draining"),
        ("--skip-nodes-with-local-storage=false", shape(), DISK, "draining"),
        ("", shape(resource_claims=(PodClaim("gpu", "gpu"),)), {}, "resource-claims"),
        ("", shape(node_selector={keys.HOSTNAME: "n"}), {}, "no-place"),
        ("", shape(tolerations=(Toleration(operator="Exists"),)), {}, "would-return"),
        ("", shape(tolerations=(Toleration(operator="Exists"),)), safe("true"), "draining"),
        ("", shape(tolerations=(Toleration("", "Exists", "", "NoExecute"),)), {}, "draining"),
        ("--scale-down-enabled=false", shape(), {}, "scale-down-disabled"),
        ("--cores-total=65:100", shape(), {}, "cluster-minimum"),
    ],
)
def test_a_pod_decides_whether_its_node_may_be_removed(flags, pod_shape, fields, code):
    scenario = scenario_of(f"{AT_ONCE} {flags}")
    scenario.running("n", pod_shape, **fields)
    plan = scenario.plan()
    assert node_codes(plan, "n")[-1] == code
    assert started(plan) == (["n"] if code == "draining" else [])
    assert node_codes(plan, "spare") == ["unmanaged"]


@pytest.mark.parametrize(("gpus", "code"), [(1, "draining"), (2, "in-use")])
def test_a_gpu_node_is_judged_by_its_gpus_alone(gpus, code):
    scenario = scenario_of(AT_ONCE, "n", machine(extra={GPU: 2}))
    scenario.running("n", shape(4, extra={GPU: gpus}))
    assert node_codes(scenario.plan(), "n") == [code]


@pytest.mark.parametrize(
    ("group", "node", "code"),
    [
        ({}, {"annotations": {keys.SCALE_DOWN_DISABLED: "true"}}, "scale-down-disabled"),
        ({}, {"suspended": True}, "suspended"),
        ({"minimum": 1}, {}, "group-minimum"),
        ({"shrink_hold": "a refresh runs"}, {}, "group-held"),
        ({"problem": "unreadable"}, {}, "group-held"),
    ],
)
def test_some_empty_nodes_stay(group, node, code):
    scenario = scenario_of(**group)
    scenario.edit_node("n", **node)
    plan = scenario.plan()
    assert (plan.actions, node_codes(plan, "n")) == ((), [code])


def test_protections_that_cannot_be_read_are_reported_and_keep_the_node():
    scenario = scenario_of()
    scenario.edit_node("n", annotations={keys.SCALE_DOWN_DISABLED: "maybe"})
    scenario.running("n", **safe("maybe"))
    plan = scenario.plan()
    assert (started(plan), len(plan.warnings)) == ([], 2)


def test_a_stale_node_of_a_busy_instance_is_never_removed():
    scenario = scenario_of("--scale-down-unready-time=0s")
    scenario.running("n", shape(4))
    scenario.nodes["stale"] = replace(scenario.nodes["n"], name="stale", ready=False)
    assert scenario.plan().actions == ()


@pytest.mark.parametrize(
    ("budgets", "fields", "code"),
    [
        ([budget(1)], {}, "draining"),
        ([budget(0)], {}, "budget"),
        ([budget(0)], safe("true"), "budget"),
        ([budget(0, "other")], {}, "draining"),
        ([budget(0, namespace="other")], {}, "draining"),
        ([budget(1, is_current=False)], {}, "budget"),
        ([budget(1), budget(1, name="second")], {}, "budget"),
        ([budget(0)], {"phase": "Pending", "ready": False}, "draining"),
        ([budget(0, desired_healthy=1)], {"ready": False}, "budget"),
        ([budget(0, always_evicts_unhealthy=True)], {"ready": False}, "draining"),
    ],
)
def test_no_drain_starts_that_the_eviction_api_would_refuse(budgets, fields, code):
    scenario = scenario_of()
    scenario.budgets = budgets
    scenario.running("n", **fields)
    assert node_codes(scenario.plan(), "n") == [code]


def test_two_drains_do_not_count_on_the_same_disruption():
    scenario = scenario_of(f"{AT_ONCE} --max-drain-parallelism=5", "mn")
    scenario.budgets = [budget(1)]
    scenario.running("m")
    scenario.running("n")
    assert [started(scenario.step()), started(scenario.step(1))] == [["m"], []]


def test_two_nodes_do_not_count_on_the_same_capacity():
    scenario = scenario_of(f"{AT_ONCE} --max-drain-parallelism=5", "mn", spare=2)
    for name in "mn":
        scenario.running(name, shape(2))
    assert [started(scenario.step()), started(scenario.step(1))] == [["m"], []]


def test_pods_that_repel_each_other_keep_their_nodes():
    scenario = scenario_of()
    for name in ("n", "spare"):
        scenario.running(name, shape(anti_affinity=term()))
    assert node_codes(scenario.plan(), "n") == ["no-place"]


@pytest.mark.parametrize("fields", [{"ready": False}, {"cordoned": True}])
def test_pods_are_not_sent_to_a_node_that_takes_none(fields):
    scenario = scenario_of()
    scenario.running("n")
    scenario.edit_node("spare", **fields)
    assert node_codes(scenario.plan(), "n") == ["no-place"]


def test_a_node_that_waits_for_a_job_lets_another_be_removed_first():
    scenario = scenario_of(AT_ONCE, "mn", minimum=1)
    scenario.running("m", **safe("on-completion"))
    scenario.running("n")
    assert started(scenario.plan()) == ["n"]


def test_no_removal_makes_the_cloud_rebalance_zones():
    scenario = scenario_of(AT_ONCE, "mn", zones="ab", rebalances_zones=True)
    scenario.node("lone", zone="b")
    for name in "mn":
        scenario.running(name, shape(4))
    assert node_codes(scenario.plan(), "lone") == ["zone-balance"]


@pytest.mark.parametrize(
    ("options", "ready", "seconds"),
    [({}, True, 600), ({}, False, 1200), ({"scale_down_unneeded_time": 90}, True, 90)],
)
def test_a_node_is_removed_when_its_timer_runs_out(options, ready, seconds):
    scenario = scenario_of("", options=GroupOptions(**options))
    scenario.edit_node("n", ready=ready)
    plan = scenario.run(seconds - 1)
    codes = ["unneeded"] if ready else ["not-ready", "unneeded"]
    assert (node_codes(plan, "n"), plan.next_pass_at) == (codes, START + seconds)
    assert started(scenario.step(1)) == ["n"]


def test_a_busy_moment_restarts_the_timer_and_lifts_the_soft_taint():
    scenario = scenario_of("")
    scenario.run(540)
    taint = Taint(keys.CANDIDATE_TAINT, str(int(START)), "PreferNoSchedule")
    assert scenario.nodes["n"].shape.taints == (taint,)
    scenario.running("n", shape(4))
    scenario.step(10)
    assert scenario.nodes["n"].shape.taints == ()
    scenario.pods.clear()
    assert node_codes(scenario.run(599), "n") == ["unneeded"]


def test_a_long_gap_between_passes_restarts_the_timer():
    scenario = scenario_of("")
    scenario.run(540)
    assert scenario.step(301).state.unneeded_since == {"n": scenario.now}


@pytest.mark.parametrize("most", [0, 2])
def test_soft_taints_are_set_a_few_at_a_time(most):
    scenario = scenario_of(f"--max-bulk-soft-taint-count={most}", "abc")
    assert len(marked(scenario.plan(), "soft-taint")) == most


@pytest.mark.parametrize(
    ("flags", "event", "seconds"),
    [
        ("", "grew_at", 600),
        ("", "removal_failed_at", 180),
        ("--scale-down-delay-after-delete=1m", "shrank_at", 60),
    ],
)
@pytest.mark.parametrize("local", [False, True])
def test_a_cool_down_holds_every_group_unless_it_is_local(flags, event, seconds, local):
    scenario = scenario_of(f"{AT_ONCE} {flags} --scale-down-delay-type-local={str(local).lower()}")
    scenario.group("other")
    scenario.node("o", "other")
    scenario.state = State(groups={"main": GroupState(**{event: START})})
    scenario.now += seconds - 1
    plan = scenario.plan()
    assert (started(plan), node_codes(plan, "n")[-1]) == (["o"] if local else [], "cool-down")
    scenario.now += 1
    assert started(scenario.plan()) == ["n", "o"]


@pytest.mark.parametrize(
    ("flags", "minimum", "nodes"),
    [
        ("", 0, "cdea"),
        ("--max-drain-parallelism=2", 0, "cdeab"),
        ("--max-scale-down-parallelism=2", 0, "cd"),
        ("", 4, "c"),
    ],
)
def test_empty_nodes_are_removed_first_and_drains_under_way_count(flags, minimum, nodes):
    scenario = scenario_of(f"{AT_ONCE} {flags}", "abcde", minimum=minimum)
    scenario.running("a")
    scenario.running("b")
    scenario.running("spare", shape(0.1))
    assert [started(scenario.step()), started(scenario.step(1))] == [list(nodes), []]


@pytest.mark.parametrize(("honours_taints", "code"), [(False, "no-place"), (True, "draining")])
def test_no_drain_starts_whose_pods_would_wait_for_its_node_to_be_deleted(honours_taints, code):
    scenario = scenario_of()
    by_node = Spread(keys.HOSTNAME, 1, selector(), honours_taints=honours_taints)
    for name in ("n", "spare"):
        scenario.running(name, shape(spread=(by_node,)), 2)
    assert node_codes(scenario.plan(), "n")[-1] == code


def test_of_nodes_unneeded_equally_long_the_most_expensive_are_removed_first():
    scenario = Scenario("--scale-down-unneeded-time=0s --max-drain-parallelism=2")
    scenario.node("spare", None)
    for name, price in (("a", 1.0), ("b", 3.0), ("c", 2.0)):
        scenario.group(name, machine(price=price))
        scenario.node(name, name)
        scenario.running(name)
    assert marked(scenario.plan(), "start-drain") == ["b", "c"]
