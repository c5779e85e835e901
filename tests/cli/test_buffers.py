import json

import pytest

from tests.support.buffers import BUFFERS, of_template
from tests.support.provisioning import template


@pytest.fixture
def node(world):
    """One of three empty nodes, of which a buffer needs two."""
    world.remove("web")
    world.aws.add_group("main", (0, 3, 9))
    world.apply(template("pod", cpu="3"), of_template("spare", replicas=2))
    return world.node_names()[-1]


@pytest.mark.parametrize("form", [(), ("-o", "html"), ("-o", "json")])
def test_a_plan_shows_the_buffer_and_the_nodes_that_hold_its_capacity(nodetide, node, form):
    out = " ".join(nodetide("plan", *BUFFERS, *form).out.split())

    assert "there is capacity for 2 pods" in out
    assert "CapacityBuffer default/spare would lose capacity for 1 pod" in out


def test_explain_names_the_nodes_of_a_buffer_and_the_buffer_of_a_node(nodetide, node):
    buffer = json.loads(nodetide("explain", "buffer/spare", "-o", "json", *BUFFERS).out)

    assert (buffer["reason"]["code"], list(buffer["nodes"].values())) == ("provisioned", [1, 1])
    assert "its spare capacity (2)" in nodetide("explain", "cb/default/spare", *BUFFERS).out
    assert "Make the CapacityBuffer smaller" in nodetide("explain", f"node/{node}", *BUFFERS).out
    assert "without --capacity-buffer-controller" in nodetide("explain", "buffer/spare").error()


def test_savings_keeps_the_spare_capacity_and_says_what_it_costs(nodetide, node):
    report = json.loads(nodetide("savings", "-o", "json", *BUFFERS).out)

    (blocker,) = report["blockers"]
    assert blocker["subject"] == "CapacityBuffer default/spare"
    assert report["usd_per_hour_blocked"] == pytest.approx(report["usd_per_hour_settled"])
    assert report["usd_per_hour_settled"] == pytest.approx(report["usd_per_hour_now"] * 2 / 3)
