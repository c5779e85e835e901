"""Nominations and refusals: the scheduler has the last word."""

import pytest

from tests.planning.builders import Scene, grown, machine, pod_codes, shape


def test_a_pod_that_seems_to_fit_but_stays_refused_gets_one_trial_and_the_schedulers_words():
    scene = Scene("--scale-down-enabled=false")
    scene.group()
    scene.node("roomy")
    scene.waiting(2, scheduler_message="0/1 nodes are available: 1 node(s) lack a licence.")

    assert (pod_codes(scene.run(300)), scene.groups["main"].size.target) == ({"fits"}, 1)
    scene.run(120)
    assert scene.groups["main"].size.target == 2

    scene.node("trial", age=0)
    plan = scene.run(1800)
    assert (pod_codes(plan), scene.groups["main"].size.target) == ({"scheduler-refuses"}, 2)
    assert all("lack a licence" in each.reason.message for each in plan.pods)


@pytest.mark.parametrize(("priority", "bought"), [(200, "small"), (100, "large"), (50, "large")])
def test_a_nomination_holds_room_only_against_pods_of_no_higher_priority(priority, bought):
    scene = Scene()
    scene.group("small", machine(2, price=1))
    scene.group("large", machine(4, price=2))
    scene.node("freed", "large")
    scene.waiting(1, shape(2, priority=100), nominated_node="freed")
    scene.waiting(1, shape(3, app="other", priority=priority))

    assert grown(scene.plan()) == {bought: 1}
