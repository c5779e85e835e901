"""`nodetide savings`: prints what the nodes cost, what they could cost, and how."""

import sys
from argparse import Namespace

import msgspec

from nodetide.cli.common import files
from nodetide.cli.common.pass_input import what_if_for
from nodetide.cli.common.terminal import new_console
from nodetide.cli.savings.page import savings_page
from nodetide.cli.savings.report import report_on
from nodetide.cli.savings.text import print_report
from nodetide.model.errors import BadInput


def execute(options: Namespace) -> None:
    if options.output == "html" and sys.stdout.isatty():
        raise BadInput("-o html writes a web page, not text for a terminal: add > savings.html")
    with what_if_for(options) as asked:
        report = report_on(*asked)
    if options.output == "html":
        sys.stdout.buffer.write(savings_page(report))
    elif options.output == "json":
        files.print_bytes(msgspec.json.encode(report))
    else:
        print_report(new_console(), report)
