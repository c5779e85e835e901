import json

import pytest
from msgspec.structs import replace

from nodetide.cli.common.terminal import new_console
from nodetide.cli.savings import forecast, options, settling
from nodetide.cli.savings.page import savings_page
from nodetide.cli.savings.report import report_on
from nodetide.cli.savings.text import print_report
from nodetide.model.errors import Refused
from nodetide.model.groups import GroupOptions
from nodetide.model.mode import Mode
from nodetide.model.pods import Owner
from nodetide.model.selectors import Taint
from nodetide.runtime import bootstrap
from nodetide.runtime.results import PassInput
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from tests.cli.decisions import PINNED
from tests.cli.pages import MARKUP, Page
from tests.cli.snapshots import save
from tests.planning.builders import GPU, Scenario, budget, daemon_set, machine, shape, term

CHEAPER = "--replace-with-cheaper"
THRESHOLD = "--scale-down-utilization-threshold=0.8"


def pass_input(scenario, **fields):
    return PassInput(scenario.world(), scenario.state, scenario.settings, scenario.now, **fields)


def report(scenario, **fields):
    return report_on(pass_input(scenario, **fields))


def text(found, capsys):
    print_report(new_console(), found)
    return capsys.readouterr().out


def saved(tried):
    return {" ".join(each.flags): each.usd_per_hour_saved for each in tried}


def spread_thin(flags="", nodes=4, cpu=1, **group):
    """One pod on each node of 4 cores, which costs a dollar. A node of 2 costs 40 cents."""
    scenario = Scenario(flags)
    scenario.group("main", **group)
    scenario.group("small", machine(2, 8, 0.4))
    scenario.world_fields["price_list"] = {"c4m16/on-demand": 1.0, "c2m8/on-demand": 0.4}
    for number in range(nodes):
        scenario.node(f"n{number}")
        scenario.running(f"n{number}", shape(cpu))
    return scenario


@pytest.fixture(scope="module")
def shop():
    """Six nodes that Cluster Autoscaler manages, with work for two."""
    with EmbeddedWorld() as world:
        world.aws.add_group("workers", (0, 6, 20), instance_type="m5.2xlarge", zones="ab")
        world.settle()
        world.deploy("agent", kind="DaemonSet", cpu="200m")
        world.deploy("web", 12, kind="Deployment", cpu="1", on=world.node_names())
        world.deploy("cluster-autoscaler", cpu="100m", image="cluster-autoscaler:v1.34.0")
        world.settle()
        yield world


@pytest.fixture
def savings(nodetide, shop, monkeypatch):
    monkeypatch.setattr(bootstrap, "connect", shop.new_autoscaler)
    return lambda *words: json.loads(nodetide("savings", "-o", "json", *words).out)


def test_beside_cluster_autoscaler_it_tells_what_would_follow_and_writes_nothing(
    savings, shop, tmp_path
):
    writes = list(shop.aws.faults.writes)
    found = savings(DISCOVERY_FLAG)
    offline = savings("--snapshot", save(shop, tmp_path / "snapshot.json"))

    assert (found["nodes_now"], found["nodes_settled"]) == (6, 2)
    assert found["usd_per_hour_settled"] == pytest.approx(found["usd_per_hour_now"] / 3)
    assert "Cluster Autoscaler's pod" in found.pop("notes")[0]
    assert shop.aws.faults.writes == writes
    assert offline["usd_per_hour_settled"] == found["usd_per_hour_settled"]


def test_a_what_if_question_changes_the_settled_bill_and_not_the_present_one(savings):
    plain = savings(DISCOVERY_FLAG)
    found = savings(DISCOVERY_FLAG, "--scale=deploy/web=60")
    lost = savings(DISCOVERY_FLAG, "--lose-zone=us-east-1a")

    assert found["usd_per_hour_now"] == lost["usd_per_hour_now"] == plain["usd_per_hour_now"]
    assert found["usd_per_hour_settled_without_what_if"] == plain["usd_per_hour_settled"]
    assert (found["nodes_settled"], found["usd_per_hour_saved"]) == (9, None)
    assert (lost["nodes_settled"], lost["pods_left_waiting"]) == (3, 0)


@pytest.mark.parametrize("offline", [False, True])
def test_a_suggested_group_saves_what_its_own_what_if_question_then_shows(
    nodetide, monkeypatch, tmp_path, offline
):
    def savings(*words):
        return json.loads(nodetide("savings", "-o", "json", *source, CHEAPER, *words).out)

    with EmbeddedWorld() as world:
        world.aws.add_group("workers", (1, 2, 9), instance_type="m5.2xlarge")
        world.settle()
        world.deploy("web", 2, kind="Deployment", cpu="3", on=world.node_names())
        world.deploy("batch", 1, kind="Deployment", cpu="3", on=world.node_names())
        world.settle()
        monkeypatch.setattr(bootstrap, "connect", world.new_autoscaler)
        source = ("--snapshot", save(world, tmp_path / "s.json")) if offline else (DISCOVERY_FLAG,)
        found = savings()
        tried = [found["options"]["flags_together"], *found["options"]["groups"]]
        asked = savings(*(flag for each in tried for flag in each["flags"]))

    assert tried[1]["usd_per_hour_saved"] > 0
    assert "of 0 to 9 on-demand" in asked["what_if"][0]["text"]
    assert asked["usd_per_hour_settled"] == pytest.approx(
        found["usd_per_hour_settled"] - sum(each["usd_per_hour_saved"] for each in tried), abs=1e-5
    )


@pytest.mark.parametrize("flags", [(), (CHEAPER,)])
def test_the_settled_bill_is_what_the_whole_autoscaler_then_comes_to(flags):
    with EmbeddedWorld(*flags) as world:
        world.aws.add_group("large", (0, 3, 9), instance_type="m5.4xlarge")
        world.aws.add_group("small", instance_type="m5.large")
        world.settle()
        world.deploy("agent", kind="DaemonSet", cpu="200m")
        world.deploy("web", 3, kind="Deployment", cpu="500m", on=world.node_names())
        world.settle()
        found = report_on(world.new_autoscaler(world.settings).read())
        world.configure(*flags, "--replace-min-node-age=0s", "--scale-down-unneeded-time=1m")
        world.run(12, every=30)

        assert world.sizes() == {"large": int(not flags), "small": len(flags)}
        assert found.usd_per_hour_settled == world.plan.cost.before


def test_it_works_on_oci():
    with EmbeddedOciWorld() as world:
        world.oci.add_pool("workers", (0, 3, 9))
        world.settle()
        world.deploy("web", 3, cpu="100m", on=world.node_names())
        found = report_on(world.new_autoscaler(world.settings).read())

    assert (found.nodes_now, found.nodes_settled, found.estimated) == (3, 1, True)
    assert b"<td>workers" in savings_page(found)


@pytest.mark.parametrize(
    ("flags", "group", "settled"),
    [
        ("", {}, 1),
        ("--scale-down-unneeded-time=48h --disruption-budget=nodes=1", {}, 1),
        ("", {"options": GroupOptions(scale_down_unneeded_time=86_400)}, 1),
        ("", {"minimum": 3}, 3),
        ("--disruption-budget=nodes=0", {}, 4),
        ("--scale-down-enabled=false", {}, 4),
        ("--scale-down-utilization-threshold=0.2", {}, 4),
        (CHEAPER, {}, 0.8),
        (f"{CHEAPER} --replace-max-disruption=0", {}, 1),
    ],
)
def test_what_delays_a_change_is_skipped_and_what_forbids_one_holds(flags, group, settled):
    found = report(spread_thin(flags, **group))
    assert (found.usd_per_hour_now, found.usd_per_hour_settled) == (4, settled)
    assert found.finished


def test_a_pause_is_looked_past_and_named():
    found = report(spread_thin(), mode=Mode("paused", "paused: audit"))
    assert found.usd_per_hour_settled == 1
    assert "paused" in found.notes[0]


def test_a_drain_and_a_scale_up_that_are_under_way_are_finished():
    scenario = spread_thin("--scale-down-unneeded-time=0s", nodes=2)
    scenario.step()
    scenario.pending(1, shape(4, app="large"))
    scenario.step(1)
    found = report(scenario)

    assert (found.usd_per_hour_now, found.usd_per_hour_settled) == (3, 2)
    assert found.pods_waiting_settled == 0


@pytest.mark.parametrize(("age", "nodes"), [(1, 1), (3600, 0)])
def test_a_pod_that_no_scheduler_has_judged_gets_a_node_only_if_it_is_new(age, nodes):
    scenario = Scenario()
    scenario.group()
    scenario.pending(scheduling="", created_at=scenario.now - age)
    assert report(scenario).nodes_settled == nodes


def test_new_nodes_keep_capacity_for_their_daemon_sets():
    scenario = Scenario()
    scenario.group()
    scenario.daemon_sets = [daemon_set(shape(1, app="agent"))]
    scenario.pending(6, shape(1))
    assert report(scenario).nodes_settled == 2


def test_each_flag_that_is_not_given_is_tried_alone_and_with_the_others():
    found = report(spread_thin(nodes=3, cpu=1))
    assert saved(found.options.flags) == {CHEAPER: 0.2, THRESHOLD: 0}

    scenario = spread_thin(nodes=0)
    for name in "abcd":
        scenario.node(name)
        scenario.running(name, shape(1), 3)
    tried = report(scenario).options
    assert saved(tried.flags) == {CHEAPER: 1.6, THRESHOLD: 1}
    assert tried.flags_together.usd_per_hour_saved == 1.6


def test_the_cheapest_mix_is_compared_with_an_expander_on_replacing_every_node():
    found = report(spread_thin("--expander=least-nodes"))
    assert saved(found.options.at_times) == {"--expander=price": 0.2}
    assert found.usd_per_hour_settled == 1


def test_sleep_is_offered_only_where_all_work_ends_and_is_never_in_the_settled_bill():
    scenario = spread_thin(nodes=1)
    assert not report(scenario).options.at_times

    (name,) = scenario.pods
    scenario.edit_pod(name, owner=Owner("Job", "owner", "owner"))
    scenario.running("n0", shape(0.1, namespace="kube-system"))
    assert saved(report(scenario).options.at_times) == {"--sleep-after=30m": 1}

    del scenario.pods[name]
    scenario.settings = replace(scenario.settings, sleep_after=60.0)
    assert report(scenario).usd_per_hour_settled == 1


def test_pods_left_pending_never_count_as_a_saving(capsys):
    scenario = spread_thin(nodes=1, cpu=4)
    scenario.node("spare")
    scenario.running("spare", shape(4, app="batch", priority=-100))
    scenario.pending(2, shape(64, app="huge"), owner=Owner("ReplicaSet", "huge", "huge"))
    found = report(scenario)

    assert (found.usd_per_hour_settled, found.usd_per_hour_saved) == (1, None)
    assert (found.pods_left_waiting, found.pods_waiting_settled) == (1, 3)
    shown = text(found, capsys)
    assert "1 pod would be left pending" in shown
    assert "2 pending pods" in shown
    assert "less" not in shown.partition("waiting")[0]


def test_a_flag_that_would_leave_pods_pending_is_given_no_saving():
    scenario = spread_thin("--scale-down-enabled=false", nodes=1, cpu=4)
    scenario.node("spare")
    scenario.running("spare", shape(4, app="batch", priority=-100))
    tried = report(scenario).options

    assert saved(tried.flags)["--scale-down-enabled"] is None
    assert "--scale-down-enabled" not in tried.flags_together.flags


def test_replicas_that_must_run_apart_keep_their_nodes():
    scenario = spread_thin(nodes=0)
    for name in "abc":
        scenario.node(name)
        scenario.running(name, shape(0.1, anti_affinity=term()))
    assert report(scenario).usd_per_hour_settled == 3


def test_blockers_are_those_of_the_settled_cluster_and_a_node_counts_once():
    scenario = spread_thin(nodes=0)
    for name in ("busy", "empty", "guarded", "both"):
        scenario.node(name)
    scenario.running("busy", shape(2.5, app="busy"))
    scenario.running("guarded", shape(0.2))
    scenario.running("both", shape(0.2))
    scenario.running("both", shape(0.2, app="job"), annotations=PINNED)
    scenario.budgets = [budget(0)]
    found = report(scenario)

    assert (found.usd_per_hour_settled, found.usd_per_hour_blocked) == (3, 2)
    assert [(e.example.code, e.usd_per_hour, e.usd_per_hour_alone) for e in found.blockers] == [
        ("budget", 2, 1),
        ("not-safe-to-evict", 1, 0),
    ]


def test_namespaces_and_idle_capacity_sum_to_the_bill_with_prepaid_instances_too():
    scenario = spread_thin(nodes=0)
    scenario.group("gpu", machine(8, 32, 5.0, extra={GPU: 1}))
    scenario.world_fields["prepaid"] = {"c4m16/on-demand": 3}
    scenario.node("half")
    scenario.node("trainer", "gpu")
    scenario.node("foreign", None)
    scenario.running("half", shape(2, 8, namespace="shop"))
    scenario.running("trainer", shape(0, 0, namespace="ml", extra={GPU: 1}))
    scenario.running("foreign", shape(1, namespace="other"))
    found = report(scenario)
    costs = {each.namespace: each.usd_per_hour for each in found.namespaces}

    assert costs == {"ml": pytest.approx(5 * 30 / (30 + 8 + 32 * 0.134)), "shop": 0.5}
    assert sum(costs.values()) + found.usd_per_hour_idle == pytest.approx(8)
    assert found.usd_per_hour_now == 8
    assert {each.group: each.source for each in found.prices} == {
        "gpu": "estimate",
        "main": "file",
        "small": "file",
    }
    assert found.estimated
    assert "in no managed group: 1 node" in found.notes[0]


def test_a_sample_is_scaled_up_with_its_share_of_the_minimum_and_is_named(monkeypatch, capsys):
    monkeypatch.setattr(forecast, "SAMPLE_NODES", 4)
    scenario = spread_thin(CHEAPER, nodes=12, cpu=3.5, minimum=6)
    scenario.group("small", machine(4, 8, 0.5))
    scenario.world_fields["price_list"]["c4m8/on-demand"] = 0.5
    found = report(scenario)

    assert (found.usd_per_hour_settled, found.nodes_settled, found.sampled_nodes) == (9, 12, 4)
    assert "sample of 4 nodes" in found.notes[-1]
    assert "12 nodes, 25% less, from a sample" in text(found, capsys)


def test_a_run_that_is_stopped_early_says_so(monkeypatch):
    monkeypatch.setattr(settling, "_MOST_WORK", 0)
    monkeypatch.setattr(settling, "_FEWEST_PASSES", 2)
    found = report(spread_thin())

    assert (found.usd_per_hour_settled, found.finished) == (3, False)
    assert "stopped at its limit" in found.notes[-1]


def test_all_further_flags_and_groups_share_one_limit_on_searches(monkeypatch, capsys):
    monkeypatch.setattr(options, "MOST_SEARCHED", 1)
    found = report(spread_thin(nodes=3))

    assert (found.usd_per_hour_settled, found.finished) == (1, False)
    assert (saved(found.options.flags)[CHEAPER], found.options.groups) == (0.2, ())
    assert "$146 or more" in (shown := text(found, capsys))
    assert "No other instance type" not in shown


def test_without_groups_it_says_what_to_do(capsys):
    scenario = Scenario()
    scenario.node("foreign", None)
    assert "no node group was found" in text(report(scenario), capsys)


def test_hostile_names_stay_text_on_the_page_and_in_the_terminal(capsys):
    name = f"{MARKUP}\x1b[2J[bold]"
    scenario = Scenario()
    scenario.settings = replace(scenario.settings, cluster_name=name)
    scenario.group(name)
    for node in "ab":
        scenario.node(node, name)
        scenario.running(node, shape(namespace=name), annotations=PINNED)
    found = report(scenario)
    page, shown = Page(savings_page(found).decode()), text(found, capsys)

    assert not {"img", "script"} & {tag for tag, _ in page.elements}
    for output in (page.text, shown):
        assert "\x1b" not in output
        assert output.count(f"{MARKUP}\\x1b[2J[bold]") >= 4
        assert "$1,460" in output


def test_fargate_nodes_are_not_counted_and_take_no_place_in_a_sample(monkeypatch):
    monkeypatch.setattr(forecast, "SAMPLE_NODES", 4)
    scenario = spread_thin(CHEAPER)
    for number in range(40):
        scenario.node(name := f"fargate-{number}", None)
        scenario.edit_node(
            name, taints=[Taint("eks.amazonaws.com/compute-type", "fargate", "NoSchedule")]
        )
    found = report(scenario)

    assert (found.usd_per_hour_settled, found.sampled_nodes) == (0.8, None)
    assert "in no managed group: 40 nodes" in found.notes[0]


def test_with_kinds_that_a_role_cannot_read_it_names_them_all_and_claims_nothing(
    nodetide, shop, monkeypatch
):
    monkeypatch.setattr(bootstrap, "connect", shop.new_autoscaler)
    monkeypatch.setattr(shop.cluster, "unreadable", {"persistentvolumes", "csinodes"})
    shown = nodetide("savings", DISCOVERY_FLAG).out

    assert "No saving can be worked out: csinodes, persistentvolumes could not be read" in shown
    assert "Cost by namespace" in shown
    assert not any(claim in shown for claim in ("Settled", "nothing", "No other", "blockers"))


def test_a_figure_that_counts_on_an_estimate_says_so_though_the_present_bill_has_none(capsys):
    scenario = spread_thin(nodes=1)
    del scenario.world_fields["price_list"]["c2m8/on-demand"]
    _, _, now, _, with_flags, *rest = text(report(scenario), capsys).splitlines()

    assert "estimated" not in now
    assert with_flags.endswith("60% less, estimated prices")
    assert any(line.strip().startswith(f"about $438  {CHEAPER}") for line in rest)


def test_a_saving_that_comes_from_spot_says_so():
    def on_spot(flags):
        scenario = spread_thin(flags, nodes=1)
        scenario.edit_group("small", capacity_type="spot")
        return report(scenario)

    assert on_spot("").options.flags[0].what.endswith("it uses more spot nodes")
    assert "relies on more spot nodes" in on_spot(CHEAPER).notes[0]


def test_a_bill_that_rises_for_pending_pods_says_why(capsys):
    scenario = spread_thin(nodes=1, cpu=4)
    scenario.pending(2, shape(4))
    assert "includes capacity for 2 pods pending now" in text(report(scenario), capsys)


def test_a_few_expensive_nodes_do_not_multiply_what_the_others_save(monkeypatch):
    monkeypatch.setattr(forecast, "SAMPLE_NODES", 4)
    scenario = spread_thin(CHEAPER, nodes=12, cpu=3.5)
    scenario.group("small", machine(4, 8, 0.5))
    scenario.world_fields["price_list"]["c4m8/on-demand"] = 0.5
    scenario.group("gpu", machine(8, 32, 100.0, extra={GPU: 1}))
    scenario.node("trainer", "gpu")
    scenario.running("trainer", shape(8, extra={GPU: 1}))

    assert report(scenario).usd_per_hour_saved == 6


def test_a_role_without_leases_gets_its_report(savings, shop):
    shop.faults.before("read_lease", Refused("not allowed to get leases"))
    found = savings(DISCOVERY_FLAG)

    assert found["nodes_settled"] == 2
    assert "may hold the Lease: not allowed" in found["notes"][-1]


def test_a_group_that_mixes_markets_says_how_it_is_priced():
    assert "is priced as on-demand" in report(spread_thin(mixes_markets=True)).notes[0]
