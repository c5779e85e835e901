import pytest

from nodetide.model import keys
from nodetide.model.devices import PodClaim
from nodetide.model.pods import Owner
from nodetide.model.resources import GIB, MEMORY
from nodetide.model.selectors import Taint, Toleration
from nodetide.planning.groups.action_results import refused_growth
from nodetide.sandbox.embedded import EmbeddedWorld
from tests.planning.builders import (
    GPU,
    Scenario,
    daemon_set,
    grown,
    machine,
    node_codes,
    pod_codes,
    shape,
    spread,
    term,
)

WHOLE_NODE = shape(4)
AGENT = Owner("DaemonSet", "agent", "agent")


def scenario_of(flags="", *machines, **fields):
    scenario = Scenario(flags)
    scenario.group("main", *machines, **fields)
    return scenario


def test_one_pass_serves_every_group_and_zone_that_pods_need():
    scenario = Scenario()
    for zone in "abc":
        scenario.group(zone, zones=zone)
    scenario.group("gpu", machine(8, 32, 9.0, extra={GPU: 1}, taints=(Taint(GPU),)))
    scenario.pending(6, shape(4, spread=spread()))
    tolerations = (Toleration(GPU, "Exists"),)
    scenario.pending(2, shape(8, app="model", extra={GPU: 1}, tolerations=tolerations))
    assert grown(scenario.plan()) == {"a": 2, "b": 2, "c": 2, "gpu": 2}


def test_pods_that_repel_each_other_get_a_node_each():
    scenario = scenario_of()
    scenario.pending(5, shape(0.1, anti_affinity=term()))
    assert grown(scenario.plan()) == {"main": 5}


def test_free_capacity_on_a_real_node_is_used_first():
    scenario = scenario_of()
    scenario.node("old")
    scenario.pending(5)
    plan = scenario.plan()
    assert (grown(plan), pod_codes(plan)) == ({"main": 1}, {"fits", "scale-up"})


@pytest.mark.parametrize(
    ("flags", "pod_shape", "fields", "code"),
    [
        ("", shape(5), {}, "no-group-fits"),
        ("", shape(priority=-11), {}, "expendable"),
        ("", shape(resource_claims=(PodClaim("gpu", "gpu"),)), {}, "resource-claims"),
        ("", shape(), {"owner": AGENT}, "daemon-pod"),
        ("", shape(), {"annotations": {keys.SCALE_UP_DELAY: "1m"}}, "too-new"),
        ("--new-pod-scale-up-delay=10s", shape(), {}, "too-new"),
        ("--allowed-scheduler-names=other", shape(), {}, "other-scheduler"),
        ("", shape(), {"nominated_node": "full"}, "nominated"),
        ("", shape(), {"scheduling": "SchedulingGated"}, None),
        ("", shape(), {"scheduling": ""}, None),
    ],
)
def test_some_pods_cause_no_scale_up(flags, pod_shape, fields, code):
    scenario = scenario_of(flags)
    scenario.node("full")
    scenario.running("full", WHOLE_NODE)
    scenario.pending(1, pod_shape, **fields)
    plan = scenario.plan()
    assert (grown(plan), pod_codes(plan)) == ({}, {code} - {None})


def test_a_malformed_delay_is_reported_and_skipped():
    scenario = scenario_of()
    scenario.pending(annotations={keys.SCALE_UP_DELAY: "soon"})
    plan = scenario.plan()
    assert grown(plan) == {"main": 1}
    assert keys.SCALE_UP_DELAY in plan.warnings[0]


@pytest.mark.parametrize(
    ("flags", "nodes"),
    [
        ("", 6),
        ("--max-nodes-total=4", 3),
        ("--cores-total=0:15", 2),
        ("--memory-total=0:80", 4),
        ("--gpu-total=t4:0:5", 2),
    ],
)
def test_limits_count_unmanaged_and_ordered_nodes(flags, nodes):
    scenario = scenario_of(flags, machine(labels={keys.GPU_TYPE: "t4"}, extra={GPU: 2}), maximum=6)
    scenario.node("foreign", None, cordoned=True)
    scenario.pending(10, WHOLE_NODE)
    assert grown(scenario.step()) == {"main": nodes}
    again = scenario.step(10)
    assert (grown(again), pod_codes(again)) == ({}, {"node-on-its-way", "cannot-grow"})


def test_one_pass_adds_no_more_than_its_own_limit():
    scenario = scenario_of("--max-nodes-per-scaleup=3")
    scenario.pending(5, WHOLE_NODE)
    assert [grown(scenario.step()), grown(scenario.step(10))] == [{"main": 3}, {"main": 2}]


def test_limits_hold_if_the_cloud_picks_the_largest_type():
    scenario = scenario_of("--cores-total=0:16", machine(4), machine(8))
    scenario.pending(4, WHOLE_NODE)
    assert [grown(scenario.step()), grown(scenario.step(10))] == [{"main": 2}, {}]


def test_the_last_node_allowed_goes_to_the_higher_priority():
    scenario = scenario_of(maximum=1)
    scenario.pending(1, WHOLE_NODE)
    scenario.pending(1, shape(3, priority=10))
    assert [each.reason.code for each in scenario.plan().pods] == ["cannot-grow", "scale-up"]


@pytest.mark.parametrize(("maximum", "units"), [(100, 12), (11, 8)])
def test_a_weighted_group_grows_by_whole_instances(maximum, units):
    scenario = scenario_of("", machine(weight=4), maximum=maximum)
    scenario.pending(3, WHOLE_NODE)
    assert [grown(scenario.step()), grown(scenario.step(10))] == [{"main": units}, {}]


@pytest.mark.parametrize(
    ("flags", "added"), [("", {}), ("--enforce-node-group-min-size", {"main": 2})]
)
def test_a_minimum_is_enforced_only_on_request(flags, added):
    assert grown(scenario_of(flags, minimum=2).plan()) == added


def test_a_node_counts_at_every_stage_of_its_arrival():
    scenario = scenario_of()
    scenario.pending(4)
    scenario.step()
    plans = [scenario.step(60)]
    scenario.instance("new")
    plans.append(scenario.step(60))
    scenario.resize("main", instances=())
    scenario.node("new", age=0, ready=False)
    plans.append(scenario.step(60))
    assert [(grown(p), pod_codes(p)) for p in plans] == [({}, {"node-on-its-way"})] * 3
    assert node_codes(plans[-1], "new") == ["starting"]
    scenario.edit_node("new", ready=True)
    assert pod_codes(scenario.step(60)) == {"fits"}
    assert scenario.state.groups["main"].order is None


def test_an_order_that_the_cloud_never_saw_is_repeated_and_not_added_to():
    scenario = scenario_of()
    scenario.pending(2, WHOLE_NODE)
    scenario.step(cloud_obeys=False)
    assert grown(scenario.step(60)) == {"main": 2}


@pytest.mark.parametrize("arrives", ["nothing", "instance", "unready node"])
def test_a_failed_order_backs_off_and_the_next_group_serves(arrives):
    scenario = scenario_of()
    scenario.group("costly", machine(price=2.0))
    scenario.pending()
    scenario.step()
    if arrives == "instance":
        scenario.instance("new")
    elif arrives == "unready node":
        scenario.node("new", age=0, ready=False)
    scenario.step()
    assert grown(scenario.step(899)) == {}
    assert grown(scenario.step(2)) == {"costly": 1}
    assert scenario.state.groups["main"].backoff.seconds == 300


def test_back_off_doubles_to_its_cap_and_is_forgotten_in_time():
    scenario, lengths = scenario_of(), []
    scenario.pending()
    for pause in (0, 300, 600, 1200, 1800, 10_801):
        (order,) = scenario.step(pause, cloud_obeys=False).actions
        scenario.state = refused_growth(
            scenario.state, order, "quota", scenario.settings, scenario.now
        )
        lengths.append(scenario.state.groups["main"].backoff.seconds)
        assert pod_codes(scenario.plan()) == {"cannot-grow"}
    assert lengths == [300, 600, 1200, 1800, 1800, 300]


@pytest.mark.parametrize("field", ["problem", "growth_hold"])
def test_a_held_or_unreadable_group_stops_no_other(field):
    scenario = scenario_of(**{field: "some cause"})
    scenario.group("costly", machine(price=2.0))
    scenario.pending()
    assert grown(scenario.plan()) == {"costly": 1}


def test_a_mostly_unready_cluster_is_left_alone():
    scenario = scenario_of()
    for name in "abcd":
        scenario.node(name, ready=False)
    scenario.pending()
    plan = scenario.run(1260)
    assert (plan.actions, pod_codes(plan)) == ((), {"cluster-unhealthy"})


@pytest.mark.parametrize(("selector", "nodes"), [({}, 4), ({keys.ZONE: "b"}, 3)])
def test_only_daemon_sets_that_would_run_there_take_capacity(selector, nodes):
    scenario = scenario_of()
    scenario.daemon_sets.append(daemon_set(shape(app="agent", node_selector=selector)))
    scenario.pending(12)
    assert grown(scenario.plan()) == {"main": nodes}


def test_a_daemon_sets_real_size_is_remembered_until_its_template_changes():
    scenario = scenario_of()
    scenario.daemon_sets.append(daemon_set(shape(1, app="agent")))
    scenario.node("foreign", None)
    scenario.running("foreign", shape(2, app="agent"), owner=AGENT)
    scenario.step()
    scenario.nodes, scenario.pods = {}, {}
    scenario.pending(12)
    assert grown(scenario.plan()) == {"main": 6}
    scenario.daemon_sets = [daemon_set(shape(1, app="agent"), generation="2")]
    assert grown(scenario.plan()) == {"main": 4}


def empty(scenario):
    scenario.nodes.clear()
    scenario.resize("main", target=0, instances=())


def test_a_learned_shape_outlives_its_node_but_not_its_configuration():
    scenario = scenario_of()
    scenario.node("old", real=machine(8))
    scenario.step()
    empty(scenario)
    scenario.pending(8)
    assert grown(scenario.plan()) == {"main": 1}
    scenario.edit_group("main", configuration="second")
    assert grown(scenario.plan()) == {"main": 2}


def test_a_miss_by_more_than_the_margin_earns_no_trial():
    scenario = scenario_of("", machine(margin={MEMORY: GIB}))
    scenario.pending(1, shape(1, 17.5))
    plan = scenario.plan()
    assert (grown(plan), pod_codes(plan)) == ({}, {"no-group-fits"})


@pytest.mark.parametrize(
    ("memory", "added", "codes"),
    [(17, {"main": 2}, {"fits", "scale-up"}), (16.2, {}, {"no-group-fits"})],
)
def test_one_trial_node_settles_a_near_miss(memory, added, codes):
    scenario = scenario_of("", machine(margin={MEMORY: GIB}))
    scenario.pending(3, shape(1, 16.5))
    first, second = scenario.step(), scenario.step(60)
    assert (grown(first), grown(second), pod_codes(second)) == ({"main": 1}, {}, {"trial"})
    scenario.node("trial", real=machine(4, memory), age=0)
    plan = scenario.step(60)
    assert (grown(plan), pod_codes(plan)) == (added, codes)


def test_a_pod_that_no_size_of_node_would_help_earns_no_trial():
    scenario = scenario_of("", machine(4), machine(8))
    scenario.pending(1, shape(6, affinity=term("absent")))
    assert grown(scenario.plan()) == {}


@pytest.mark.parametrize("real", [machine(2), machine(taints=(Taint("dedicated"),))])
def test_a_node_that_cannot_run_its_pod_is_not_added_again(real):
    scenario = scenario_of()
    scenario.pending(1, shape(3))
    scenario.step()
    scenario.node("new", real=real, age=0)
    assert grown(scenario.run(960)) == {}
    empty(scenario)
    plan = scenario.step(60)
    assert grown(plan) == {}
    assert "could not run it" in plan.pods[0].groups["main"]
    scenario.edit_group("main", configuration="second")
    assert grown(scenario.plan()) == {"main": 1}


def test_orders_do_not_pile_up_on_a_group_that_launches_nothing():
    scenario = scenario_of()
    scenario.pending()
    targets = {(scenario.step(60), scenario.groups["main"].size.target)[1] for _ in range(120)}
    assert targets == {0, 1}


def test_an_ordered_node_in_a_new_zone_does_not_unseat_pods_that_fit_now():
    scenario = scenario_of()
    scenario.group("far", machine(8, 32, 9.0), zones="b")
    scenario.node("old")
    scenario.pending(4, shape(spread=spread()))
    scenario.pending(1, shape(8, app="large"))
    assert [grown(scenario.step()), grown(scenario.step(10))] == [{"far": 1}, {}]


@pytest.mark.parametrize(
    ("flags", "source"), [((), "learned"), (("--node-info-cache-expire-time=3m",), "estimate")]
)
def test_a_learned_shape_outlasts_its_last_node_by_the_expiry_time(flags, source):
    with EmbeddedWorld("--scale-down-unneeded-time=4m", *flags, fresh=True) as world:
        world.aws.add_group("g", (0, 1, 1))
        world.run(9, every=30, until=lambda: not world.nodes())
        assert {each.plan.groups[0].shape_source for each in world.results} == {"learned"}

        world.run(4, every=30)
        assert world.plan.groups[0].shape_source == source
