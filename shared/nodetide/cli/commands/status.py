"""`nodetide status`: prints whether nodetide is working, and what its last pass found."""

from argparse import Namespace
from contextlib import suppress

from nodetide.cli.common import files
from nodetide.cli.common.installation import installation_for
from nodetide.cli.common.terminal import new_console, print_line
from nodetide.cli.status.health import health_of, who_is_in_charge
from nodetide.cli.status.text import print_last_pass
from nodetide.model.errors import Refused
from nodetide.runtime.reporting.json_output import VERSION

_EXIT_STATUSES = {"working": 0, "asleep": 0, "paused": 3, "standby": 3}
_NOT_WORKING = 1


def execute(options: Namespace) -> int:
    with installation_for(options) as (installation, cluster, settings, clock):
        last, lease = installation.last_pass, None
        name = last.lease if last and last.lease else settings.leader_elect_resource_name
        with suppress(Refused):
            lease = cluster.read_lease(installation.namespace, name)
    now = clock.now()
    health = health_of(installation, lease, now)
    in_charge = who_is_in_charge(health, lease, now)
    if options.output == "json":
        report = {"version": VERSION, "at": now, "namespace": installation.namespace}
        report |= health._asdict() | {"in_charge": in_charge, "last_pass": last}
        files.print_json(report)
    else:
        console = new_console()
        print_line(console, f"{health.state.capitalize()}: {health.message}", style="bold")
        charge = in_charge or "nobody, as far as the Lease shows"
        print_line(console, f"Namespace {installation.namespace}. In charge: {charge}")
        if last:
            print_last_pass(console, last, now, health.message)
    return _EXIT_STATUSES.get(health.state, _NOT_WORKING)
