"""Failures that users of other autoscalers have reported, each cut down to a small scenario."""

import pytest

from nodetide.sandbox.embedded import EmbeddedWorld
from tests.support.clouds import CLOUDS
from tests.support.embedded import picked_by_cloud


@pytest.fixture(params=["warm", "fresh"])
def fresh(request):
    return request.param == "fresh"


@pytest.fixture
def empty_world(fresh):
    return EmbeddedWorld(fresh=fresh)


@pytest.fixture
def world(empty_world):
    """In any scenario, no pod may die with its instance, and the cloud may never pick a node."""
    with empty_world as world:
        yield world
        assert world.kubelets.lost == []
        assert picked_by_cloud(world) == []


@pytest.fixture(params=CLOUDS)
def cloud(request):
    """Either cloud, with a new process for every pass."""
    cloud = CLOUDS[request.param](fresh=True)
    with cloud.world:
        yield cloud
        assert picked_by_cloud(cloud.world) == []
