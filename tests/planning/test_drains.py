import pytest

from nodetide.model import keys
from nodetide.model.pods import Owner
from nodetide.model.selectors import Taint
from nodetide.model.state import State
from tests.planning.builders import (
    START,
    budget,
    evicted,
    grown,
    marked,
    node_codes,
    shape,
    terminated,
)
from tests.planning.scenes import idle

AGENT = Owner("DaemonSet", "agent", "agent")
FOREIGN = Taint("theirs", effect="PreferNoSchedule")


def marks(scene):
    node = scene.nodes["n"]
    return [taint.key for taint in node.shape.taints], node.cordoned, list(node.annotations)


def test_a_drain_taints_evicts_waits_and_terminates_with_no_stored_state():
    scene, (pod,) = idle()
    (daemon,) = scene.running("n", owner=AGENT)

    def step(after):
        scene.state = State()
        plan = scene.step(after)
        return list(evicted(plan)), terminated(plan)

    assert step(0) == ([], [])
    assert marks(scene) == ([keys.DELETION_TAINT], True, [keys.DRAIN])
    assert step(4) == ([], [])
    assert step(1) == ([pod], [])
    scene.edit_pod(pod, deleted_at=scene.now + 30)
    assert step(10) == ([], [])
    del scene.pods[pod]
    assert step(4) == ([], [])
    assert step(11) == ([daemon], [])
    assert step(5) == ([], ["n"])


def test_the_hard_taint_replaces_the_soft_one_and_the_cordon_is_optional():
    scene, _ = idle("--cordon-node-before-terminating=false")
    scene.edit_node("n", taints=[Taint(keys.CANDIDATE_TAINT, "1", "PreferNoSchedule")])
    scene.step()
    assert marks(scene) == ([keys.DELETION_TAINT], False, [keys.DRAIN])


@pytest.mark.parametrize(
    ("flags", "annotations", "is_evicted"),
    [
        ("", {}, False),
        ("", {keys.EVICT_DAEMON: "true"}, True),
        ("--daemonset-eviction-for-empty-nodes", {}, True),
        ("--daemonset-eviction-for-empty-nodes", {keys.EVICT_DAEMON: "false"}, False),
    ],
)
def test_an_empty_nodes_daemons_are_evicted_only_on_request(flags, annotations, is_evicted):
    scene, _ = idle(flags, pods=0)
    scene.running("n", owner=AGENT, annotations=annotations)
    scene.step()
    plan = scene.step(30)
    assert (bool(evicted(plan)), bool(terminated(plan))) == (is_evicted, not is_evicted)


def test_grace_is_the_pods_own_up_to_the_cap():
    scene, (short, long) = idle(pods=2)
    scene.running("spare", shape(0.1))
    scene.edit_pod(long, grace_seconds=3600)
    scene.step()
    assert evicted(scene.step(5)) == {short: 30, long: 600}


def test_a_higher_tier_waits_until_the_lower_has_stopped():
    scene, (low,) = idle("--drain-priority-config=0:10,100:20")
    (high,) = scene.running("n", shape(priority=100))
    scene.step()
    assert evicted(scene.step(5)) == {low: 10}
    scene.edit_pod(low, deleted_at=scene.now + 10)
    assert evicted(scene.step(5)) == {}
    del scene.pods[low]
    assert evicted(scene.step(5)) == {high: 20}


def test_a_slow_pod_gets_its_whole_grace_period():
    scene, (pod,) = idle()
    scene.step()
    scene.step(5)
    scene.edit_pod(pod, deleted_at=scene.now + 600, grace_seconds=600)
    assert node_codes(scene.run(600), "n") == ["draining"]
    assert terminated(scene.step(631)) == ["n"]


def test_a_delay_annotation_holds_the_termination_for_a_while():
    scene, _ = idle(pods=0)
    scene.edit_node("n", annotations={keys.DELAY_DELETION_PREFIX + "backup": "true"})
    scene.step()
    assert [terminated(scene.step(after)) for after in (5, 119, 1)] == [[], [], ["n"]]


def test_a_termination_is_repeated_only_once_the_cloud_has_had_time_to_show_it():
    scene, _ = idle(pods=0)
    scene.step()
    plans = [scene.step(after, cloud_obeys=False) for after in (30, 29, 1)]
    assert [terminated(plan) for plan in plans] == [["n"], [], ["n"]]


def test_no_termination_races_an_order_for_the_same_group():
    scene, _ = idle(pods=0)
    scene.edit_node("n", taints=[Taint("dedicated")])
    scene.edit_node("spare", cordoned=True)
    scene.node("full")
    scene.running("full", shape(4))
    scene.step()
    scene.waiting()
    plan = scene.step(5)
    assert (grown(plan), terminated(plan)) == ({"main": 1}, [])
    assert [terminated(scene.step(each)) for each in (5, 25)] == [[], ["n"]]


CHANGES = {
    "a pinned pod": lambda s: s.running("n", annotations={keys.SAFE_TO_EVICT: "false"}),
    "a bare pod": lambda s: s.running("n", owner=None),
    "a job to finish": lambda s: s.running("n", annotations={keys.SAFE_TO_EVICT: "on-completion"}),
    "no capacity elsewhere": lambda s: s.running("spare", shape(4)),
    "a higher minimum": lambda s: s.resize("main", minimum=1),
    "a held group": lambda s: s.edit_group("main", shrink_hold="a refresh runs"),
    "an unmanaged group": lambda s: s.groups.clear(),
    "a lifted taint": lambda s: s.edit_node("n", taints=[FOREIGN]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("evicting", [False, True])
@pytest.mark.parametrize("cordoned", [False, True])
def test_a_drain_is_undone_leaving_what_others_set(change, evicting, cordoned):
    scene, _ = idle()
    scene.edit_node("n", taints=[FOREIGN], cordoned=cordoned)
    scene.run(5 * evicting)
    CHANGES[change](scene)
    plan = scene.step(5)
    assert (marked(plan, "cancel-drain"), len(plan.actions)) == (["n"], 1)
    assert marks(scene) == ([FOREIGN.key], cordoned, [])


def test_an_empty_node_that_gains_a_pod_is_kept():
    scene, _ = idle(pods=0)
    scene.step()
    scene.running("n")
    assert node_codes(scene.step(5), "n") == ["drain-cancelled"]


def test_a_draining_node_is_kept_before_another_is_added():
    scene, _ = idle(pods=0)
    scene.step()
    scene.waiting(2, shape(4))
    plan = scene.step(5)
    assert (marked(plan, "cancel-drain"), grown(plan)) == (["n"], {})


def test_refused_evictions_end_the_drain_and_the_node_is_backed_off():
    scene, (pod,) = idle()
    scene.run(5)
    scene.budgets = [budget(0)]
    assert list(evicted(scene.step(120))) == [pod]
    assert marked(scene.step(1), "cancel-drain") == ["n"]
    scene.budgets = []
    assert node_codes(scene.step(299), "n") == ["drain-failed"]
    assert marked(scene.step(1), "start-drain") == ["n"]


def test_a_replacement_that_lands_on_the_same_node_ends_the_drain():
    scene, (pod,) = idle()
    scene.run(5)
    del scene.pods[pod]
    scene.running("n", created_at=scene.now + 1)
    assert marked(scene.step(10), "cancel-drain") == ["n"]
    assert node_codes(scene.step(10), "n") == ["drain-failed"]


def left_by_cluster_autoscaler():
    scene, (pod,) = idle()
    scene.edit_node("n", taints=[Taint(keys.DELETION_TAINT, str(int(START - 90)))], cordoned=True)
    return scene, pod


def test_cluster_autoscalers_drain_is_adopted_and_carried_on():
    scene, pod = left_by_cluster_autoscaler()
    assert marked(scene.step(), "advance-drain") == ["n"]
    assert list(evicted(scene.step(5))) == [pod]


def test_an_adopted_drain_that_cannot_finish_is_undone():
    scene, pod = left_by_cluster_autoscaler()
    scene.edit_pod(pod, owner=None)
    scene.step()
    assert marks(scene) == ([], False, [])


def test_a_deletion_taint_on_an_unmanaged_node_is_left_alone():
    scene, _ = left_by_cluster_autoscaler()
    scene.groups.clear()
    assert scene.plan().actions == ()


def test_a_custom_controllers_second_replica_stays_while_the_first_stops():
    scene, pods = idle(pods=2)
    for pod in pods:
        operator = Owner("Cluster", "db", "db")
        scene.edit_pod(pod, owner=operator, annotations={keys.SAFE_TO_EVICT: "true"})
    (first,) = evicted(scene.run(5))
    scene.edit_pod(first, deleted_at=scene.now + 30, ready=False)
    assert evicted(scene.step(10)) == {}


def test_a_delay_annotation_is_waited_for_once_where_daemons_are_evicted():
    scene, _ = idle("--daemonset-eviction-for-empty-nodes", pods=0)
    (daemon,) = scene.running("n", owner=AGENT)
    scene.edit_node("n", annotations={keys.DELAY_DELETION_PREFIX + "backup": "true"})
    scene.run(5)
    assert list(evicted(scene.step(120))) == [daemon]
    assert terminated(scene.step(1)) == ["n"]
