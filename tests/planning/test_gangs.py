"""Pods that must share a topology domain, as a Job's and as a request's."""

import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.groups import LaunchFailure
from nodetide.model.pods import Owner
from tests.planning.builders import grown, machine, pod_codes, shape, term
from tests.planning.request_scenario import (
    FOUND,
    NO_CAPACITY,
    PROVISIONED,
    WHOLE,
    RequestScenario,
    why,
)
from tests.planning.scenarios import DEADLOCK, set_condition
from tests.support.provisioning import ATOMIC, CHECK, CONSUMES

BLOCK = "example.com/block"
BY_ZONE = {"nodetide/topology-key": keys.ZONE}
ONE_GROUP = {"nodetide/same-group": "true"}
JOB = Owner("Job", "job", "job")


def together(key=keys.ZONE, cpu=3, app="job"):
    return shape(cpu, app=app, affinity=term(app, key))


def zones(flags="", **maximums):
    """A group in each zone, named after it. Each costs more than the one before."""
    scenario = RequestScenario(flags)
    scenario.groups.clear()
    for price, (zone, maximum) in enumerate(maximums.items(), start=1):
        kind = machine(price=price, labels={BLOCK: f"block-{zone}"})
        scenario.group(zone, kind, zones=zone, maximum=maximum)
    return scenario


@pytest.fixture(params=["job", "request", "parameter"])
def want(request):
    def add(scenario, count, key=keys.ZONE, cpu=3):
        if request.param == "job":
            scenario.pending(count, together(key, cpu), owner=JOB)
        elif request.param == "request":
            scenario.ask("a", ATOMIC, (count, together(key, cpu)))
        else:
            scenario.ask(
                "a", ATOMIC, (count, shape(cpu)), parameters={"nodetide/topology-key": key}
            )

    return add


def said(plan):
    return why(plan) or plan.pods[0].reason.message


@pytest.mark.parametrize("key", [keys.ZONE, BLOCK])
def test_the_domain_that_can_hold_them_all_is_scaled_up_once(want, key):
    scenario = zones(a=2, b=6, c=6)
    want(scenario, 4, key)

    assert (grown(scenario.step()), grown(scenario.step(10))) == ({"b": 4}, {})


def test_a_domains_groups_add_up(want):
    scenario = zones(a=3, b=2)
    scenario.group("b2", machine(price=5), zones="b", maximum=2)
    want(scenario, 4)

    assert grown(scenario.step()) == {"b": 2, "b2": 2}


@pytest.mark.parametrize(("flags", "added"), [("", {"a": 4}), ("--expander=least-nodes", {"b": 1})])
def test_the_expander_chooses_among_the_domains(want, flags, added):
    scenario = zones(flags, a=9)
    scenario.group("b", machine(16, 64, price=9), zones="b")
    want(scenario, 4)

    assert grown(scenario.step()) == added


def test_no_node_is_added_if_no_domain_can_hold_them(want):
    scenario = zones(a=2, b=3)
    want(scenario, 4)

    plan = scenario.step()

    assert grown(plan) == {}
    assert f"in {keys.ZONE}=b, 1 pod would still have no node (b: at its maximum of 3" in said(plan)


def test_a_group_that_spans_zones_promises_none(want):
    scenario = RequestScenario(zones="ab")
    want(scenario, 4)

    plan = scenario.step()

    assert grown(plan) == {}
    assert "main: the cloud chooses where its nodes go, so it cannot guarantee" in said(plan)
    scenario.group("one", machine(price=5), zones="b")
    assert grown(scenario.step(61)) == {"one": 4}


def test_each_group_is_told_what_rules_it_out():
    scenario = zones(a=2)
    scenario.group("wide", zones="ab")
    scenario.pending(3, together(), owner=JOB)

    assert scenario.step().pods[0].groups == {
        "a": f"{keys.ZONE}=a would lack capacity for 1 pod",
        "wide": f"it cannot guarantee one {keys.ZONE}",
    }


def test_one_node_is_in_one_zone_whatever_its_group_spans(want):
    scenario = RequestScenario(zones="ab")
    want(scenario, 3, cpu=1)

    assert (grown(scenario.step()), grown(scenario.step(10))) == ({"main": 1}, {})


def test_a_group_that_is_backed_off_is_passed_over(want):
    scenario = zones(a=6, b=6)
    want(scenario, 4)
    assert grown(scenario.step()) == {"a": 4}

    scenario.edit_group("a", launch_failure=LaunchFailure(at=scenario.now + 5, cause="no capacity"))
    added = grown(scenario.step(10))
    if scenario.requests:
        assert scenario.requests.pop("default/a").true_condition("Failed")
        scenario.resize("a", target=0)
        scenario.step(10)
        want(scenario, 4)
        added = grown(scenario.step(10))

    assert added == {"b": 4}


@pytest.mark.parametrize(("maximum", "added"), [(4, {"b": 3}), (3, {})])
def test_members_that_run_settle_the_domain(maximum, added):
    scenario = zones(a=9, b=maximum)
    scenario.node("n0", "b")
    scenario.running("n0", together(), owner=JOB)
    scenario.pending(3, together(), owner=JOB)

    plan = scenario.step()

    assert grown(plan) == added
    assert added or f"must join the others in {keys.ZONE}=b" in said(plan)


@pytest.mark.parametrize("leader", [together(cpu=2), shape(2, app="job")])
def test_a_leader_of_another_shape_counts(leader):
    scenario = zones(a=3, b=4)
    scenario.pending(1, leader, owner=JOB)
    app = "job" if leader.affinity else "worker"
    scenario.pending(3, shape(3, app=app, affinity=term("job", keys.ZONE)), owner=JOB)

    assert grown(scenario.step()) == {"b": 4}


def test_each_of_several_gangs_keeps_the_domain_that_was_scaled_up_for_it():
    scenario = zones(a=4, b=5)
    for age, (app, count) in enumerate([("z", 3), ("y", 2), ("x", 4)]):
        scenario.pending(count, together(app=app), owner=JOB, created_at=scenario.now - 10 - age)

    assert (grown(scenario.step()), grown(scenario.step(10))) == ({"a": 4, "b": 5}, {})
    assert pod_codes(scenario.step(10)) == {"node-on-its-way"}


def test_a_gang_gets_no_part_of_a_group_that_other_pods_fill_first():
    scenario = zones(a=4, b=4)
    scenario.pending(2, shape(3, priority=10, node_selector={keys.ZONE: "a"}))
    scenario.pending(4, together(), owner=JOB)

    assert (grown(scenario.step()), grown(scenario.step(10))) == ({"a": 2, "b": 4}, {})


def test_a_gang_that_loses_its_nodes_stays_whole_under_a_limit_on_cost():
    scenario = zones("--max-usd-per-hour=1 --repair-nodes", a=1, b=9)
    scenario.group("old", machine(8, price=9), zones="c", maximum=1)
    scenario.node("n0", "old")
    scenario.running("n0", together(), 2)
    set_condition(scenario, "n0", DEADLOCK)

    assert grown(scenario.step()) == {"b": 2}


def test_a_gang_may_take_several_passes_to_scale_up():
    scenario = zones("--max-nodes-per-scaleup=3", a=3, b=6)
    scenario.pending(4, together(), owner=JOB)

    assert [grown(scenario.step(10)) for _ in range(3)] == [{"b": 3}, {"b": 1}, {}]


def test_a_services_replicas_are_of_use_without_the_rest():
    scenario = zones(a=2, b=3)
    scenario.pending(4, together(), owner=Owner("ReplicaSet", "web", "web"))

    assert (grown(scenario.step()), grown(scenario.step(10))) == ({"b": 3}, {})


def details(scenario):
    return scenario.requests["default/a"].details


@pytest.mark.parametrize("class_name", [CHECK, ATOMIC])
def test_free_capacity_counts_only_within_one_domain(class_name):
    scenario = zones(a=1, b=2)
    for name, group in (("n0", "a"), ("n1", "b"), ("n2", "b")):
        scenario.node(name, group)
    scenario.ask("large", class_name, 3, parameters=BY_ZONE, age=1)
    scenario.ask("a", class_name, 2, parameters=BY_ZONE)

    plan = scenario.step()

    assert (scenario.told("large"), scenario.told("a")) == (NO_CAPACITY, FOUND)
    assert details(scenario) == {keys.ZONE: "b"}
    assert f"in {keys.ZONE}=b" in why(scenario.step(10))
    assert [each.reasons[0].code for each in plan.nodes[1:]] == ["booked", "booked"]


def test_one_group_may_span_zones_and_its_labels_are_told():
    scenario = zones(a=2)
    scenario.group("wide", machine(price=3, labels={"pool": "wide"}), zones="ab")
    scenario.node("n0", "a")
    scenario.node("n1", "wide")
    scenario.ask("a", ATOMIC, 3, parameters=ONE_GROUP)

    assert (grown(scenario.step()), grown(scenario.step(10))) == ({"wide": 2}, {})
    scenario.node("n2", "wide", age=0, zone="b")
    scenario.node("n3", "wide", age=0)
    scenario.step(10)

    assert scenario.told("a") == PROVISIONED
    assert details(scenario) == {"nodetide/node-group": "wide", "pool": "wide"}


@pytest.mark.parametrize("parameters", [BY_ZONE, ONE_GROUP])
def test_a_lost_node_and_a_late_consumer_get_nodes_in_the_same_place(parameters):
    scenario = zones(a=9, b=3)
    scenario.node("n0", "b")
    scenario.ask("a", ATOMIC, 1, parameters=parameters)
    scenario.step()

    scenario.running("n0", shape(3))
    assert grown(scenario.step(10)) == {"b": 1}

    scenario.node("n1", "b", age=0)
    scenario.running("n1", shape(3))
    scenario.step(600)
    scenario.pending(1, WHOLE, annotations={CONSUMES: "a"})
    scenario.pending(1, WHOLE)
    assert (grown(scenario.step(10)).keys(), grown(scenario.step(10))) == ({"a", "b"}, {})


def test_a_pods_own_selector_is_kept():
    scenario = zones(a=9, b=9)
    pods = replace(WHOLE, node_selector={keys.ZONE: "b"})
    scenario.ask("a", ATOMIC, (2, pods), 1, parameters=BY_ZONE)

    assert grown(scenario.step()) == {"b": 3}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("nodetide/same-group", "yes"),
        ("nodetide/topology-key", ""),
        ("nodetide/topology-key", "topology.kubernetes.io/zon"),
        ("nodetide/topology-key", keys.HOSTNAME),
        ("nodetide/topologyKey", keys.ZONE),
    ],
)
def test_a_bad_parameter_fails_the_request_by_name(name, value):
    scenario = zones(a=9)
    scenario.node("n0", "a")
    scenario.ask("a", ATOMIC, 2, parameters={name: value})

    plan = scenario.step()

    assert (grown(plan), scenario.told("a")) == ({}, {"Failed=True": "InvalidParameter"})
    assert f'{name}: "{value}"' in why(plan)


def test_a_late_consumer_gets_a_node_in_a_group_that_spans_zones():
    scenario = RequestScenario(zones="ab")
    scenario.node("n0")
    scenario.ask("a", ATOMIC, 1, parameters=BY_ZONE)
    scenario.step()
    scenario.running("n0", shape(3))
    scenario.now += 700
    scenario.pending(1, WHOLE, annotations={CONSUMES: "a"})

    # The cloud's next launch goes to the other zone.
    assert (grown(scenario.step()), grown(scenario.step(10))) == ({"main": 2}, {})


@pytest.mark.parametrize("after", [10, 700])
@pytest.mark.parametrize("parameters", [{}, BY_ZONE, ONE_GROUP])
def test_consumers_follow_a_first_member_that_was_scheduled_elsewhere(parameters, after):
    scenario = zones(a=9, b=9)
    for name, group in (("n0", "a"), ("n1", "b"), ("n2", "b")):
        scenario.node(name, group)
    scenario.ask("a", ATOMIC, (2, together()), parameters=parameters)
    scenario.step()
    scenario.running("n0", together(), owner=JOB, annotations={CONSUMES: "a"})
    scenario.pending(1, together(), owner=JOB, annotations={CONSUMES: "a"})

    plan = scenario.step(after)

    assert (grown(plan), grown(scenario.step(10))) == ({"a": 1}, {})
    assert f"{keys.ZONE}=b" not in why(plan)


@pytest.mark.parametrize(("waiting", "added"), [(1, {"main": 2}), (4, {})])
def test_a_few_members_join_the_others_through_a_group_that_spans_zones(waiting, added):
    scenario = RequestScenario(zones="ab")
    scenario.node("n0")
    scenario.running("n0", together(), owner=JOB)
    scenario.pending(waiting, together(), owner=JOB)

    assert (grown(scenario.step()), grown(scenario.step(10))) == (added, {})


def jobs(scenario, *sizes, pods=None):
    """The oldest first."""
    for size in sizes:
        name = f"job-{len(scenario.controllers)}"
        scenario.controllers[name] = size
        created_at = scenario.now - 100 + len(scenario.controllers)
        scenario.pending(
            size, pods or together(), owner=Owner("Job", name, name), created_at=created_at
        )


IN_A_JOB_SET = replace(together(), labels={"app": "job", "jobset.sigs.k8s.io/jobset-name": "set"})


@pytest.mark.parametrize(("pods", "added"), [(together(), {"b": 3}), (IN_A_JOB_SET, {})])
def test_jobs_of_one_pod_do_not_wait_for_each_other_outside_a_job_set(pods, added):
    scenario = zones(a=2, b=3)
    jobs(scenario, 1, 1, 1, 1, pods=pods)

    assert (grown(scenario.step()), grown(scenario.step(10))) == (added, {})


@pytest.mark.parametrize(
    ("pods", "maximum", "added"),
    [(together(), 9, {"b": 9}), (together(), 7, {"b": 6}), (IN_A_JOB_SET, 7, {})],
)
def test_jobs_with_one_selector_are_served_whole_as_far_as_they_fit(pods, maximum, added):
    scenario = zones(a=3, b=maximum)
    jobs(scenario, 3, 3, 3, pods=pods)

    assert (grown(scenario.step()), grown(scenario.step(10))) == (added, {})


def test_a_job_that_no_node_can_hold_keeps_no_other_pending():
    scenario = zones(a=9)
    jobs(scenario, 2, pods=together(cpu=99))
    jobs(scenario, 3)

    assert (grown(scenario.step()), grown(plan := scenario.step(10))) == ({"a": 3}, {})
    assert any("needs 99 cpu" in each.reason.message for each in plan.pods)


@pytest.mark.parametrize(("more", "after", "added"), [(2, 1, {"b": 4}), (0, 10, {"a": 2})])
def test_a_job_that_is_still_creating_its_pods_gets_nodes_once(more, after, added):
    scenario = zones(a=2, b=9)
    scenario.controllers[JOB.uid] = 4
    scenario.pending(2, together(), owner=JOB)
    assert grown(scenario.step()) == {}

    scenario.pending(more, together(), owner=JOB)

    assert grown(scenario.step(after)) == added


@pytest.mark.parametrize(("maximum", "added"), [(4, {"a": 1, "b": 4}), (3, {})])
def test_each_of_a_requests_gangs_gets_a_domain_that_holds_it(maximum, added):
    scenario = zones(a=2, b=maximum)
    scenario.group("wide", machine(price=0.5), zones="cd")
    scenario.ask(
        "a",
        ATOMIC,
        (1, replace(together(app="x"), node_selector={keys.ZONE: "a"})),
        (4, together(app="y")),
    )

    plan = scenario.step()

    assert (grown(plan), grown(scenario.step(10))) == (added, {})
    assert added or f"4 pods must share one {keys.ZONE}" in why(plan)


def test_a_job_that_keeps_replacing_pods_gets_nodes_in_the_end():
    scenario = zones(a=9)
    scenario.controllers[JOB.uid] = 4
    scenario.pending(2, together(), owner=JOB)
    scenario.step()
    scenario.now += 300
    scenario.pending(1, together(), owner=JOB)

    assert grown(scenario.step()) == {"a": 3}


def test_a_job_s_failed_pods_do_not_count_as_created():
    scenario = zones(a=2, b=9)
    scenario.controllers[JOB.uid] = 4
    scenario.running("gone", together(), 4, owner=JOB, phase="Failed")
    scenario.pending(2, together(), owner=JOB)

    assert grown(scenario.step()) == {}
