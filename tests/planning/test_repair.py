import msgspec
import pytest
from msgspec.structs import replace

from nodetide.cluster.decode.objects import node as decode_node
from nodetide.cluster.wire import nodes as wire
from nodetide.model import keys
from nodetide.model.mode import Mode
from nodetide.model.pods import Owner
from nodetide.planning import decide
from tests.planning.builders import Scenario, evicted, marked, node_codes, terminated
from tests.planning.scenarios import DEAD, DEADLOCK, GPU, set_condition


def scenario_of(nodes=2, flags="--repair-nodes", **group):
    scenario = Scenario(flags)
    scenario.group(minimum=nodes, **group)
    for number in range(nodes):
        scenario.node(f"n{number}")
    return scenario


def edit_instance(scenario, **fields):
    first, *others = scenario.groups["main"].size.instances
    scenario.resize("main", instances=(replace(first, **fields), *others))


def reasons(plan, name="n0"):
    return " ".join(r.message for each in plan.nodes if each.node == name for r in each.reasons)


@pytest.mark.parametrize(
    ("kind", "status", "is_fatal"),
    [
        ("KernelReady", "False", True),
        ("KernelReady", "Unknown", False),
        ("KernelReady", "True", False),
        ("XfsShutdown", "True", True),
        ("XfsShutdown", "False", False),
        ("FrequentKubeletRestart", "True", False),
        ("MemoryPressure", "True", False),
    ],
)
def test_which_conditions_are_fatal(kind, status, is_fatal):
    node = {"metadata": {"name": "n"}, "status": {"conditions": [{"type": kind, "status": status}]}}
    assert bool(decode_node(msgspec.convert(node, wire.Node)).fatal) == is_fatal


@pytest.mark.parametrize(
    ("condition", "minutes"), [(DEAD, 30), (("Ready", "False"), 30), (DEADLOCK, 30), (GPU, 10)]
)
def test_a_fault_is_tolerated_from_its_own_transition(condition, minutes):
    scenario = scenario_of()
    set_condition(scenario, "n0", condition, minutes - 1)
    plan = scenario.step()
    assert (marked(plan, "doom"), plan.nodes[0].removal_at) == ([], scenario.now + 60)
    assert marked(scenario.step(60), "doom") == ["n0"]


@pytest.mark.parametrize(
    ("flags", "condition"), [("", DEAD), ("", GPU), ("--repair-nodes", ("DiskPressure", "True"))]
)
def test_nothing_is_repaired_unasked_or_for_pressure(flags, condition):
    scenario = scenario_of(flags=flags)
    set_condition(scenario, "n0", condition)
    assert marked(scenario.step(), "doom") == []


HOLDS = {
    "scale-down-disabled": lambda s: s.edit_node(
        "n0", annotations=s.nodes["n0"].annotations | {keys.SCALE_DOWN_DISABLED: "true"}
    ),
    "protected from scale-in": lambda s: edit_instance(s, protected=True),
    "replacing it already": lambda s: edit_instance(s, being_replaced="Unhealthy"),
    "EKS's own": lambda s: s.edit_group("main", repaired_by_cloud=True),
    "zonal shift": lambda s: s.edit_group("main", shifted_zones=("a",)),
    "over a fifth": lambda s: set_condition(s, "n1", DEADLOCK, minutes=1),
}


@pytest.mark.parametrize("condition", [DEAD, DEADLOCK])
@pytest.mark.parametrize("hold", HOLDS)
def test_what_holds_a_repair_back_also_undoes_it(hold, condition):
    scenario = scenario_of()
    set_condition(scenario, "n0", condition)
    assert marked(scenario.step(), "doom") == ["n0"]
    HOLDS[hold](scenario)
    plan = scenario.step(60)

    assert (marked(plan, "undoom"), marked(plan, "doom"), terminated(plan)) == (["n0"], [], [])
    assert hold in reasons(plan)


def test_a_pods_protection_holds_only_while_its_node_lives():
    scenario = scenario_of()
    scenario.running("n0", annotations={keys.SAFE_TO_EVICT: "false"})
    set_condition(scenario, "n0", DEADLOCK)
    assert "is not repaired: default/pod-001 has" in reasons(scenario.step())
    set_condition(scenario, "n0", DEAD)
    assert evicted(scenario.step()) == {}
    assert terminated(scenario.step(10)) == ["n0"]


def test_what_keeps_a_node_from_scale_down_keeps_a_live_one_from_repair():
    scenario = scenario_of()
    scenario.running("n0", owner=Owner("Cluster.postgresql.cnpg.io", "db"))
    set_condition(scenario, "n0", DEADLOCK)
    assert "is not repaired: default/pod-001" in reasons(scenario.step())
    assert evicted(scenario.step(60)) == {}


def test_a_pod_that_can_have_no_successor_first_does_not_keep_its_node_from_repair():
    scenario = scenario_of()
    scenario.running("n0", annotations={keys.SURGE: "true"})
    set_condition(scenario, "n0", DEADLOCK)
    assert "is not repaired" not in reasons(scenario.step())


def test_a_node_that_dies_in_its_drain_is_no_longer_waited_for():
    scenario = scenario_of()
    scenario.running("n0")
    set_condition(scenario, "n0", DEADLOCK)
    scenario.run(60)
    set_condition(scenario, "n0", DEAD)
    assert terminated(scenario.step(10)) == ["n0"]


@pytest.mark.parametrize("condition", [DEAD, DEADLOCK])
def test_a_node_that_recovers_is_kept(condition):
    scenario = scenario_of()
    set_condition(scenario, "n0", condition)
    scenario.step()
    scenario.edit_node("n0", ready=True, fault=None, fatal=())
    assert terminated(scenario.step(60)) == []
    assert (scenario.nodes["n0"].cordoned, scenario.nodes["n0"].shape.taints) == (False, ())


@pytest.mark.parametrize(("nodes", "repairs"), [(9, 0), (10, 2)])
def test_a_fifth_may_be_unhealthy_and_no_more(nodes, repairs):
    scenario = scenario_of(nodes)
    set_condition(scenario, "n0", DEAD)
    set_condition(scenario, "n1", DEAD)
    plan = scenario.step()
    assert len(marked(plan, "doom")) == repairs
    assert ("repair-stopped" in node_codes(plan, "n0")) == (not repairs)


@pytest.mark.parametrize(
    ("zone", "healthy", "scope"), [("a", 9, "zone a"), ("b", 0, "the cluster")]
)
def test_other_groups_nodes_count_in_the_zone_and_the_cluster(zone, healthy, scope):
    scenario = scenario_of()
    scenario.node("theirs", None, zone=zone)
    for number in range(healthy):
        scenario.node(f"far{number}", None, zone="c")
    set_condition(scenario, "n0", DEAD)
    set_condition(scenario, "theirs", DEAD)
    plan = scenario.step()
    assert marked(plan, "doom") == []
    assert f"2 of the 3 nodes of {scope}" in reasons(plan)


@pytest.mark.parametrize(
    ("budget", "repairs"),
    [("nodes=0,reason=repair", 0), ("nodes=1,reason=repair", 1), ("nodes=0,reason=drift", 2)],
)
def test_a_disruption_budget_holds(budget, repairs):
    scenario = scenario_of(10, f"--repair-nodes --disruption-budget={budget}")
    set_condition(scenario, "n0", DEAD)
    set_condition(scenario, "n1", DEAD)
    assert len(marked(scenario.step(), "doom")) == repairs


@pytest.mark.parametrize("mode", [Mode("paused", "by hand"), Mode("active", degraded="no state")])
def test_none_starts_in_a_pause_or_a_degraded_pass(mode):
    scenario = scenario_of()
    set_condition(scenario, "n0", DEAD)
    plan = decide(scenario.world(), scenario.state, scenario.settings, scenario.now, mode)
    assert marked(plan, "doom") == []
    assert "is not repaired" in reasons(plan)
