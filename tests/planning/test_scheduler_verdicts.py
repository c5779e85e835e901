"""Nominations and refusals: the scheduler has the last word."""

import pytest

from nodetide.model import keys
from nodetide.model.pods import Owner
from tests.planning.builders import Scenario, grown, machine, node_codes, pod_codes, shape, spread


def test_a_pod_that_seems_to_fit_but_stays_refused_gets_one_trial_and_the_schedulers_words():
    scenario = Scenario("--scale-down-enabled=false")
    scenario.group()
    scenario.node("spacious")
    scenario.pending(2, scheduler_message="0/1 nodes are available: 1 node(s) lack a licence.")

    assert (pod_codes(scenario.run(300)), scenario.groups["main"].size.target) == ({"fits"}, 1)
    scenario.run(120)
    assert scenario.groups["main"].size.target == 2

    scenario.node("trial", age=0)
    plan = scenario.run(1800)
    assert (pod_codes(plan), scenario.groups["main"].size.target) == ({"scheduler-refuses"}, 2)
    assert all("lack a licence" in each.reason.message for each in plan.pods)


@pytest.mark.parametrize(("priority", "added"), [(200, "small"), (100, "large"), (50, "large")])
def test_a_nomination_holds_capacity_only_against_pods_of_no_higher_priority(priority, added):
    scenario = Scenario()
    scenario.group("small", machine(2, price=1))
    scenario.group("large", machine(4, price=2))
    scenario.node("freed", "large")
    scenario.pending(1, shape(2, priority=100), nominated_node="freed")
    scenario.pending(1, shape(3, app="other", priority=priority))

    assert grown(scenario.plan()) == {added: 1}


def refused_on(scenario, app):
    owner = Owner("ReplicaSet", app, app)
    scenario.controllers[app] = 1
    return scenario.pending(1, shape(1, app=app, spread=spread(app)), owner=owner)[0]


def one_node():
    scenario = Scenario()
    scenario.group()
    scenario.node("n")
    return scenario


def test_each_refused_workload_is_timed_though_their_needs_are_alike():
    scenario = one_node()
    refused_on(scenario, "one")
    refused_on(scenario, "other")
    assert pod_codes(scenario.run(420)) == {"scheduler-refuses"}


def test_a_refusal_holds_back_no_scale_up_for_the_replicas_that_fit_nowhere():
    scenario, big = one_node(), shape(3)
    scenario.pending(1, big)
    scenario.run(420)
    scenario.node("trial", age=0)
    scenario.pending(10, big)
    assert grown(scenario.step(60)) == {"main": 9}


def test_a_pod_that_only_its_trial_node_took_is_not_moved_back():
    scenario = one_node()
    scenario.running("n", shape(2.5, app="other"))
    pod = refused_on(scenario, "picky")
    scenario.run(420)
    scenario.node("trial", age=0)
    scenario.edit_pod(pod, node_name="trial", scheduling="", phase="Running", ready=True)
    assert node_codes(scenario.run(1800), "trial") == ["no-place"]


def test_a_cluster_with_no_node_wakes_on_the_architecture_that_it_had():
    scenario = Scenario()
    scenario.group("arm", machine(labels={keys.ARCH: "arm64"}))
    scenario.group("x86", machine(price=0.5, labels={keys.ARCH: "amd64"}))
    scenario.node("n", "arm")
    scenario.run(900)
    assert not scenario.nodes
    scenario.pending()
    assert grown(scenario.step(60)) == {"arm": 1}


def test_many_refused_workloads_share_one_trial_at_a_time():
    scenario = one_node()
    for app in "abc":
        refused_on(scenario, app)
    scenario.run(600)
    assert scenario.groups["main"].size.target == 2
