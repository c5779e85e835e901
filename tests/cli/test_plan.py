import json

import msgspec
import pytest

from nodetide.cluster.kinds import KINDS
from nodetide.runtime.snapshots.snapshot import Snapshot
from nodetide.sandbox.kubelets import STOP_AFTER


def test_a_plan_tells_what_would_grow_and_why_and_writes_nothing(nodetide, world):
    world.deploy("huge", cpu="64")

    result = nodetide("plan")

    assert (result.status, result.err) == (0, "")
    assert "scale up workers from 0 to 3: " in result.out
    assert "default/huge-" in result.out
    assert "after these actions" in result.out
    assert world.faults.writes == []


def test_a_dry_run_is_not_called_standby(nodetide, world):
    assert nodetide("plan", "--dry-run").out.startswith("This is a dry run")


def test_json_is_all_that_it_prints_when_asked_for(nodetide, world):
    plan = json.loads(nodetide("plan", "-o", "json", "--max-nodes-total=2", "--v=5").out)

    assert [(each["action"], each["target"]) for each in plan["actions"]] == [("grow", 2)]
    assert len(plan["pods"]) == 3


def test_without_a_cluster_it_says_how_to_name_one(nodetide):
    assert "--kubeconfig" in nodetide("plan").error()


def test_a_bug_is_one_line_unless_debug_logs_are_on(nodetide, world):
    world.faults.before("observe", ValueError("two\nlines"), times=2)

    assert nodetide("plan").error(1).startswith("unexpected ValueError: two lines")
    assert "Traceback" in nodetide("plan", "--v=5").err


def test_an_interrupted_plan_does_not_claim_success(nodetide, world):
    world.faults.before("observe", KeyboardInterrupt())

    assert nodetide("plan").error(130) == "interrupted"


@pytest.mark.parametrize(
    "content", [b"", b"{}", b"[]", b"\xff\x00", b'{"kind": "nodetide-snapshot", "version": 1']
)
def test_a_malformed_snapshot_gets_one_line_that_names_it(nodetide, tmp_path, content):
    path = tmp_path / "snapshot.json"
    path.write_bytes(content)

    assert nodetide("plan", "--snapshot", path).error().startswith(f"{path} is not a")


def test_a_missing_snapshot_gets_one_line(nodetide, tmp_path):
    assert "No such file" in nodetide("plan", "--snapshot", tmp_path / "none.json").error()


def test_a_snapshot_replayed_later_shows_that_a_nomination_lapses(nodetide, world, tmp_path):
    world.scale("web", 0)
    world.aws.add_group("full", (1, 1, 1))
    stuck = {"annotations": {STOP_AFTER: "never"}, "terminationGracePeriodSeconds": 120}
    world.deploy("victim", cpu="3", priority=-100, **stuck)
    world.deploy("app", cpu="3", priority=100)
    objects = {kind: list(world.api.list(kind)) for kind in KINDS}
    fleet = world.new_autoscaler(world.settings).read().world.fleet

    def code_after(seconds):
        taken = Snapshot(at=world.clock.now() + seconds, arguments=[], fleet=fleet, cluster=objects)
        (path := tmp_path / "snapshot.json").write_bytes(msgspec.json.encode(taken))
        pods = json.loads(nodetide("plan", "-o", "json", "--snapshot", path).out)["pods"]
        return next(each["reason"]["code"] for each in pods if "/app-" in each["pod"])

    assert (code_after(100), code_after(420)) == ("nominated", "scale-up")
