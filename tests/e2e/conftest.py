import pytest

from tests.support.live import Driver
from tools.sandbox.live import LiveWorld


@pytest.fixture
def control_plane(start_control_plane):
    with start_control_plane(taints_new_nodes=True) as plane:
        yield plane


@pytest.fixture
def empty_world(control_plane):
    return LiveWorld(control_plane)


@pytest.fixture
def live(empty_world, tmp_path):
    """Whatever the test, no pod may die with its instance, and no call may be refused."""
    with empty_world as world:
        driver = Driver(world, tmp_path / "nodetide.log")
        yield driver
        assert world.kubelets.lost == []
        assert {each.cause for each in world.account.terminations} <= {"requested", "interruption"}
        assert "ERROR" not in driver.log
        assert "forbidden" not in driver.log.lower()
