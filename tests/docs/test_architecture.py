"""Runs the page's example of a reason to remove a node, in the place that the page gives it."""

from collections.abc import Iterator

import pytest

from nodetide.planning.disruption import voluntary
from nodetide.planning.disruption.candidates import Candidate, Context
from nodetide.planning.disruption.methods import underutilized
from nodetide.sandbox.embedded import EmbeddedWorld
from tests.docs.pages import tokens_of
from tests.support.embedded import BIG, codes, forbid_evictions, occupy, why_staying
from tools.paths import ROOT


@pytest.fixture
def world(monkeypatch):
    """Has two nodes, and the first is labelled as retired."""
    tokens = tokens_of(ROOT / "docs" / "architecture.md")
    (example,) = (each.content for each in tokens if each.info == "python")
    module = {"Candidate": Candidate, "Context": Context, "Iterator": Iterator}
    exec(example, module)
    methods = list(voluntary.VOLUNTARY)
    methods.insert(methods.index(underutilized.propose), module["propose"])
    monkeypatch.setattr(voluntary, "VOLUNTARY", methods)
    with EmbeddedWorld() as world:
        world.aws.add_group("g", (0, 2, 5))
        labels = {"example.com/retired": "true"}
        world.api.patch("nodes", world.node_names()[0], {"metadata": {"labels": labels}})
        yield world


@pytest.mark.parametrize("cpu", ["100m", BIG])
def test_a_retired_node_is_drained_at_once(world, cpu):
    retired, other = world.node_names()
    occupy(world, [retired], cpu=cpu)
    world.invoke()
    assert why_staying(world, retired) == "it is labelled as retired"

    world.run(2)
    assert [pod.node_name for pod in world.running("busy")] == [other]
    assert world.node_names() == [other]


def test_a_retired_node_stays_while_its_pod_fits_nowhere_else(world):
    occupy(world, world.node_names())
    world.invoke()

    assert codes(world, world.node_names()[0]) == ["no-place"]


def test_a_budget_that_allows_no_eviction_is_not_taken_for_another_drain(world):
    retired, _ = world.node_names()
    occupy(world, [retired])
    forbid_evictions(world, "busy")
    world.invoke()

    assert codes(world, retired) == ["budget"]
    assert "busy-budget" in why_staying(world, retired)
