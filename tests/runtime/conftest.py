import logging

import pytest

from nodetide.sandbox.embedded import EmbeddedWorld
from tests.support.connecting import connect_to
from tests.support.embedded import occupy


@pytest.fixture
def world(caplog):
    """One empty group, `g`. In every test, no pod may be lost with its instance."""
    caplog.set_level(logging.INFO, "nodetide")
    with EmbeddedWorld() as world:
        world.aws.add_group("g")
        yield world
        assert world.kubelets.lost == []


@pytest.fixture
def spare(world):
    """The name of a node whose two pods fit on the other node of its group, `pair`."""
    world.aws.add_group("pair", (0, 2, 2))
    spare, busy = world.node_names("pair")
    world.deploy("light", 2, on=[spare] * 2)
    occupy(world, [busy])
    world.configure("--scale-down-unneeded-time=1m", "--cordon-node-before-terminating")
    return spare


@pytest.fixture
def wired(world, monkeypatch):
    """The world, as what `bootstrap` connects to."""
    connect_to(world, monkeypatch)
    return world
