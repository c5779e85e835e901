import pytest

from nodetide.clouds.oci.cloud import OciCloud
from nodetide.sandbox.clock import SimulatedClock
from nodetide.sandbox.oci.in_process import InProcessClients
from nodetide.sandbox.oci.simulated import SimulatedOci
from nodetide.settings import parse_settings
from tools.sandbox.oci_server import OciServer


class Tenancy(SimulatedOci):
    """A simulated tenancy, and clouds that manage its pools."""

    def __init__(self):
        self.clock = SimulatedClock(self.step)
        super().__init__(self.clock)

    def settings(self, *flags):
        return parse_settings(["--cloud-provider=oci", *(flags or self.flags)])

    def cloud(self, *flags, **options):
        clients = InProcessClients(self, self.clock, **options)
        return OciCloud(self.settings(*flags), self.clock, clients)

    def group(self):
        (group,) = self.cloud().read_fleet().groups
        assert group.problem is None
        return group


@pytest.fixture
def tenancy():
    return Tenancy()


@pytest.fixture
def server(tenancy, monkeypatch):
    """The tenancy over HTTP, with this process's variables pointing at it."""
    with OciServer(tenancy) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(params=["nodepool", "instancepool"])
def kind(request):
    return request.param
