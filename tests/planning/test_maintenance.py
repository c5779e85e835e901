"""Scheduled maintenance beside restarts, cancellations and other drains."""

from nodetide.model import keys
from nodetide.model.mode import ACTIVE
from nodetide.model.notices import Notice
from nodetide.model.pods import Owner
from nodetide.planning.inventory.maintenance import MaintenanceRecord, Window
from nodetide.planning.respond import respond
from tests.planning.builders import DAY, OWNER, Scene, budget, evicted, marked, shape

OTHER = Owner("ReplicaSet", "other", "other")


def schedule(scene, name, seconds, detail="RETIRE", *, called_off=False):
    window = Window(scene.now, scene.now + seconds, detail, called_off)
    scene._change(name, MaintenanceRecord(f"i-{name}", {"event": window}).change())


def pair(flags=""):
    scene = Scene(flags)
    scene.group()
    scene.node("n")
    scene.node("spare", None)
    return scene


def test_host_data_keeps_its_node_through_a_restart_of_its_pod():
    scene = pair("--scale-down-enabled=false")
    (pod,) = scene.running("n", local_volumes=("data",), host_paths=("data",))
    schedule(scene, "n", 14 * DAY, "REBOOT")
    scene.step()

    scene.edit_pod(pod, deleted_at=scene.now + 30)
    assert marked(scene.step(10), "doom") == []
    del scene.pods[pod]
    assert marked(scene.step(600), "doom") == []
    assert marked(scene.step(600), "doom") == ["n"]


def test_a_protected_node_without_work_stays_until_the_last_call():
    scene = pair()
    scene.edit_node("n", annotations={keys.SCALE_DOWN_DISABLED: "true"})
    schedule(scene, "n", 3000)

    scene.run(2040)
    assert "n" in scene.nodes
    scene.run(180)
    assert "n" not in scene.nodes


def test_a_drain_that_a_budget_blocks_is_undone_once_its_maintenance_is_called_off():
    scene = pair()
    scene.running("n")
    scene.budgets = [budget(0)]
    schedule(scene, "n", 7 * DAY)
    assert evicted(scene.run(60))

    schedule(scene, "n", 7 * DAY, called_off=True)

    assert marked(scene.step(1800), "undoom") == ["n"]


def test_a_voluntary_drain_does_not_count_on_a_replica_whose_maintenance_is_imminent():
    scene = pair("--scale-down-unneeded-time=0s")
    scene.node("due")
    scene.running("n")
    (ending,) = scene.running("due")
    scene.controllers = {OWNER.uid: 2, OTHER.uid: 1}
    scene.running("due", shape(2, app="other"), owner=OTHER)
    assert marked(scene.step(), "start-drain") == ["n"]

    schedule(scene, "due", 800)

    assert [name for name in evicted(scene.step(10)) if scene.pods[name].owner == OWNER] == [ending]


def test_a_node_that_stops_and_starts_is_uncordoned_though_its_maintenance_is_far_off():
    scene = pair()
    scene.edit_group("main", keeps_stopped=True)
    scene.running("n")
    scene.budgets = [budget(0)]
    schedule(scene, "n", 7 * DAY)
    scene.run(60)
    stop = Notice("stopping", scene.now, "i-n")
    for action in respond(
        scene.world(), scene.state, [stop], scene.settings, scene.now, ACTIVE
    ).actions():
        scene._change("n", action.change)

    scene.edit_node("n", ready_since=scene.now + 100)

    assert marked(scene.step(120), "undoom") == ["n"]


def test_a_node_that_is_protected_during_its_drain_is_not_terminated_early():
    scene = pair()
    (pod,) = scene.running("n")
    schedule(scene, "n", 7 * DAY)
    assert evicted(scene.step())

    scene.edit_node(
        "n", annotations=scene.nodes["n"].annotations | {keys.SCALE_DOWN_DISABLED: "true"}
    )
    del scene.pods[pod]
    scene.run(600)

    assert "n" in scene.nodes


def test_the_forced_drain_carries_the_note_in_case_the_notes_own_patch_fails():
    scene = pair()
    scene.running("n")
    notice = Notice("maintenance", instance="i-n", at=scene.now, deadline=scene.now + 60)

    plan = respond(scene.world(), scene.state, [notice], scene.settings, scene.now, ACTIVE)

    (mark,) = (each for each in plan.actions() if getattr(each, "purpose", "") == "doom")
    assert keys.MAINTENANCE in mark.change.annotations
