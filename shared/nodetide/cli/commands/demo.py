"""`nodetide demo`."""

import logging
from argparse import Namespace

from nodetide.cli.common.messages import logging_to_stderr
from nodetide.cli.common.terminal import new_console
from nodetide.cli.demo.week import run_demo
from nodetide.settings import parse_settings


def execute(options: Namespace) -> None:
    settings = parse_settings([f"--cloud-provider={options.cloud_provider}"])
    with logging_to_stderr(0, logging.ERROR):
        run_demo(new_console(wrap_in_pipes=True), settings.cloud_provider)
