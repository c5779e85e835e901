import io
import json
import sys

import pytest

from nodetide.sandbox import manifests
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from tests.support.live import Driver
from tools.sandbox.live import LiveWorld


def test_a_snapshot_plans_offline_as_the_cluster_does_live(
    nodetide, control_plane, tmp_path, monkeypatch
):
    path = tmp_path / "snapshot.json"
    web = manifests.workload("web", 3, kind="Deployment", cpu="3")
    (container,) = web["spec"]["template"]["spec"]["containers"]
    container |= {"env": [{"name": "PASSWORD", "value": "hunter2"}], "args": ["hunter2"]}
    with LiveWorld(control_plane) as world, monkeypatch.context() as connected:
        for name, value in world.environment.items():
            connected.setenv(name, value)
        driver = Driver(world, tmp_path / "log")
        world.aws.add_group("workers")
        driver.admin.apply([web])
        driver.wait_for(lambda: len(driver.pending()) == 3)

        live = json.loads(nodetide("plan", "-o", "json", DISCOVERY_FLAG).out)
        assert nodetide("snapshot", "-o", path, DISCOVERY_FLAG).status == 0
        printed = nodetide("snapshot", DISCOVERY_FLAG).out
        assert (world.aws.faults.writes, driver.lease()) == ([], {})

    def offline(*arguments):
        return json.loads(nodetide("plan", "-o", "json", "--snapshot", *arguments).out)["actions"]

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(printed.encode())))
    assert offline(path) == offline("-") == live["actions"]
    assert [action["target"] for action in live["actions"]] == [3]
    assert [action["target"] for action in offline(path, "--max-nodes-total=2")] == [2]
    pod = live["pods"][0]
    explained = nodetide("explain", f"pod/{pod['pod']}", "--snapshot", path, "-o", "json").out
    assert json.loads(explained)["reason"] == pod["reason"]
    assert "scale up workers" in nodetide("plan", "--snapshot", path, "-o", "html").out
    assert "hunter2" not in printed + path.read_text()


def test_a_snapshot_that_fails_leaves_the_earlier_one(nodetide, tmp_path):
    path = tmp_path / "snapshot.json"
    path.write_text("earlier")

    assert "kubeconfig" in nodetide("snapshot", "-o", path).error()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("word", ["json", "yaml"])
def test_a_format_is_not_taken_for_a_file_name(nodetide, word):
    assert "-o names its file" in nodetide("snapshot", "-o", word).error()


def test_a_snapshot_is_not_printed_to_a_terminal(nodetide, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)

    assert "give -o FILE" in nodetide("snapshot").error()
