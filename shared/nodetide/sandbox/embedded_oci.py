"""The embedded world on OCI, for tests and the demo."""

from msgspec.structs import replace

from nodetide.clouds.oci.cloud import OciCloud
from nodetide.clouds.oci.events import parse_event
from nodetide.model.notices import Notice
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.sandbox.objects import Json, name_of
from nodetide.sandbox.oci.in_process import InProcessClients
from nodetide.sandbox.oci.oke_nodes import virtual_nodes
from nodetide.sandbox.oci.simulated import SimulatedOci
from nodetide.sandbox.world import SimulatedWorld
from nodetide.settings import Settings, parse_settings
from nodetide.settings.discovery import Discovery


class EmbeddedOciWorld(SimulatedWorld):
    """A group's name here is its pool's. Plans know it by its OCID."""

    def __init__(self, *flags: str, fresh: bool = False) -> None:
        super().__init__(*flags, fresh=fresh)
        self.account = self.oci = SimulatedOci(self.clock, faults=self.faults)

    def close(self) -> None:
        """The simulated tenancy holds nothing outside itself."""

    def add_virtual_nodes(self, count: int) -> list[str]:
        nodes = virtual_nodes(count)
        self.apply(*nodes)
        return [name_of(node) for node in nodes]

    def preempt(self, instance_id: str) -> None:
        self.oci.events.append(self.oci.preempt(instance_id))

    def configure(self, *flags: str) -> None:
        super().configure("--cloud-provider=oci", *flags)

    def new_autoscaler(self, settings: Settings) -> Autoscaler:
        if settings.auto_discovery == Discovery() and not settings.nodes:
            settings = replace(settings, nodes=parse_settings(self.oci.flags).nodes)
        cloud = OciCloud(settings, self.clock, InProcessClients(self.oci, self.clock))
        return Autoscaler(self.cluster, cloud, settings, self.clock)

    def take_events(self) -> list[Json]:
        events, self.oci.events = self.oci.events, []
        return events

    def notices_in(self, event: Json) -> list[Notice]:
        return parse_event(event)
