"""`nodetide savings`: prints what the nodes cost, what they could cost, and how."""

import sys
from argparse import Namespace

from nodetide.cli.common import files
from nodetide.cli.common.options import refuse_html_in_terminal
from nodetide.cli.common.pass_input import what_if_for
from nodetide.cli.common.terminal import new_console
from nodetide.cli.savings.page import savings_page
from nodetide.cli.savings.report import report_on
from nodetide.cli.savings.text import print_report


def execute(options: Namespace) -> None:
    refuse_html_in_terminal(options)
    with what_if_for(options) as asked:
        report = report_on(*asked)
    if options.output == "html":
        sys.stdout.buffer.write(savings_page(report))
    elif options.output == "json":
        files.print_json(report)
    else:
        print_report(new_console(), report)
