from argparse import Namespace

import msgspec

from nodetide.cli import files
from nodetide.cli.readings import reading_for
from nodetide.cli.savings.settling import settle
from nodetide.cli.wording import monthly


def execute(options: Namespace) -> None:
    with reading_for(options) as reading:
        now, settled = reading.plan().cost.before, settle(reading)
    if options.output == "json":
        report = {
            "usd_per_hour_now": now,
            "usd_per_hour_settled": settled.usd_per_hour,
            "pods_waiting_settled": len(settled.waiting),
        }
        files.print_bytes(msgspec.json.encode(report))
    else:
        print(f"{monthly(now)} a month now, {monthly(settled.usd_per_hour)} once settled")
