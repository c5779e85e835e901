"""`nodetide plan`: prints what one pass would do and why, and changes nothing."""

import sys
from argparse import Namespace

from nodetide.cli.common import files
from nodetide.cli.common.options import refuse_html_in_terminal
from nodetide.cli.common.pass_input import what_if_for
from nodetide.cli.common.terminal import new_console
from nodetide.cli.common.whatif.output import print_questions, questions_section
from nodetide.cli.plan.page import plan_page
from nodetide.cli.plan.text import print_plan
from nodetide.runtime.reporting.json_output import plan_json


def execute(options: Namespace) -> None:
    refuse_html_in_terminal(options)
    with what_if_for(options) as (_, inputs, questions, _):
        if options.output == "html":
            sys.stdout.buffer.write(plan_page(inputs.decision(), questions_section(questions)))
        elif options.output == "json":
            files.print_bytes(plan_json(inputs.plan(), inputs.standby, questions))
        else:
            console = new_console()
            print_questions(console, questions)
            print_plan(console, inputs.plan(), inputs.mode)
