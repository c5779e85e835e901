"""The embedded world on AWS, for tests and the demo."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.cloud import AwsCloud
from nodetide.clouds.aws.events import parse_event
from nodetide.model.groups import Group, Price
from nodetide.model.notices import Notice
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.sandbox.aws.in_process import InProcessSession
from nodetide.sandbox.aws.simulated import DISCOVERY_TAGS, SimulatedAws
from nodetide.sandbox.objects import Json
from nodetide.sandbox.world import SimulatedWorld
from nodetide.settings import Discovery, Settings

_PRICE_WAIT_SECONDS = 60


class EmbeddedWorld(SimulatedWorld):
    def __init__(self, *flags: str, fresh: bool = False, region: str = "us-east-1") -> None:
        super().__init__(*flags, fresh=fresh)
        self.account = self.aws = SimulatedAws(self.clock, region=region, faults=self.faults)
        self._session = InProcessSession(self.aws)

    def close(self) -> None:
        self.aws.close()

    def new_autoscaler(self, settings: Settings) -> Autoscaler:
        if not (settings.auto_discovery.tags or settings.nodes):
            settings = replace(settings, auto_discovery=Discovery(DISCOVERY_TAGS))
        cloud = _CloudThatAwaitsPrices(
            settings, self.clock, Clients(self.clock, self._session, readers=1)
        )
        return Autoscaler(self.cluster, cloud, settings, self.clock)

    def take_events(self) -> list[Json]:
        return self.aws.events.take()

    def notices_in(self, event: Json) -> list[Notice]:
        return parse_event(event)


class _CloudThatAwaitsPrices(AwsCloud):
    """Waits for prices, or the outcome would depend on how a real thread races simulated time."""

    def quote(
        self, groups: Sequence[Group], known: Mapping[str, Price], wait: float = 0.0
    ) -> dict[str, Price]:
        return super().quote(groups, known, _PRICE_WAIT_SECONDS)
