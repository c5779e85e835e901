"""`nodetide demo`."""

import logging
from argparse import Namespace

from nodetide.cli.demo.week import run_demo
from nodetide.cli.messages import logging_to_stderr
from nodetide.cli.terminal import new_console


def execute(options: Namespace) -> None:
    with logging_to_stderr(0, logging.ERROR):
        run_demo(new_console(wrap_in_pipes=True), options.cloud_provider)
