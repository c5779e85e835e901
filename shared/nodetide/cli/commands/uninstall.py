"""`nodetide uninstall`: removes what nodetide has added to the cluster and its groups."""

from argparse import Namespace
from functools import partial

from nodetide.cli.common.messages import tell
from nodetide.cli.common.pass_input import as_deployed
from nodetide.cli.common.terminal import new_console, print_line
from nodetide.cli.uninstall.steps import Uninstaller
from nodetide.cluster.live import LiveCluster
from nodetide.cluster.operations.administration import Administration
from nodetide.runtime import bootstrap


def execute(options: Namespace) -> None:
    clock = bootstrap.SystemClock()
    with as_deployed(options) as settings:
        connection, cloud = (
            bootstrap.open_connection(settings, clock),
            bootstrap.open_cloud(settings, clock),
        )
        say = partial(print_line, new_console())
        uninstaller = Uninstaller(LiveCluster(connection, clock), cloud, settings, clock, say)
        uninstaller.run(Administration(connection, clock).delete_config_map)
    if settings.dry_run:
        tell("nothing was changed, as --dry-run is set")
    else:
        tell("done; now delete the function, which would otherwise start again")
