"""Scheduled maintenance beside restarts, cancellations and other drains."""

from nodetide.model import keys
from nodetide.model.mode import ACTIVE
from nodetide.model.notices import Notice
from nodetide.model.pods import Owner
from nodetide.planning.inventory.maintenance import MaintenanceRecord, Window
from nodetide.planning.respond import respond
from tests.planning.builders import DAY, OWNER, Scenario, budget, evicted, marked, shape

OTHER = Owner("ReplicaSet", "other", "other")


def schedule(scenario, name, seconds, detail="RETIRE", *, called_off=False):
    window = Window(scenario.now, scenario.now + seconds, detail, called_off)
    scenario._change(name, MaintenanceRecord(f"i-{name}", {"event": window}).change())


def pair(flags=""):
    scenario = Scenario(flags)
    scenario.group()
    scenario.node("n")
    scenario.node("spare", None)
    return scenario


def test_host_data_blocks_removal_through_a_restart_of_its_pod():
    scenario = pair("--scale-down-enabled=false")
    (pod,) = scenario.running("n", local_volumes=("data",), host_paths=("data",))
    schedule(scenario, "n", 14 * DAY, "REBOOT")
    scenario.step()

    scenario.edit_pod(pod, deleted_at=scenario.now + 30)
    assert marked(scenario.step(10), "doom") == []
    del scenario.pods[pod]
    assert marked(scenario.step(600), "doom") == []
    assert marked(scenario.step(600), "doom") == ["n"]


def test_a_protected_node_without_work_stays_until_the_last_call():
    scenario = pair()
    scenario.edit_node("n", annotations={keys.SCALE_DOWN_DISABLED: "true"})
    schedule(scenario, "n", 3000)

    scenario.run(2040)
    assert "n" in scenario.nodes
    scenario.run(180)
    assert "n" not in scenario.nodes


def test_a_drain_that_a_budget_blocks_is_undone_once_its_maintenance_is_called_off():
    scenario = pair()
    scenario.running("n")
    scenario.budgets = [budget(0)]
    schedule(scenario, "n", 7 * DAY)
    assert evicted(scenario.run(60))

    schedule(scenario, "n", 7 * DAY, called_off=True)

    assert marked(scenario.step(1800), "undoom") == ["n"]


def test_a_voluntary_drain_does_not_count_on_a_replica_whose_maintenance_is_imminent():
    scenario = pair("--scale-down-unneeded-time=0s")
    scenario.node("due")
    scenario.running("n")
    (ending,) = scenario.running("due")
    scenario.controllers = {OWNER.uid: 2, OTHER.uid: 1}
    scenario.running("due", shape(2, app="other"), owner=OTHER)
    assert marked(scenario.step(), "start-drain") == ["n"]

    schedule(scenario, "due", 800)

    assert [name for name in evicted(scenario.step(10)) if scenario.pods[name].owner == OWNER] == [
        ending
    ]


def test_a_node_that_stops_and_starts_is_uncordoned_though_its_maintenance_is_far_off():
    scenario = pair()
    scenario.edit_group("main", keeps_stopped=True)
    scenario.running("n")
    scenario.budgets = [budget(0)]
    schedule(scenario, "n", 7 * DAY)
    scenario.run(60)
    stop = Notice("stopping", scenario.now, "i-n")
    for action in respond(
        scenario.world(), scenario.state, [stop], scenario.settings, scenario.now, ACTIVE
    ).actions():
        scenario._change("n", action.change)

    scenario.edit_node("n", ready_since=scenario.now + 100)

    assert marked(scenario.step(120), "undoom") == ["n"]


def test_a_node_that_is_protected_during_its_drain_is_not_terminated_early():
    scenario = pair()
    (pod,) = scenario.running("n")
    schedule(scenario, "n", 7 * DAY)
    assert evicted(scenario.step())

    scenario.edit_node(
        "n", annotations=scenario.nodes["n"].annotations | {keys.SCALE_DOWN_DISABLED: "true"}
    )
    del scenario.pods[pod]
    scenario.run(600)

    assert "n" in scenario.nodes


def test_the_forced_drain_carries_the_note_in_case_the_notes_own_patch_fails():
    scenario = pair()
    scenario.running("n")
    notice = Notice("maintenance", instance="i-n", at=scenario.now, deadline=scenario.now + 60)

    plan = respond(
        scenario.world(), scenario.state, [notice], scenario.settings, scenario.now, ACTIVE
    )

    (mark,) = (each for each in plan.actions() if getattr(each, "purpose", "") == "doom")
    assert keys.MAINTENANCE in mark.change.annotations
