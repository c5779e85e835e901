"""A scenario starts at 08:00 UTC on Friday 15 January 2027."""

from nodetide.model.state import State
from tests.planning.builders import Scenario, grown, marked, node_codes

FAST_SCALE_DOWN = "--scale-down-unneeded-time=0s --scale-down-delay-after-add=0s"


def window(effect, start="0_9", end="0_10"):
    return f" --schedule=start={start}_*_*_*,end={end}_*_*_*,zone=UTC,{effect}"


def scenario_with(flags, nodes=0, **group):
    scenario = Scenario(FAST_SCALE_DOWN + flags)
    scenario.group(**group)
    for number in range(nodes):
        scenario.node(f"n{number}")
    return scenario


def test_any_pass_within_a_window_grows_the_group_and_only_once():
    scenario = scenario_with(window("min=main:3"))
    early = scenario.step(3599)
    assert (grown(early), early.next_pass_at) == ({}, scenario.now + 1)

    plan = scenario.step(1800)

    assert grown(plan) == {"main": 3}
    assert "--schedule asks for 3 until Fri 2027-01-15 10:00 UTC" in plan.actions[0].reason
    assert plan.groups[0].minimum == 3
    scenario.state = State()
    assert grown(scenario.step(10)) == {}


def test_nodes_for_pending_pods_count_toward_the_minimum():
    scenario = scenario_with(window("min=main:2", start="0_7"))
    scenario.pending(1)

    assert grown(scenario.step()) == {"main": 2}


def test_the_highest_open_minimum_keeps_its_nodes_until_its_window_closes():
    scenario = scenario_with(
        window("min=main:2", "0_7", "1_8") + window("min=main:1", "0_7"), nodes=3
    )

    plan = scenario.plan()
    assert marked(plan, "start-drain") == ["n0"]
    assert node_codes(plan, "n2") == ["calendar"]

    assert marked(scenario.step(60), "start-drain") == ["n0", "n1"]


def test_a_window_that_opens_cancels_the_drains_that_it_forbids():
    for effect, kept in (("min=main:1", ["n1"]), ("scale-down=off", ["n0", "n1"])):
        scenario = scenario_with(window(effect, start="1_8"), nodes=2)
        assert marked(scenario.step(59), "start-drain") == ["n0", "n1"]

        plan = scenario.step(1)

        assert (marked(plan, "cancel-drain"), grown(plan)) == (kept, {})
        assert node_codes(scenario.step(1), "n1") == ["calendar"]


def test_a_dead_node_is_replaced_at_a_scheduled_minimum():
    scenario = scenario_with(window("min=main:2", start="0_7"), nodes=2)
    scenario.edit_node("n0", ready=False)

    scenario.run(1500)

    assert (list(scenario.nodes), scenario.groups["main"].size.target) == (["n1"], 2)


def test_a_minimum_that_cannot_be_met_is_warned_of():
    scenario = scenario_with(window("min=main:5", start="0_7") + window("min=mian:1"), maximum=2)

    plan = scenario.step()

    assert grown(plan) == {"main": 2}
    assert plan.warnings == (
        "--schedule names mian, which is not a managed group",
        "group main stays below the 5 that --schedule asks for: at its maximum of 2",
    )
