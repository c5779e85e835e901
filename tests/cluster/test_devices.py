"""Reading resource.k8s.io: little where it is unused, and never at the cost of a pass."""

import json

import pytest

from nodetide.cluster.cache.store import view_of
from nodetide.cluster.client.api import READ_ATTEMPTS
from nodetide.cluster.client.connection import from_token
from nodetide.cluster.kinds import DEVICE_KINDS, Features
from nodetide.cluster.live import LiveCluster
from tests.cluster.fake_server import answer
from tests.scheduling.device_objects import (
    api_node,
    asking,
    claim,
    claim_spec,
    device_class,
    gpu,
    resource_slice,
    template,
)

OTHERS = [kind.name for kind in DEVICE_KINDS[1:]]


@pytest.fixture
def cluster(server, clock):
    cluster = LiveCluster(
        from_token(server.url, "", lambda: "token"), clock, Features(devices=True)
    )
    cluster.begin(clock.now() + 600)
    yield cluster
    cluster.end()


def install_driver(server):
    server.put("nodes", api_node("n"))
    server.put("deviceclasses", device_class("gpu"))
    server.put("resourceslices", resource_slice("n", [gpu(0)]))


def devices_on_node(view):
    (node,) = view.nodes
    return [device.name for pool in node.shape.device_pools for device in pool.devices]


def test_only_classes_are_read_until_there_is_one(cluster, server):
    cluster.observe()
    assert not any(each.resource in OTHERS for each in server.requests)

    install_driver(server)
    assert devices_on_node(cluster.observe()) == ["gpu-0"]

    server.put("resourceslices", resource_slice("n", [gpu(1)], generation=2))
    assert devices_on_node(cluster.observe()) == ["gpu-1"]

    server.delete("deviceclasses", "gpu")
    assert devices_on_node(cluster.observe()) == []


@pytest.mark.parametrize(("code", "words"), [(403, "RBAC"), (404, "does not serve")])
def test_a_refusal_fails_no_pass_and_costs_one_call_an_invocation(
    cluster, server, clock, code, words
):
    install_driver(server)
    server.fail("probe", "deviceclasses", answer(code))
    server.fail("list", "deviceclasses", answer(code))

    views = [cluster.observe() for _ in range(3)]

    assert sum(each.resource == "deviceclasses" for each in server.requests) == 1
    for view in (*views, view_of(cluster.dump())):
        assert words in view.devices.unread
        assert (view.unread, devices_on_node(view)) == ({}, [])
    cluster.begin(clock.now() + 60)
    assert devices_on_node(cluster.observe()) == ["gpu-0"]


def test_devices_are_not_shown_while_the_claims_on_them_cannot_be_read(cluster, server):
    install_driver(server)
    server.fail("list", "resourceclaims", *[answer(500)] * READ_ATTEMPTS)

    view = cluster.observe()

    assert "list resourceclaims" in view.devices.unread
    assert (view.unread, devices_on_node(view)) == ({}, [])
    assert devices_on_node(cluster.observe()) == ["gpu-0"]


def test_a_dump_gives_the_same_devices_without_drivers_parameters(cluster, server):
    config = [{"opaque": {"driver": "d", "parameters": {"licence": "hunter2"}}}]
    spec = claim_spec(asking(2, "true", novel={"licence": "hunter2"}))
    spec["devices"]["config"] = config
    allocated = claim("held", spec, [("d", "n", "gpu-0")], ["pod"])
    allocated["status"]["allocation"]["devices"]["config"] = config
    allocated["status"]["devices"] = [{"data": {"licence": "hunter2"}}]
    install_driver(server)
    server.put("deviceclasses", device_class("licensed", config=config))
    server.put("resourceslices", resource_slice("n", [gpu(0) | {"novel": "hunter2"}]))
    server.put("resourceclaims", allocated)
    server.put("resourceclaimtemplates", template("own", spec))

    view, dump = cluster.observe(), json.dumps(cluster.dump())

    assert "hunter2" not in dump
    opened = view_of(json.loads(dump))
    assert (opened.devices, opened.nodes) == (view.devices, view.nodes)
    assert opened.devices.templates["default/own"].unsimulated == "the field novel"
