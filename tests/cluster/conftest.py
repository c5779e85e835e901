import pytest

from nodetide.cluster.cache import lists
from tests.cluster.fake_server import FakeServer
from tests.cluster.objects import FastForwardClock, pod


@pytest.fixture
def server(monkeypatch):
    """A fake API server with the pods a, b and c, which a list returns in two pages."""
    monkeypatch.setattr(lists, "PAGE_SIZE", 2)
    with FakeServer() as server:
        for name in "abc":
            server.put("pods", pod(name))
        yield server


@pytest.fixture
def clock():
    return FastForwardClock()
