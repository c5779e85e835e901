"""A plan's reasons name what a person can act on."""

import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import NodeCondition
from nodetide.model.plan import Evict
from nodetide.model.selectors import NodeTerm, Requirement, Taint
from nodetide.model.storage import Claim, Storage, Volume
from nodetide.planning import decide
from nodetide.planning.inventory.drain_records import ForcedRecord
from nodetide.runtime.reporting.plan_logger import describe
from tests.planning.builders import GPU, START, Scenario, budget, evicted, grown, machine, shape

EBS_ZONE = "topology.ebs.csi.aws.com/zone"


def reclaimed(scenario, name):
    record = ForcedRecord("interruption", scenario.now, "main", f"i-{name}", scenario.now + 120)
    scenario.edit_node(name, annotations=dict(record.change().annotations))


def eviction_line(plan):
    (action,) = (each for each in plan.actions if isinstance(each, Evict))
    return describe(action)


def test_a_blocked_drain_names_the_pod_and_its_budget_and_still_tries():
    scenario = Scenario()
    scenario.group()
    scenario.node("a")
    scenario.running("a", shape(app="free"))
    (held,) = scenario.running("a")
    scenario.budgets = [budget(0)]
    reclaimed(scenario, "a")

    plan = scenario.plan()

    cause = f"the drain is blocked, as PodDisruptionBudget default/budget of default/{held} allows"
    assert cause in plan.nodes[0].reasons[0].message and cause in eviction_line(plan)
    assert held in evicted(plan)
    scenario.budgets = [budget(1)]
    assert "blocked" not in scenario.plan().nodes[0].reasons[0].message


def test_a_drain_names_the_pod_that_has_yet_to_stop():
    scenario = Scenario()
    scenario.group()
    scenario.node("a")
    first, _ = scenario.running("a", number=2, deleted_at=scenario.now)
    reclaimed(scenario, "a")

    (reason,) = scenario.plan().nodes[0].reasons

    assert reason.message.endswith(f"it waits for default/{first} and 1 other pod to stop")


@pytest.mark.parametrize(
    ("flags", "grace", "said"),
    [
        ("", 7200, "--max-graceful-termination-sec cuts the grace period of {} from 2h to 10m"),
        ("--drain-priority-config=0:60", 90, "--drain-priority-config cuts the grace period of {}"),
        ("", 600, None),
    ],
)
def test_a_grace_period_that_is_cut_is_in_the_plan_and_the_log(flags, grace, said):
    scenario = Scenario(flags)
    scenario.group()
    scenario.node("a")
    scenario.node("other", group=None)
    (pod,) = scenario.running("a", grace_seconds=grace)
    scenario.run(600)

    line = eviction_line(scenario.step(10))

    assert said.format(f"default/{pod}") in line if said else "grace" not in line


def test_a_grace_period_that_a_spot_notice_cuts_blames_no_flag():
    scenario = Scenario()
    scenario.group()
    scenario.node("a")
    scenario.running("a", grace_seconds=7200)
    reclaimed(scenario, "a")

    assert "the cloud's deadline cuts the grace period" in eviction_line(scenario.plan())


@pytest.mark.parametrize(
    ("flags", "minimum", "outlook"),
    [
        ("", 0, "; it is removed once nothing has blocked its removal for 20m"),
        ("--scale-down-unready-enabled=false", 0, ""),
        (
            "--force-delete-failed-nodes",
            1,
            "; its group is at its minimum, so it is replaced if this lasts 20m",
        ),
    ],
)
def test_a_dead_node_says_first_since_when_and_what_follows(flags, minimum, outlook):
    scenario = Scenario(flags)
    scenario.group(minimum=minimum)
    fault = NodeCondition("Ready", "Unknown", "NodeStatusUnknown", START - 600)
    scenario.node("a", ready=False, fault=fault)
    scenario.running("a", shape(3))

    first = scenario.plan().nodes[0].reasons[0]

    since = "it has been NotReady since 2027-01-15 07:50 UTC (Ready=Unknown, NodeStatusUnknown)"
    assert (first.code, first.message) == ("not-ready", since + outlook)


def reasons_with_volumes(scenario, key=keys.ZONE, *, bound=True):
    """Of two replicas, each with a volume of its own in zone b."""
    terms = (NodeTerm((Requirement(key, "In", ("b",)),)),)
    storage = Storage(
        {f"default/data-{n}": Claim(f"pv-{n}", bound=bound) for n in "01"},
        {f"pv-{n}": Volume(node_terms=terms) for n in "01"},
    )
    replica = shape(3)
    for n in "01":
        scenario.pending(1, replica, claims=(f"data-{n}",))
    world = scenario.world()
    world = replace(world, cluster=replace(world.cluster, storage=storage))
    plan = decide(world, scenario.state, scenario.settings, scenario.now)
    return [each.reason.message for each in plan.pods]


def test_a_claim_that_only_names_its_volume_is_not_called_bound():
    scenario = Scenario()
    scenario.group("spacious", zones="a")

    message = reasons_with_volumes(scenario, bound=False)[0]
    assert "is bound to" not in message and "not bound" in message


def test_a_pod_names_its_own_volume_its_zone_and_the_group_that_is_full_there():
    scenario = Scenario()
    scenario.group("spacious", zones="a")
    scenario.group("full", zones="b", maximum=0)

    assert reasons_with_volumes(scenario) == [
        f"its claim default/data-{n} is bound to volume pv-{n} in b, "
        "and no group there that fits it can grow (full: at its maximum of 0)"
        for n in "01"
    ]


@pytest.mark.parametrize("key", [keys.ZONE, EBS_ZONE])
def test_a_pod_says_that_no_group_is_in_its_volumes_zone(key):
    scenario = Scenario()
    scenario.group("gpu", machine(taints=(Taint(GPU),)))

    assert reasons_with_volumes(scenario, key)[0] == (
        "its claim default/data-0 is bound to volume pv-0 in b, and no group launches nodes there"
    )


def test_the_group_in_the_volumes_zone_is_the_nearest_miss():
    scenario = Scenario()
    scenario.group("elsewhere")
    scenario.group("small", machine(1, taints=(Taint("team"),)), zones="b")

    assert "there can run it (small: needs 3 cpu" in reasons_with_volumes(scenario)[0]


@pytest.mark.parametrize(
    ("match", "pod"),
    [
        (machine(1, labels={"t": "x"}, taints=(Taint("t"),)), shape(2, node_selector={"t": "x"})),
        (machine(extra={GPU: 1}, taints=(Taint(GPU),)), shape(extra={GPU: 1})),
        (machine(32), shape(64)),
    ],
)
def test_the_nearest_miss_comes_first(match, pod):
    scenario = Scenario()
    for name in "abcdefg":
        scenario.group(name)
    scenario.group("match", match)
    scenario.pending(1, pod)

    (verdict,) = scenario.plan().pods

    assert "can run it (match: " in verdict.reason.message
    assert next(iter(verdict.groups)) == "match"


@pytest.mark.parametrize(
    ("flags", "labels", "tag"),
    [
        ("", {}, "k8s.io/cluster-autoscaler/node-template/label/nvidia.com/gpu.present=VALUE"),
        ("--cloud-provider=oci", {}, "nodetide/labels=nvidia.com/gpu.present=VALUE"),
        ("", {"nvidia.com/gpu.present": "false"}, None),
    ],
)
def test_a_label_that_may_come_after_boot_names_the_tag_that_declares_it(flags, labels, tag):
    scenario = Scenario(flags)
    scenario.group("gpu", machine(labels=labels))
    scenario.pending(1, shape(node_selector={"nvidia.com/gpu.present": "true"}))

    message = scenario.plan().pods[0].reason.message

    assert message.endswith(f"with the tag {tag}") if tag else "tag" not in message


ALL_DAY = "--schedule=start=0_1_*_*_*,end=0_23_*_*_*,zone=UTC"


def pools(flags, **display_names):
    scenario = Scenario(flags)
    for pool, name in display_names.items():
        scenario.group(pool, display_name=name)
    return scenario


def test_a_window_takes_a_display_name_unless_two_groups_have_it():
    plan = pools(f"{ALL_DAY},min=web:2,min=twin:1", a="web", b="twin", c="twin").plan()

    assert grown(plan) == {"a": 2}
    assert plan.warnings == ("--schedule: twin is the name of b and c: give one of these ids",)


def test_a_priority_matches_a_display_name_and_the_reason_shows_it():
    scenario = pools("--expander=priority", a="costly", b="spot")
    scenario.world_fields["priorities"] = "{10: ['.*'], 20: ['^spot$']}"
    scenario.pending()

    plan = scenario.plan()

    assert (grown(plan), plan.warnings) == ({"b": 1}, ())
    assert plan.pods[0].reason.message == "a node of spot (b) is being added for it"
