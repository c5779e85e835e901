"""Runs `uninstall` on an embedded world."""

from nodetide.cli.uninstall.steps import Uninstaller
from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.cloud import AwsCloud
from nodetide.sandbox.aws.in_process import InProcessSession
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from nodetide.settings import parse_settings
from tests.support.embedded import put_config_map


def uninstall(world, *flags, deleted=None, paused=True):
    """Returns what it said. `deleted` gets each ConfigMap that it deletes."""
    settings, said = parse_settings(flags or [DISCOVERY_FLAG]), []
    cloud = AwsCloud(
        settings, world.clock, Clients(world.clock, InProcessSession(world.aws), readers=1)
    )
    deleted = [] if deleted is None else deleted
    if paused:
        put_config_map(world, "nodetide-pause")
    world.cluster.begin(world.clock.now() + 3600)
    uninstaller = Uninstaller(world.cluster, cloud, settings, world.clock, said.append)
    uninstaller.run(lambda *place: deleted.append(place))
    return "\n".join(said)
