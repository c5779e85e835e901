"""Secrets planted wherever people keep them reach nothing that nodetide prints or writes."""

import base64
import json
import logging
from types import SimpleNamespace

import pytest

from nodetide.model.errors import Refused
from nodetide.runtime.entrypoints.aws_lambda import reconcile
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from tests.support.connecting import connect_to

SECRET = "hunter2"
HOSTILE = "[/bold]\x1b[2J\nERROR forged"
CONTEXT = SimpleNamespace(aws_request_id="r", get_remaining_time_in_millis=lambda: 150_000)
FLAGS = ("--emit-per-nodegroup-metrics", "--scale-down-unneeded-time=0s", "--v=5")


def secret(place):
    return f"{SECRET}-{place}"


def workload(name, kind, cpu):
    notes = {
        "kubectl.kubernetes.io/last-applied-configuration": secret("last-applied"),
        "vault.example.com/token": secret("annotation"),
    }
    item = manifests.workload(name, kind=kind, cpu=cpu, annotations=notes)
    item["metadata"]["annotations"] = {"example.com/token": secret("owner-annotation")}
    spec = item["spec"]["template"]["spec"]
    header = {"name": "Authorization", "value": secret("probe-header")}
    spec["containers"][0] |= {
        "image": f"example.com/app:{secret('image')}",
        "env": [
            {"name": "PASSWORD", "value": secret("env")},
            {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": secret("key")}}},
        ],
        "envFrom": [{"secretRef": {"name": secret("env-from")}}],
        "command": [secret("command")],
        "args": [f"--token={secret('args')}"],
        "livenessProbe": {"exec": {"command": [secret("probe-command")]}},
        "readinessProbe": {"httpGet": {"port": 80, "httpHeaders": [header]}},
        "startupProbe": {"httpGet": {"port": 80, "path": f"/?token={secret('probe-path')}"}},
        "lifecycle": {"preStop": {"exec": {"command": [secret("pre-stop")]}}},
    }
    spec["initContainers"] = [
        {
            "name": "init",
            "env": [{"name": "PASSWORD", "value": secret("init-env")}],
            "command": [secret("init-command")],
            "args": [secret("init-args")],
        }
    ]
    spec["imagePullSecrets"] = [{"name": secret("pull")}]
    spec["volumes"] = [
        {"name": "a", "secret": {"secretName": secret("volume")}},
        {"name": "b", "flexVolume": {"driver": "cifs", "options": {"password": secret("flex")}}},
        {"name": "c", "csi": {"driver": "d", "volumeAttributes": {"token": secret("inline-csi")}}},
    ]
    return item


def storage():
    volume, claim = manifests.bound_volume("data", "us-east-1a")
    volume["spec"]["csi"]["volumeAttributes"] = {"password": secret("volume-attributes")}
    volume["spec"]["mountOptions"] = [f"password={secret('mount-options')}"]
    claim["metadata"]["annotations"]["example.com/key"] = secret("claim-annotation")
    storage_class = {
        "kind": "StorageClass",
        "metadata": {"name": "gluster"},
        "provisioner": "example.com/gluster",
        "parameters": {"restuserkey": secret("class-parameters")},
    }
    return volume, claim, storage_class


@pytest.fixture(params=[EmbeddedWorld, EmbeddedOciWorld])
def world(request, monkeypatch):
    with request.param(*FLAGS) as world:
        connect_to(world, monkeypatch)
        yield world


def discovery(world):
    return [DISCOVERY_FLAG] if isinstance(world, EmbeddedWorld) else world.oci.flags


def add_group(world, tags, user_data=""):
    if isinstance(world, EmbeddedWorld):
        return world.aws.add_group("g", (0, 2, 5), tags=tags, user_data=user_data)
    metadata = {"ssh_authorized_keys": secret("metadata")}
    return world.oci.add_pool("g", (0, 2, 5), tags=tags, user_data=user_data, metadata=metadata)


def test_no_planted_secret_is_printed_logged_or_written(world, nodetide, capsys, caplog):
    caplog.set_level(logging.DEBUG, "nodetide")
    user_data = f"#!/bin/sh\nexport TOKEN={secret('user-data')}\nkubelet --key={secret('kubelet')}"
    add_group(world, {"api-key": secret("tag")}, user_data)
    world.apply(
        workload("running", "ReplicaSet", "100m"),
        workload("waiting", "StatefulSet", "500"),
        workload("daemon", "DaemonSet", "10m"),
        *storage(),
    )
    node = world.node_names()[0]
    world.api.patch("nodes", node, {"metadata": {"annotations": {"a/b": secret("node")}}})
    access = [f"--kubernetes=https://me:{secret('address')}@127.0.0.1", *discovery(world)]

    results = [
        nodetide(*command, *access, *FLAGS)
        for command in (
            ["snapshot"],
            ["plan"],
            ["plan", "-o", "json"],
            ["plan", "-o", "html"],
            ["explain", "pod/waiting-0"],
            ["explain", f"node/{node}"],
        )
    ]
    for _ in range(4):
        reconcile({}, CONTEXT, world.new_autoscaler(world.settings))
        world.clock.sleep(60)

    logs_and_metrics = capsys.readouterr().out
    assert [each.status for each in results] == [0] * 6, [each.err for each in results]
    assert "ScaledDownNodes" in logs_and_metrics and world.cluster.events
    kept = world.cluster.events, world.cluster.statuses, world.cluster.config_maps
    everything = f"{results}{logs_and_metrics}{caplog.text}{kept}"
    assert SECRET not in everything
    assert base64.b64encode(user_data.encode()).decode()[:24] not in everything


def test_hostile_text_forges_no_log_line_and_moves_no_cursor(world, nodetide, capsys):
    prefix = "k8s.io/cluster-autoscaler/node-template/"
    value = HOSTILE.replace("\x1b[", "\x9b")  # AWS's XML can carry only this form.
    add_group(world, {f"{prefix}resources/memory": value, "nodetide/taints": value})
    world.settle()
    world.faults.before("change_node", Refused(HOSTILE), times=100)

    result = nodetide("run", "--once", "--watch-seconds=0", *discovery(world), *FLAGS)
    reconcile({}, CONTEXT, world.new_autoscaler(world.settings))

    assert "forged" in result.err and not {"\x1b", "\x9b"} & {*result.out, *result.err}
    assert not any(line.startswith("ERROR forged") for line in result.err.splitlines())
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert any("forged" in each.get("message", "") for each in records)
