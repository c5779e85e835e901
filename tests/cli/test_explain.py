import json

import msgspec
import pytest

from nodetide.cli.common.terminal import new_console
from nodetide.cli.explain.nodes import explain_node
from nodetide.cli.explain.pods import explain_pod
from nodetide.cli.explain.requests import explain_request
from nodetide.cli.explain.subjects import Subject, find_node, find_request, parse_subject
from nodetide.cli.explain.text import print_node, print_request
from nodetide.model import keys
from nodetide.model.nodes import NodeCondition
from nodetide.model.resources import GIB
from nodetide.model.selectors import Taint
from nodetide.planning.inventory.drain_records import ForcedRecord
from tests.cli.decisions import PINNED, decision_of
from tests.planning.builders import Scenario, budget, daemon_set, machine, node_codes, shape
from tests.planning.request_scenario import RequestScenario
from tests.support.embedded import put_config_map
from tests.support.provisioning import ATOMIC


def about_node(scenario, name):
    decision = decision_of(scenario)
    return explain_node(decision, find_node(decision.inventory, Subject("node", name)))


def about_pod(scenario, name):
    return explain_pod(decision_of(scenario), scenario.pods[name])


def codes(reasons):
    return [reason.code for reason in reasons]


def test_a_busy_node_says_when_the_cluster_will_sleep_or_what_keeps_it_awake(nodetide, world):
    world.run(5, until=lambda: not world.pending())
    node = f"node/{world.node_names()[0]}"

    awake = nodetide("explain", node, "--sleep-after=1h").out
    idle = nodetide("explain", node, "--sleep-after=1h", "--passive-namespace=default").out

    assert "awake: the cluster stays awake, as there is work: default/web-" in awake
    assert "idle: only passive pods have been running" in idle
    assert "In 1h at the earliest" in idle


def test_a_node_lists_every_blocker_where_the_plan_has_only_the_first():
    scenario = Scenario("--cores-total=4:100")
    scenario.group(minimum=1, shrink_hold="its Terminate process is suspended")
    scenario.node("a", annotations={keys.SCALE_DOWN_DISABLED: "true"})
    scenario.running("a", shape(3), owner=None, annotations=PINNED, local_volumes=("cache",))
    scenario.budgets = [budget(0)]

    assert node_codes(scenario.plan(), "a") == ["scale-down-disabled"]
    assert codes(about_node(scenario, "a").reasons) == [
        "scale-down-disabled",
        "group-held",
        "in-use",
        "not-safe-to-evict",
        "no-controller",
        "local-storage",
        "budget",
        "group-minimum",
        "cluster-minimum",
        "no-place",
    ]


def test_a_busy_node_is_kept_by_that_alone_if_its_pods_could_move():
    scenario = Scenario()
    scenario.group()
    scenario.node("a")
    scenario.node("spare", group=None)
    scenario.running("a", shape(3))

    node = about_node(scenario, "a")

    assert (node.fate, codes(node.reasons), node.removal_at) == ("stays", ["in-use"], None)
    assert (node.requested["cpu"], node.allocatable["cpu"]) == (3000, 4000)


def test_capacity_on_a_node_that_is_about_to_be_removed_does_not_count():
    scenario = Scenario()
    scenario.group(minimum=1)
    scenario.node("a")
    scenario.node("empty")
    scenario.running("a", shape(3))

    assert codes(about_node(scenario, "a").reasons) == ["in-use", "group-minimum", "no-place"]


def test_a_node_is_removed_at_the_time_that_explain_gives():
    scenario = Scenario("--scale-down-unneeded-time=4m")
    scenario.group()
    scenario.node("a")
    scenario.run(60)

    node = about_node(scenario, "a")

    assert (node.fate, node.unneeded_seconds) == ("unneeded", 240)
    scenario.step(node.removal_at - scenario.now - 1)
    assert about_node(scenario, "a").fate == "unneeded"
    scenario.step(1)
    assert about_node(scenario, "a").fate == "leaving"


def test_a_node_outside_the_groups_is_only_that():
    scenario = Scenario()
    scenario.node("a", group=None)
    scenario.running("a", annotations=PINNED)

    node = about_node(scenario, "a")

    assert (node.fate, codes(node.reasons)) == ("unmanaged", ["unmanaged"])


def test_a_pod_has_each_groups_obstacles_with_their_numbers():
    scenario = Scenario()
    scenario.group("small", machine(2, 8, taints=(Taint("team", "x"),)), maximum=0)
    scenario.group("full", machine(8, 32), maximum=0)
    scenario.group("broken", problem="its launch template is gone")
    scenario.group("good", machine(16, 64))
    scenario.daemon_sets = [daemon_set(shape(1, 1, app="agent"))]
    (name,) = scenario.pending(1, shape(4, 10))

    pod = about_pod(scenario, name)
    groups = {group.group: group for group in pod.groups}

    assert pod.reason.code == "scale-up"
    assert (groups["good"].pods_per_node, groups["good"].obstacles) == (3, ())
    assert groups["good"].free["memory"] == 63 * GIB
    assert groups["full"].obstacles == ("at its maximum of 0",)
    assert groups["broken"].obstacles == ("its launch template is gone",)
    misfit, bound = groups["small"].obstacles
    assert "needs 4 cpu, has 2 free" in misfit and "needs 10Gi memory, has 8Gi free" in misfit
    assert "taint team=x" in misfit
    assert bound == "at its maximum of 0"


def test_a_pod_that_did_not_get_the_last_node_is_told_of_the_maximum():
    scenario = Scenario()
    scenario.group(maximum=1)
    served, left = scenario.pending(2, shape(3))

    assert about_pod(scenario, served).groups[0].obstacles == ()
    assert about_pod(scenario, left).groups[0].obstacles == ("at its maximum of 1",)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"scheduling": "SchedulingGated"}, "gated"),
        ({"scheduling": ""}, "not-refused"),
        ({"deleted_at": 1.0}, "deleted"),
        ({"phase": "Failed"}, "finished"),
    ],
)
def test_a_pod_that_the_plan_skips_still_has_a_reason(fields, code):
    scenario = Scenario()
    scenario.group()
    (name,) = scenario.pending(**fields)

    assert about_pod(scenario, name).reason.code == code


def test_a_running_pod_tells_whether_it_blocks_its_nodes_removal():
    scenario = Scenario()
    scenario.group()
    scenario.node("a")
    (name,) = scenario.running("a", annotations=PINNED)

    pod = about_pod(scenario, name)

    assert (pod.node, codes(pod.keeps_node), pod.groups) == ("a", ["not-safe-to-evict"], ())


def test_the_command_prints_a_pod_as_text_and_as_json_and_writes_nothing(nodetide, world):
    world.deploy("huge", cpu="64")
    name = world.pods("huge")[0].name

    text = nodetide("explain", f"pod/{name}").out
    pod = json.loads(nodetide("explain", "-o", "json", f"pod/default/{name}").out)

    assert "workers: a new m5.xlarge at $0.192 an hour has 3920m cpu" in text
    assert "ruled out: needs 64 cpu, has 3920m free" in text
    assert (pod["version"], pod["reason"]["code"]) == (1, "no-group-fits")
    assert pod["groups"][0]["obstacles"] == ["needs 64 cpu, has 3920m free"]
    assert world.faults.writes == []


def test_the_command_says_when_a_node_will_be_removed(nodetide, world):
    world.remove("web")
    world.aws.add_group("idle", (0, 1, 1))
    (node,) = world.nodes()
    world.run(2, every=60)

    assert "starts in 8m at the earliest" in nodetide("explain", f"node/{node.name}").out
    held = nodetide("explain", f"node/{node.instance_id}", "--scale-down-enabled=false").out
    assert "Not while any of these applies" in held


def test_a_name_in_two_namespaces_needs_one_chosen(nodetide, world):
    for namespace in ("default", "kube-system"):
        metadata = {"name": "twin", "namespace": namespace}
        world.apply({"kind": "Pod", "metadata": metadata, "spec": {"containers": []}})

    assert "default, kube-system: choose one with -n" in nodetide("explain", "pod/twin").error()
    assert "Pod kube-system/twin" in nodetide("explain", "pod/twin", "-n", "kube-system").out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("web", "is none of pod/NAME"),
        ("pod web", "is none of pod/NAME"),
        ("node/", "is none of pod/NAME"),
        ("deployment/web", "is none of pod/NAME"),
        ("pod/a/web -n b", "-n b contradicts pod/a/web"),
        ("pod/web", "did you mean pod/default/web-"),
        ("provreq/job", "without --enable-provisioning-requests"),
        ("provreq/job --enable-provisioning-requests", "there is no ProvisioningRequest job"),
        ("node/none", "there is no node none"),
    ],
)
def test_a_faulty_subject_gets_one_line(nodetide, world, line, cause):
    assert cause in nodetide("explain", *line.split()).error()


def test_a_node_that_the_cloud_is_reclaiming_is_being_removed(nodetide, world):
    (instance,) = world.aws.add_group("spot", (0, 1, 2)).instances
    world.settle()
    world.aws.ec2.interrupt(instance)
    world.deliver()

    node = json.loads(nodetide("explain", f"node/{instance.id}", "-o", "json").out)

    assert node["fate"] == "leaving"


def test_a_node_under_a_forced_drain_counts_once_against_its_groups_minimum():
    scenario = Scenario()
    scenario.group(minimum=1)
    scenario.node("forced")
    for name in "ab":
        scenario.node(name)
        scenario.running(name, shape(3))
    forced = ForcedRecord("maintenance", scenario.now, "main", "i-forced", scenario.now + 86400)
    scenario.edit_node(
        "forced", annotations={keys.FORCED_DRAIN: forced.change().annotations[keys.FORCED_DRAIN]}
    )

    assert "group-minimum" not in codes(about_node(scenario, "a").reasons)


def test_a_node_says_what_will_replace_it_or_why_nothing_will():
    scenario = Scenario("--replace-with-cheaper")
    scenario.group("main", machine(price=1.0))
    scenario.group("spot", machine(price=0.3))
    for name, age in (("old", 3600), ("young", 60)):
        scenario.node(name, age=age)
        scenario.running(name, number=3)

    old, young = about_node(scenario, "old"), about_node(scenario, "young")
    assert "consolidation replaces it with 1 node of spot" in old.reasons[1].message
    assert old.removal_at == scenario.now + 600
    assert "--replace-min-node-age" in young.reasons[1].message

    scenario.run(600)
    assert about_node(scenario, "old").fate == "leaving"


def test_the_plan_gives_a_few_groups_causes_for_a_pod_and_explain_gives_them_all():
    scenario = Scenario()
    for number in range(200):
        scenario.group(f"group-{number:03}")
    names = [scenario.pending(1, shape(100 + number))[0] for number in range(5)]

    assert [len(msgspec.json.encode(each)) < 4096 for each in scenario.plan().pods] == [True] * 5
    groups = about_pod(scenario, names[0]).groups
    assert ["cpu" in str(each.obstacles).lower() for each in groups] == [True] * 200


def test_a_pod_that_gets_a_node_is_not_also_said_to_exceed_the_limit_on_nodes():
    scenario = Scenario("--max-nodes-total=1")
    scenario.group(warm_instances=("i-warm",))
    scenario.node("warm", group=None, ready=False)

    pod = about_pod(scenario, *scenario.pending())

    assert (pod.reason.code, [each.obstacles for each in pod.groups]) == ("scale-up", [()])


def test_a_dead_node_says_so_first_and_then_what_would_change_the_answer(capsys):
    scenario = Scenario()
    scenario.group(display_name="workers")
    scenario.node("a", ready=False, fault=NodeCondition("Ready", "False", "", scenario.now))
    scenario.running("a", shape(3), grace_seconds=7200)

    print_node(new_console(), about_node(scenario, "a"), scenario.now)

    text = capsys.readouterr().out
    assert "in workers (main)" in text.splitlines()[1]
    assert "not-ready: it has been NotReady since 2027-01-15 08:00 UTC" in text.splitlines()[2]
    remedies = text.partition("What would change this")[2]
    assert "Fix its kubelet" in remedies and "from 2h to 10m" in remedies


def test_a_blocked_drain_lists_each_held_pod_and_the_clouds_deadline(capsys):
    scenario = Scenario()
    scenario.group()
    scenario.node("a")
    pods = scenario.running("a", number=2)
    scenario.budgets = [budget(0)]
    forced = ForcedRecord("interruption", scenario.now, "main", "i-a", scenario.now + 120)
    scenario.edit_node("a", annotations=dict(forced.change().annotations))

    print_node(new_console(), about_node(scenario, "a"), scenario.now)

    text = capsys.readouterr().out
    assert all(f"budget: PodDisruptionBudget default/budget of default/{p}" in text for p in pods)
    assert "Its drain is blocked" in text and "deadline is in 2m" in text


@pytest.mark.parametrize(
    "name", ["provreq/job", "provisioningrequest.autoscaling.x-k8s.io/default/job"]
)
def test_a_request_says_why_it_waits_and_what_rules_out_each_group(capsys, name):
    scenario = RequestScenario()
    scenario.ask("job", ATOMIC, (2, shape(64)))
    decision = decision_of(scenario)
    request = find_request(decision.inventory, parse_subject(name, None))

    print_request(new_console(), explain_request(decision, request), scenario.now)

    text = capsys.readouterr().out
    assert "no-capacity: " in text and "It is retried in 1m" in text and "Ask for less" in text
    assert "2 pods of PodTemplate job0" in text and "ruled out: needs 64 cpu, has 4 free" in text


@pytest.mark.parametrize(
    ("cpu", "flags", "further"),
    [("3", (), None), ("99", (), "Add a group"), ("3", ("--cores-total=0:1",), "raise the max")],
)
def test_a_paused_pod_says_what_else_is_in_its_way(nodetide, world, cpu, flags, further):
    world.deploy("app", cpu=cpu)
    put_config_map(world, keys.PAUSE_CONFIG_MAP)
    name = world.pending("app")[0].name

    first, *rest = json.loads(nodetide("explain", f"pod/{name}", "-o", "json", *flags).out)[
        "remedies"
    ]

    assert first.startswith("End the pause")
    assert [further in each for each in rest] == ([True] if further else [])
