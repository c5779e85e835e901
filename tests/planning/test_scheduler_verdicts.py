"""Nominations and refusals: the scheduler has the last word."""

import pytest

from nodetide.model import keys
from nodetide.model.pods import Owner
from tests.planning.builders import Scene, grown, machine, node_codes, pod_codes, shape, spread


def test_a_pod_that_seems_to_fit_but_stays_refused_gets_one_trial_and_the_schedulers_words():
    scene = Scene("--scale-down-enabled=false")
    scene.group()
    scene.node("spacious")
    scene.waiting(2, scheduler_message="0/1 nodes are available: 1 node(s) lack a licence.")

    assert (pod_codes(scene.run(300)), scene.groups["main"].size.target) == ({"fits"}, 1)
    scene.run(120)
    assert scene.groups["main"].size.target == 2

    scene.node("trial", age=0)
    plan = scene.run(1800)
    assert (pod_codes(plan), scene.groups["main"].size.target) == ({"scheduler-refuses"}, 2)
    assert all("lack a licence" in each.reason.message for each in plan.pods)


@pytest.mark.parametrize(("priority", "added"), [(200, "small"), (100, "large"), (50, "large")])
def test_a_nomination_holds_capacity_only_against_pods_of_no_higher_priority(priority, added):
    scene = Scene()
    scene.group("small", machine(2, price=1))
    scene.group("large", machine(4, price=2))
    scene.node("freed", "large")
    scene.waiting(1, shape(2, priority=100), nominated_node="freed")
    scene.waiting(1, shape(3, app="other", priority=priority))

    assert grown(scene.plan()) == {added: 1}


def refused_on(scene, app):
    owner = Owner("ReplicaSet", app, app)
    scene.controllers[app] = 1
    return scene.waiting(1, shape(1, app=app, spread=spread(app)), owner=owner)[0]


def one_node():
    scene = Scene()
    scene.group()
    scene.node("n")
    return scene


def test_each_refused_workload_is_timed_though_their_needs_are_alike():
    scene = one_node()
    refused_on(scene, "one")
    refused_on(scene, "other")
    assert pod_codes(scene.run(420)) == {"scheduler-refuses"}


def test_a_refusal_holds_back_no_scale_up_for_the_replicas_that_fit_nowhere():
    scene, big = one_node(), shape(3)
    scene.waiting(1, big)
    scene.run(420)
    scene.node("trial", age=0)
    scene.waiting(10, big)
    assert grown(scene.step(60)) == {"main": 9}


def test_a_pod_that_only_its_trial_node_took_is_not_moved_back():
    scene = one_node()
    scene.running("n", shape(2.5, app="other"))
    pod = refused_on(scene, "picky")
    scene.run(420)
    scene.node("trial", age=0)
    scene.edit_pod(pod, node_name="trial", scheduling="", phase="Running", ready=True)
    assert node_codes(scene.run(1800), "trial") == ["no-place"]


def test_a_cluster_with_no_node_wakes_on_the_architecture_that_it_had():
    scene = Scene()
    scene.group("arm", machine(labels={keys.ARCH: "arm64"}))
    scene.group("x86", machine(price=0.5, labels={keys.ARCH: "amd64"}))
    scene.node("n", "arm")
    scene.run(900)
    assert not scene.nodes
    scene.waiting()
    assert grown(scene.step(60)) == {"arm": 1}


def test_many_refused_workloads_share_one_trial_at_a_time():
    scene = one_node()
    for app in "abc":
        refused_on(scene, app)
    scene.run(600)
    assert scene.groups["main"].size.target == 2
