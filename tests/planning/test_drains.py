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
from tests.planning.scenarios import idle

AGENT = Owner("DaemonSet", "agent", "agent")
FOREIGN = Taint("theirs", effect="PreferNoSchedule")


def marks(scenario):
    node = scenario.nodes["n"]
    return [taint.key for taint in node.shape.taints], node.cordoned, list(node.annotations)


def test_a_drain_taints_evicts_waits_and_terminates_with_no_stored_state():
    scenario, (pod,) = idle()
    (daemon,) = scenario.running("n", owner=AGENT)

    def step(after):
        scenario.state = State()
        plan = scenario.step(after)
        return list(evicted(plan)), terminated(plan)

    assert step(0) == ([], [])
    assert marks(scenario) == ([keys.DELETION_TAINT], True, [keys.DRAIN])
    assert step(4) == ([], [])
    assert step(1) == ([pod], [])
    scenario.edit_pod(pod, deleted_at=scenario.now + 30)
    assert step(10) == ([], [])
    del scenario.pods[pod]
    assert step(4) == ([], [])
    assert step(11) == ([daemon], [])
    assert step(5) == ([], ["n"])


def test_the_hard_taint_replaces_the_soft_one_and_the_cordon_is_optional():
    scenario, _ = idle("--cordon-node-before-terminating=false")
    scenario.edit_node("n", taints=[Taint(keys.CANDIDATE_TAINT, "1", "PreferNoSchedule")])
    scenario.step()
    assert marks(scenario) == ([keys.DELETION_TAINT], False, [keys.DRAIN])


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
    scenario, _ = idle(flags, pods=0)
    scenario.running("n", owner=AGENT, annotations=annotations)
    scenario.step()
    plan = scenario.step(30)
    assert (bool(evicted(plan)), bool(terminated(plan))) == (is_evicted, not is_evicted)


def test_grace_is_the_pods_own_up_to_the_cap():
    scenario, (short, long) = idle(pods=2)
    scenario.running("spare", shape(0.1))
    scenario.edit_pod(long, grace_seconds=3600)
    scenario.step()
    assert evicted(scenario.step(5)) == {short: 30, long: 600}


def test_a_higher_tier_waits_until_the_lower_has_stopped():
    scenario, (low,) = idle("--drain-priority-config=0:10,100:20")
    (high,) = scenario.running("n", shape(priority=100))
    scenario.step()
    assert evicted(scenario.step(5)) == {low: 10}
    scenario.edit_pod(low, deleted_at=scenario.now + 10)
    assert evicted(scenario.step(5)) == {}
    del scenario.pods[low]
    assert evicted(scenario.step(5)) == {high: 20}


def test_a_slow_pod_gets_its_whole_grace_period():
    scenario, (pod,) = idle()
    scenario.step()
    scenario.step(5)
    scenario.edit_pod(pod, deleted_at=scenario.now + 600, grace_seconds=600)
    assert node_codes(scenario.run(600), "n") == ["draining"]
    assert terminated(scenario.step(631)) == ["n"]


def test_a_delay_annotation_holds_the_termination_for_a_while():
    scenario, _ = idle(pods=0)
    scenario.edit_node("n", annotations={keys.DELAY_DELETION_PREFIX + "backup": "true"})
    scenario.step()
    assert [terminated(scenario.step(after)) for after in (5, 119, 1)] == [[], [], ["n"]]


def test_a_termination_is_repeated_only_once_the_cloud_has_had_time_to_show_it():
    scenario, _ = idle(pods=0)
    scenario.step()
    plans = [scenario.step(after, cloud_obeys=False) for after in (30, 29, 1)]
    assert [terminated(plan) for plan in plans] == [["n"], [], ["n"]]


def test_no_termination_races_an_order_for_the_same_group():
    scenario, _ = idle(pods=0)
    scenario.edit_node("n", taints=[Taint("dedicated")])
    scenario.edit_node("spare", cordoned=True)
    scenario.node("full")
    scenario.running("full", shape(4))
    scenario.step()
    scenario.pending()
    plan = scenario.step(5)
    assert (grown(plan), terminated(plan)) == ({"main": 1}, [])
    assert [terminated(scenario.step(each)) for each in (5, 25)] == [[], ["n"]]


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
    scenario, _ = idle()
    scenario.edit_node("n", taints=[FOREIGN], cordoned=cordoned)
    scenario.run(5 * evicting)
    CHANGES[change](scenario)
    plan = scenario.step(5)
    assert (marked(plan, "cancel-drain"), len(plan.actions)) == (["n"], 1)
    assert marks(scenario) == ([FOREIGN.key], cordoned, [])


def test_an_empty_node_that_gains_a_pod_is_kept():
    scenario, _ = idle(pods=0)
    scenario.step()
    scenario.running("n")
    assert node_codes(scenario.step(5), "n") == ["drain-cancelled"]


def test_a_draining_node_is_kept_before_another_is_added():
    scenario, _ = idle(pods=0)
    scenario.step()
    scenario.pending(2, shape(4))
    plan = scenario.step(5)
    assert (marked(plan, "cancel-drain"), grown(plan)) == (["n"], {})


def test_refused_evictions_end_the_drain_and_the_node_is_backed_off():
    scenario, (pod,) = idle()
    scenario.run(5)
    scenario.budgets = [budget(0)]
    assert list(evicted(scenario.step(120))) == [pod]
    assert marked(scenario.step(1), "cancel-drain") == ["n"]
    scenario.budgets = []
    assert node_codes(scenario.step(299), "n") == ["drain-failed"]
    assert marked(scenario.step(1), "start-drain") == ["n"]


def test_a_replacement_that_lands_on_the_same_node_ends_the_drain():
    scenario, (pod,) = idle()
    scenario.run(5)
    del scenario.pods[pod]
    scenario.running("n", created_at=scenario.now + 1)
    assert marked(scenario.step(10), "cancel-drain") == ["n"]
    assert node_codes(scenario.step(10), "n") == ["drain-failed"]


def left_by_cluster_autoscaler():
    scenario, (pod,) = idle()
    scenario.edit_node(
        "n", taints=[Taint(keys.DELETION_TAINT, str(int(START - 90)))], cordoned=True
    )
    return scenario, pod


def test_cluster_autoscalers_drain_is_adopted_and_carried_on():
    scenario, pod = left_by_cluster_autoscaler()
    assert marked(scenario.step(), "advance-drain") == ["n"]
    assert list(evicted(scenario.step(5))) == [pod]


def test_an_adopted_drain_that_cannot_finish_is_undone():
    scenario, pod = left_by_cluster_autoscaler()
    scenario.edit_pod(pod, owner=None)
    scenario.step()
    assert marks(scenario) == ([], False, [])


def test_a_deletion_taint_on_an_unmanaged_node_is_left_alone():
    scenario, _ = left_by_cluster_autoscaler()
    scenario.groups.clear()
    assert scenario.plan().actions == ()


def test_a_custom_controllers_second_replica_stays_while_the_first_stops():
    scenario, pods = idle(pods=2)
    for pod in pods:
        operator = Owner("Cluster", "db", "db")
        scenario.edit_pod(pod, owner=operator, annotations={keys.SAFE_TO_EVICT: "true"})
    (first,) = evicted(scenario.run(5))
    scenario.edit_pod(first, deleted_at=scenario.now + 30, ready=False)
    assert evicted(scenario.step(10)) == {}


def test_a_delay_annotation_is_waited_for_once_where_daemons_are_evicted():
    scenario, _ = idle("--daemonset-eviction-for-empty-nodes", pods=0)
    (daemon,) = scenario.running("n", owner=AGENT)
    scenario.edit_node("n", annotations={keys.DELAY_DELETION_PREFIX + "backup": "true"})
    scenario.run(5)
    assert list(evicted(scenario.step(120))) == [daemon]
    assert terminated(scenario.step(1)) == ["n"]
