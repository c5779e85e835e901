"""The four functions, snapshots, and the JSON that users' scripts read."""

import json

import msgspec
import pytest

import nodetide
from nodetide.model import plan as plans
from nodetide.model.nodes import NodeChange
from nodetide.runtime.snapshots.snapshot import Snapshot
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from tests.runtime.records import FIXTURES, OTHER_HOLDER, holds, set_lease
from tests.support.embedded import BIG, resizes

SAMPLE = (FIXTURES / "snapshot-v1.json").read_bytes()
FIELDS = {
    plans.Grow: "action group current target reason",
    plans.MarkNode: "action node purpose change reason",
    plans.Evict: "action node pods change reason",
    plans.Terminate: "action node group instance change reason replace released even_zones riders",
    plans.Release: "action node group instance change reason",
    plans.Discard: "action group instance replace reason",
    plans.Shrink: "action group current target protect reason",
    plans.Unprotect: "action group instances reason",
    plans.SetHooks: "action group hooks reason",
    plans.AnswerHook: "action group instance node transition answer reason",
    plans.UpdateRequest: "action request conditions reason",
    plans.DeleteRequest: "action request reason",
    plans.Eviction: "namespace name uid grace_seconds past_budget",
    NodeChange: "add_taints remove_taints annotations cordoned",
    plans.Reason: "code message",
    plans.PodVerdict: "pod reason groups bought_from",
    plans.NodeVerdict: "node group utilization reasons removal_at",
    plans.GroupSummary: "group minimum maximum current planned ready_nodes upcoming_nodes "
    "instance_type zones shape_source usd_per_node_hour price_source hold",
    plans.RequestVerdict: "request class_name reason until",
    plans.Cost: "before after estimated",
}


def edited(*path, to):
    root = node = json.loads(SAMPLE)
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = to
    return json.dumps(root).encode()


DAMAGED = {
    "is not a whole snapshot": b"",
    "truncated": SAMPLE[:-50],
    "byte 0": b"\x1f\x8b\x08\x00",
    "its kind is not": b'{"kind": "List"}',
    "format version 2": edited("version", to=2),
    r"\$\.at": edited("at", to="noon"),
    "its time": edited("at", to=1e300),
    "--no-such-flag": edited("arguments", to=["--no-such-flag"]),
    "pods must be a list": edited("cluster", "pods", to=None),
    "nodes item 1": edited("cluster", "nodes", 0, to=7),
    "impossible sizes": edited("fleet", "groups", 0, "size", "minimum", to=99),
    "impossible sizes 0/1000000000": edited("fleet", "groups", 0, "size", "target", to=10**9),
    "weight below 1": edited("fleet", "groups", 0, "machines", 0, "weight", to=0),
    "listed twice": edited("fleet", "groups", 1, "id", to="g"),
}


def test_the_package_names_its_whole_api():
    assert set(nodetide.__all__) >= {"plan", "plan_snapshot", "run_once", "take_snapshot"}
    assert issubclass(nodetide.BadInput, nodetide.NodetideError)


@pytest.mark.parametrize("kind", FIELDS)
def test_no_field_of_the_plan_is_renamed_or_removed(kind):
    names = {kind.__struct_config__.tag_field, *kind.__struct_encode_fields__}

    assert names >= set(FIELDS[kind].split())


def test_the_plan_has_these_keys_and_actions():
    keys = (
        "version standby at actions pods requests buffers nodes groups cost warnings next_pass_at"
    )
    plan = nodetide.plan_snapshot(SAMPLE)

    assert (set(plan), plan["version"]) == (set(keys.split()), 1)
    actions = (
        "grow mark-node evict terminate release discard shrink unprotect set-hooks answer-hook "
        "update-request delete-request"
    )
    tags = [kind.__struct_config__.tag for kind in FIELDS]
    assert list(filter(None, tags)) == actions.split()


def test_plan_only_reads_and_run_once_makes_one_pass(wired):
    wired.deploy("app", 2, cpu=BIG)

    assert nodetide.plan(DISCOVERY_FLAG)["actions"][0]["target"] == 2
    assert wired.faults.writes == []
    assert nodetide.run_once([DISCOVERY_FLAG])["passes"] == 1
    assert resizes(wired) == [("g", 2)]
    assert nodetide.run_once(f"{DISCOVERY_FLAG} --watch-seconds=15")["passes"] > 1


def test_arguments_come_after_those_of_the_environment(wired, monkeypatch):
    wired.deploy("app", 5, cpu=BIG)
    monkeypatch.setenv("NODETIDE_ARGS", f"{DISCOVERY_FLAG} --max-nodes-total=1")

    assert nodetide.plan()["actions"][0]["target"] == 1
    assert nodetide.plan("--max-nodes-total=3")["actions"][0]["target"] == 3


@pytest.mark.parametrize("function", [nodetide.plan, nodetide.run_once, nodetide.take_snapshot])
@pytest.mark.parametrize("flags", ["--dry-rnu", ["--v", 5], None, b"--dry-run"])
def test_bad_flags_stop_a_function_before_any_call(wired, function, flags):
    with pytest.raises(nodetide.BadInput):
        function(flags)
    assert not wired.faults.calls


@pytest.mark.parametrize("after_another_holder", [False, True])
def test_a_snapshot_gives_the_live_plan_and_writes_nothing(wired, spare, after_another_holder):
    flags = [DISCOVERY_FLAG, "--scale-down-unneeded-time=1m"]
    wired.invoke()
    wired.clock.sleep(61)
    wired.deploy("huge", cpu="500")
    if after_another_holder:
        set_lease(wired, OTHER_HOLDER, age=60)
    wired.faults.writes.clear()
    live = nodetide.plan(flags)

    assert nodetide.plan_snapshot(nodetide.take_snapshot(flags)) == live
    assert ("start-drain" in str(live["actions"])) != after_another_holder
    assert wired.faults.writes == []


def test_a_snapshot_holds_no_secrets(wired):
    wired.aws.add_group("h", user_data="#!/bin/sh\nexport TOKEN=hunter2")
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    for kind in ("ReplicaSet", "DaemonSet"):
        item = manifests.workload(kind.lower(), kind=kind, annotations=annotations, image="hunter2")
        item["metadata"]["annotations"] = annotations
        item["spec"]["template"]["spec"]["containers"][0].update(
            env=[{"name": "KEY", "value": "hunter2"}], command=["hunter2"], args=["hunter2"]
        )
        wired.apply(item)
    access = ["--kubeconfig=/home/hunter2/config", "--kubernetes=https://me:hunter2@127.0.0.1"]
    data = nodetide.take_snapshot([DISCOVERY_FLAG, *access])

    assert b"replicaset-" in data
    assert b"hunter2" not in data


def test_a_snapshot_of_version_1_opens_whole():
    opened = msgspec.json.decode(SAMPLE, type=Snapshot)
    plan = nodetide.plan_snapshot(SAMPLE)

    assert holds(json.loads(msgspec.json.encode(opened)), json.loads(SAMPLE))
    assert (plan["actions"][0]["group"], plan["actions"][0]["target"]) == ("g", 2)
    assert (len(plan["nodes"]), len(plan["pods"]), plan["warnings"]) == (1, 2, [])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_snapshot_survives_a_windows_shell(encoding):
    saved = SAMPLE.decode().encode(encoding)

    assert nodetide.plan_snapshot(saved) == nodetide.plan_snapshot(SAMPLE)


def test_flags_given_with_a_snapshot_win_over_its_own():
    assert nodetide.plan_snapshot(SAMPLE, "--max-nodes-total=2")["actions"][0]["target"] == 1


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_snapshot_gets_one_line_with_the_cause(cause):
    with pytest.raises(nodetide.BadInput, match=rf"\Athe snapshot.*{cause}.*\Z"):
        nodetide.plan_snapshot(DAMAGED[cause])


def test_a_path_in_place_of_a_snapshot_is_refused():
    with pytest.raises(nodetide.BadInput, match="a file's bytes, not str"):
        nodetide.plan_snapshot("snapshot.json")
