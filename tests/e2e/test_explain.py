"""On a real control plane, `explain` and `doctor` give causes that a person can act on."""

import json

import pytest

from nodetide.cli.main import main
from nodetide.sandbox import manifests
from tests.support.live import Driver, deployment
from tools.sandbox.live import LiveWorld


@pytest.fixture(scope="module")
def cluster(start_control_plane, tmp_path_factory):
    with start_control_plane() as plane, LiveWorld(plane) as world:
        driver = Driver(world, tmp_path_factory.mktemp("explain") / "nodetide.log")
        with world.aws.lock:
            world.aws.add_group("g", (0, 1, 5), spot=True)
        driver.admin.apply([deployment("web", 1, cpu="3")])
        driver.wait_for(lambda: driver.running("web"))
        yield driver


@pytest.fixture
def nodetide(cluster, monkeypatch, capsys):
    for name, value in cluster.world.environment.items():
        monkeypatch.setenv(name, value)

    def run(*words):
        main([*words, *cluster.world.flags])
        return capsys.readouterr().out

    return run


def test_a_pod_held_by_its_volumes_zone(cluster, nodetide):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    stored = manifests.bound_volume("data", "us-east-1b")
    cluster.admin.apply([*stored, manifests.workload("db", volumes=volumes)])
    cluster.wait_for(lambda: cluster.pending("db"))

    text = nodetide("explain", f"pod/{cluster.pending('db')[0]['metadata']['name']}")

    assert "default/data is bound to volume pv-data in us-east-1b, and no group launches" in text
    assert "The group must be in us-east-1b" in text


def test_a_dead_node(cluster, nodetide):
    condition = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "dead"}}
    node["status"] = {"conditions": [condition | {"lastTransitionTime": "2100-01-01T10:00:00Z"}]}
    cluster.admin.request("POST", "/api/v1/nodes", node)

    first = json.loads(nodetide("explain", "node/dead", "-o", "json"))["reasons"][0]

    assert "NotReady since 2100-01-01 10:00 UTC (Ready=Unknown, NodeStatus" in first["message"]


def test_a_stuck_drain(cluster, nodetide, tmp_path):
    (pod,), aws = cluster.running("web"), cluster.world.aws
    cluster.set_budget("web", unavailable=0)
    with aws.lock:
        aws.ec2.interrupt(cluster.world.account.groups["g"].instances[0])
        batch = aws.events.sqs_batch(aws.events.take())
    (event := tmp_path / "event.json").write_text(json.dumps(batch))
    nodetide("invoke", "lifecycle", str(event), "--watch-seconds=0")

    text = nodetide("explain", f"node/{pod['spec']['nodeName']}")

    cause = (
        f"blocked, as PodDisruptionBudget default/web-budget of default/{pod['metadata']['name']}"
    )
    assert cause in text
    assert "Its drain is blocked" in text and "relax the PodDisruptionBudget" in text


def test_doctor_looks_for_what_the_flags_name(nodetide):
    flags = ["--expander=priority", "--prices=configmap:nodetide-prices"]
    flags += ["--passive-namespace=dve", "--balancing-label=zoen"]

    found = json.loads(nodetide("doctor", "-o", "json", *flags))["findings"]

    said = [(f["status"], f["message"].split()[0]) for f in found if f["check"] == "flags"]
    assert said[-4:] == [
        ("fault", "--prices"),
        ("fault", "--expander=priority"),
        ("warning", "--passive-namespace"),
        ("warning", "--balancing-label"),
    ]
