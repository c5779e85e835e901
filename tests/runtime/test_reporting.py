import json
import re
from collections import Counter
from math import inf

import pytest
import yaml
from msgspec.structs import replace

from nodetide.cluster.protocol import StatusMap
from nodetide.model.errors import Busy, Refused, TryLater
from nodetide.model.mode import Mode
from nodetide.runtime.reporting import event_rate
from nodetide.runtime.reporting.ca_status import LAST_UPDATED, is_ours
from nodetide.runtime.reporting.metrics.collector import MetricsCollector
from nodetide.runtime.reporting.metrics.metric_table import METRICS
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from nodetide.sandbox.faults import Crash
from nodetide.sandbox.instances import NodeProfile
from tests.runtime.records import (
    GROW,
    OTHER_HOLDER,
    STATE,
    invoke,
    keep_holding,
    set_config_map,
    start_cluster_autoscaler,
)
from tests.support.embedded import BIG, put_config_map, set_priorities
from tools.paths import ROOT

STATUS = ("kube-system", "cluster-autoscaler-status")
HUGE = "900"


def status(world):
    return yaml.safe_load(world.cluster.statuses[STATUS].text)


def group_status(world, name="g"):
    return next(each for each in status(world)["nodeGroups"] if each["name"] == name)


def sent(world, reason=None):
    events = [call.params["event"] for call in world.faults.written("create_event")]
    return [each for each in events if reason in (None, each.reason)]


def kinds(world):
    return Counter((each.subject.kind, each.type, each.reason) for each in sent(world))


def metrics(world):
    collector = MetricsCollector(world.settings)
    return collector.of_schedule(world.new_autoscaler(world.settings).invoke(on_pass=collector.add))


def test_the_status_has_cluster_autoscalers_format(world):
    world.aws.add_group("pair", (2, 2, 5))
    world.invoke()

    at = status(world)["clusterWide"]["health"]["lastProbeTime"]
    times = {"lastProbeTime": at, "lastTransitionTime": at}
    registered = {"total": 2, "ready": 2, "notStarted": 0, "suspended": 0}
    counts = {"registered": registered, "longUnregistered": 0, "unregistered": 0}
    cluster = {
        "health": {"status": "Healthy", "nodeCounts": counts, **times},
        "scaleUp": {"status": "NoActivity", **times},
        "scaleDown": {"status": "NoCandidates", **times},
    }
    sizes = {"cloudProviderTarget": 2, "minSize": 2, "maxSize": 5}
    time = world.cluster.statuses[STATUS].annotations[LAST_UPDATED]
    assert time == f"{at[:10]} {at[11:19]} +0000 UTC"
    assert (status(world)["time"], status(world)["autoscalerStatus"]) == (time, "Running")
    assert status(world)["clusterWide"] == cluster
    assert group_status(world, "pair") == {
        **cluster,
        "name": "pair",
        "health": cluster["health"] | sizes,
    }


def test_a_scale_up_is_reported_once_and_only_what_changes_gets_a_new_transition_time(world):
    world.fresh = True
    world.invoke()
    before = group_status(world)
    world.clock.sleep(30)
    world.deploy("app", 2, cpu=BIG)
    world.invoke()
    during = group_status(world)
    world.run(5, until=lambda: len(world.running("app")) == 2)
    world.invoke()

    assert during["scaleUp"]["status"] == "InProgress"
    assert during["scaleUp"]["lastTransitionTime"] > before["scaleUp"]["lastTransitionTime"]
    assert during["health"]["lastTransitionTime"] == before["health"]["lastTransitionTime"]
    assert group_status(world)["scaleUp"]["status"] == "NoActivity"
    most = during["health"]["maxSize"]
    assert [each.message for each in sent(world)] == [
        f"Scale-up: group g size set to 2 instead of 0 (max: {most})",
        *[f"pod triggered scale-up: [{{g 0->2 (max: {most})}}]"] * 2,
    ]
    assert {each.subject.uid for each in sent(world)} == {
        world.cluster.statuses[STATUS].uid,
        *(pod.uid for pod in world.pods("app")),
    }


def test_a_scale_down_is_reported_on_the_node_its_pods_and_the_status(world, spare):
    world.invoke()
    assert group_status(world, "pair")["scaleDown"]["candidates"] == 1
    world.run(5, until=lambda: spare not in world.node_names())

    assert kinds(world) == {
        ("Node", "Normal", "ScaleDown"): 1,
        ("Pod", "Normal", "ScaleDown"): 2,
        ("ConfigMap", "Normal", "ScaleDown"): 1,
    }


def test_each_empty_node_that_is_removed_gets_an_event_of_its_own(world):
    world.aws.add_group("idle", (0, 2, 2))
    world.configure("--scale-down-unneeded-time=0s")
    expected = {f"Scale-down: empty node {name} removed" for name in world.node_names()}
    world.run(5, until=lambda: not world.nodes())

    assert {each.message for each in sent(world, "ScaleDownEmpty")} == expected


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ({"launch_error": "InsufficientInstanceCapacity"}, "ScaleUpFailed"),
        ({"next_nodes": [NodeProfile(joins=False)]}, "ScaleUpTimedOut"),
    ],
)
def test_a_scale_up_that_gives_no_node_is_a_warning_and_a_back_off(world, trouble, reason):
    vars(world.aws.groups["g"]).update(trouble)
    world.configure("--max-node-provision-time=2m")
    world.deploy("app", cpu=BIG)
    world.run(4, every=30)

    assert [each.reason for each in sent(world) if each.type == "Warning"] == [reason]
    scale_up = group_status(world)["scaleUp"]
    assert scale_up["status"] == "Backoff"
    assert scale_up["backoffInfo"]["errorMessage"] in sent(world, reason)[0].message


def test_a_refused_resize_triggers_no_pod(world):
    world.faults.before(GROW, Refused("no"))
    world.deploy("app", cpu=BIG)
    world.invoke()

    assert kinds(world) == {("ConfigMap", "Warning", "FailedToScaleUpGroup"): 1}
    assert group_status(world)["scaleUp"]["status"] == "Backoff"


def test_the_node_limit_and_faulty_priorities_are_warnings(world):
    world.configure("--max-nodes-total=1", "--expander=priority")
    set_priorities(world, {10: ["("]})
    world.deploy("app", 2, cpu=BIG)
    world.run(0.5)

    warnings = {each.reason for each in sent(world) if each.type == "Warning"}
    assert warnings == {"MaxNodesTotalReached", "PriorityConfigMapInvalid"}


def test_an_unhealthy_cluster_says_so_everywhere(world):
    world.aws.add_group("sick", (4, 4, 4))
    world.clock.sleep(3600)
    world.invoke()
    for instance in world.aws.groups["sick"].instances:
        instance.hung = True
    world.clock.sleep(120)
    ((_, values),) = metrics(world)

    health = status(world)["clusterWide"]["health"]
    assert health["status"] == group_status(world, "sick")["scaleUp"]["status"] == "Unhealthy"
    assert health["nodeCounts"]["registered"]["unready"] == {"total": 4, "resourceUnready": 0}
    assert (values["SafeToAutoscale"], values["UnreadyNodes"]) == (0, 4)
    assert len(sent(world, "ClusterUnhealthy")) == 1


def test_an_idle_cluster_rewrites_cluster_autoscalers_status_once_in_five_minutes(world):
    world.fresh = True
    world.invoke()
    world.faults.writes.clear()
    world.run(11, every=30)

    writes = Counter(call.operation for call in world.faults.writes)
    del writes["write_lease"]
    assert writes == {"write_status": 2, "write_report": len(world.results) - 1}


@pytest.mark.parametrize(("flags", "events"), [((), 2), (("--record-duplicated-events",), 12)])
def test_cold_processes_repeat_an_event_every_five_minutes(world, flags, events):
    world.fresh = True
    world.configure(*flags)
    world.deploy("huge", cpu=HUGE)
    world.run(6, every=30)

    assert len(sent(world, "NotTriggerScaleUp")) == len(world.cluster.events) == events


def test_a_crash_before_the_record_doubles_no_event(world):
    world.clock.sleep(-world.clock.now() % event_rate.REPEAT_SECONDS)
    world.deploy("huge", cpu=HUGE)
    world.faults.after("create_event", Crash())
    world.run(1, every=30)

    assert (len(sent(world)), len(world.cluster.events)) == (2, 1)


def test_thousands_of_pending_pods_take_turns_and_starve_no_other_event(world):
    world.fresh = True
    world.clock.sleep(-world.clock.now() % 60)
    world.deploy("huge", 3000, cpu=HUGE)
    world.invoke()
    world.deploy("app", cpu=BIG)
    world.invoke()
    assert len(sent(world, "NotTriggerScaleUp")) == 60
    assert len(sent(world, "TriggeredScaleUp")) == len(sent(world, "ScaledUpGroup")) == 1

    world.remove("app")
    world.clock.sleep(event_rate.REPEAT_SECONDS)
    world.invoke()
    assert len({each.subject for each in sent(world, "NotTriggerScaleUp")}) == 120
    assert len(world.cluster.config_maps[STATE].data["events.json"]) < 2500


@pytest.mark.parametrize("why", ["dry run", "Cluster Autoscaler", "another holder", "pause"])
def test_nothing_is_reported_on_standby(world, why):
    world.deploy("huge", cpu=HUGE)
    {
        "dry run": lambda: world.configure("--dry-run"),
        "Cluster Autoscaler": lambda: (
            world.aws.add_group("one", (1, 1, 1)),
            start_cluster_autoscaler(world),
        ),
        "another holder": lambda: keep_holding(world, OTHER_HOLDER),
        "pause": lambda: put_config_map(world, "nodetide-pause"),
    }[why]()
    world.invoke()

    assert world.results[-1].standby
    assert (world.cluster.statuses, world.cluster.events) == ({}, {})


def test_a_holder_that_loses_the_lease_stops_reporting(world):
    def lose(_):
        world.clock.sleep(20)
        keep_holding(world, OTHER_HOLDER)

    world.deploy("huge", cpu=HUGE)
    world.faults.after("read_status", lose)
    world.invoke()

    assert (world.cluster.statuses, world.cluster.events) == ({}, {})


@pytest.mark.parametrize("error", [Refused("forbidden"), TryLater("timed out")])
def test_a_failure_to_report_fails_nothing_and_is_logged_once(world, caplog, error):
    world.configure("--watch-seconds=30")
    for operation in ("write_status", "create_event"):
        world.faults.before(operation, error, times=inf)
    world.deploy("app", 2, cpu=BIG)
    ((_, values),) = metrics(world)

    assert (values["ScaledUpNodes"], values["FailedActions"]) == (2, 0)
    assert caplog.text.count(str(error)) == 2


def test_a_slow_server_gets_a_second_of_events_and_only_after_the_actions(world):
    world.faults.before("create_event", lambda _: world.clock.sleep(0.25), times=inf)
    world.deploy("app", 10, cpu="1")
    world.invoke()

    order = [call.operation for call in world.faults.writes]
    assert order.index(GROW) < order.index("write_status") < order.index("create_event")
    assert len(sent(world)) == 4


def test_the_status_can_be_renamed_or_turned_off(world):
    world.configure("--write-status-configmap=false")
    world.deploy("app", cpu=BIG)
    world.invoke()
    assert (world.cluster.statuses, [*kinds(world)]) == (
        {},
        [("Pod", "Normal", "TriggeredScaleUp")],
    )

    world.configure("--status-config-map-name=mine")
    world.invoke()
    assert [*world.cluster.statuses] == [("kube-system", "mine")]


@pytest.mark.parametrize("junk", ["Cluster-autoscaler status at 10:00: a: b", "[1]", "", "{"])
def test_an_unreadable_status_or_record_is_replaced(world, junk):
    world.cluster.statuses[STATUS] = StatusMap(*STATUS, junk, {LAST_UPDATED: junk}, "old")
    set_config_map(world, STATE, {"events.json": junk})
    world.deploy("huge", cpu=HUGE)
    world.invoke()

    assert (status(world)["autoscalerStatus"], len(sent(world))) == ("Running", 1)


def test_a_status_that_cluster_autoscaler_wrote_since_is_not_taken_for_ours(world):
    world.invoke()
    stored = world.cluster.statuses[STATUS]
    assert is_ours(stored)

    stored.annotations[LAST_UPDATED] = stored.annotations[LAST_UPDATED].replace(" +", ".123 +")
    assert not is_ours(stored)
    world.invoke()
    assert is_ours(world.cluster.statuses[STATUS])


def test_pools_on_oci_are_reported_alike():
    with EmbeddedOciWorld("--emit-per-nodegroup-metrics") as world:
        pool = world.oci.add_pool("a")
        world.deploy("app", cpu="1")
        (_, values), (dimensions, of_pool) = metrics(world)

        assert group_status(world, pool.id)["scaleUp"]["status"] == "InProgress"
        assert (values["ScaledUpNodes"], len(sent(world, "TriggeredScaleUp"))) == (1, 1)
        assert (dimensions["group"], of_pool["GroupHealthy"]) == (pool.id, 1)


def test_an_idle_cluster_pays_for_eleven_metrics(world):
    ((_, values),) = metrics(world)

    assert len(values) == 11


def test_removable_and_unremovable_nodes_are_counted(world):
    world.aws.add_group("pair", (0, 2, 2))
    world.deploy("pinned", on=world.node_names()[:1], volumes=[{"name": "v", "emptyDir": {}}])
    ((_, values),) = metrics(world)

    assert [values[name] for name in ("ReadyNodes", "UnneededNodes", "UnremovableNodes")] == [
        2,
        1,
        1,
    ]


def test_every_metric_of_the_cluster_is_on_the_dashboard():
    template = (ROOT / "template.yaml").read_text()

    for name in (name for name in METRICS if not name.startswith("Group")):
        assert f'["nodetide", {json.dumps(name)},' in template


def test_what_a_paused_pass_did_is_counted(world):
    world.deploy("app", cpu=BIG)
    world.invoke()
    results = world.results[-1].results
    set_config_map(world, ("kube-system", "nodetide-pause"), {})
    world.invoke()
    collector = MetricsCollector(world.settings)

    collector.add(replace(world.results[-1], results=results))

    assert world.results[-1].standby
    assert [values for _, values in collector.of_event()] == [{"ScaledUpNodes": 1}]


def test_degraded_is_published_only_while_it_holds(world):
    collector = MetricsCollector(world.settings)
    summary = world.new_autoscaler(world.settings).invoke(on_pass=collector.add)
    ((_, healthy),) = collector.of_schedule(summary)

    collector.add(replace(collector.last, mode=Mode(degraded="the state cannot be written")))

    assert "Degraded" not in healthy
    assert collector.of_schedule(summary)[0][1] == healthy | {"Degraded": 1}


def test_an_events_invocation_publishes_only_what_it_did(world):
    collector = MetricsCollector(world.settings)
    assert collector.of_event() == []

    world.aws.add_group("spot", (0, 1, 5), spot=True)
    world.deploy("app", 4, cpu=BIG)
    world.aws.ec2.interrupt(world.aws.groups["spot"].instances[0])
    notices = [notice for event in world.take_events() for notice in world.notices_in(event)]
    world.new_autoscaler(world.settings).handle(notices, on_pass=collector.add)

    ((_, values),) = collector.of_event()
    assert [*values] == ["ScaledUpNodes"]
    assert sent(world, "ScaleDown") == []
    world.run(3)


def test_a_pods_event_names_only_the_group_that_grew_for_it(world):
    world.aws.add_group("gpu", (0, 0, 4), instance_type="g5.xlarge")
    world.deploy("app", 1, cpu=BIG)
    gpu = {"limits": {"nvidia.com/gpu": "1"}, "tolerations": [{"operator": "Exists"}]}
    world.deploy("train", 1, cpu=BIG, **gpu)

    world.invoke()

    told = {
        each.subject.uid: re.findall(r"\{(\S+)", each.message)
        for each in sent(world)
        if each.reason == "TriggeredScaleUp"
    }
    assert told == {world.pods("app")[0].uid: ["g"], world.pods("train")[0].uid: ["gpu"]}


def test_a_group_whose_instances_never_join_is_reported_unhealthy(world):
    world.aws.add_group("working", (1, 1, 1))
    world.aws.add_group("broken", (2, 2, 5), node=NodeProfile(joins=False))

    world.run(20, every=240)

    assert group_status(world, "broken")["health"]["status"] == "Unhealthy"


def test_a_group_whose_cloud_is_merely_busy_is_reported_healthy(world):
    world.faults.before(GROW, Busy("other work is under way"), times=inf)
    world.deploy("app", cpu=BIG)

    world.run(10, every=60, until=lambda: "busy" in (world.plan.groups[0].hold or ""))

    assert group_status(world)["health"]["status"] == "Healthy"


def test_a_young_node_that_runs_pods_under_an_unexpected_taint_is_ready_in_the_status(world):
    world.deploy("app", cpu=BIG)
    world.run(4, every=60)
    taints = [{"key": "dedicated", "effect": "NoSchedule"}]
    world.api.patch("nodes", *world.node_names(), {"spec": {"taints": taints}})

    world.invoke()

    registered = group_status(world)["health"]["nodeCounts"]["registered"]
    assert (registered["ready"], registered["notStarted"]) == (1, 0)
    assert world.plan.groups[0].ready_nodes == 1


def test_pods_that_still_run_under_a_forced_drain_are_not_counted_as_pending(world):
    (machine,) = world.aws.add_group("old", (0, 1, 2)).instances
    world.deploy("app", cpu=BIG)
    world.aws.ec2.schedule_maintenance(machine, 86_400)
    world.deliver()

    assert invoke(world).waiting_pods == 0
    assert [each.reason.code for each in world.plan.pods] == ["node-on-its-way"]
