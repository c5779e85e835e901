"""`nodetide invoke`: runs a function's handler on this machine, with an event from a file."""

import json
from argparse import Namespace

from nodetide.cli.common.messages import logging_to_stderr
from nodetide.cli.invoke.events import read_event
from nodetide.cli.invoke.platforms import PLATFORMS
from nodetide.model.errors import NodetideError
from nodetide.model.text import count_of
from nodetide.runtime import bootstrap


def execute(options: Namespace) -> None:
    settings = bootstrap.load_settings(options.flags)
    platform = PLATFORMS[settings.cloud_provider]
    event, notices = read_event(options.event, platform, options.function, settings.cloud_provider)
    if not options.demo:
        with logging_to_stderr(settings.v):
            autoscaler = bootstrap.connect(settings)
    elif options.function == "lifecycle":
        from nodetide.cli.demo.lifecycle import simulate_event

        autoscaler, event = simulate_event(event, notices, settings)
    else:
        from nodetide.cli.demo.reconcile import demo_autoscaler

        autoscaler = demo_autoscaler(settings)
    result = platform.call(options.function, event, autoscaler)
    print(json.dumps(result, indent=2))
    if failed := result.get("batchItemFailures"):
        raise NodetideError(f"{count_of(len(failed), 'message')} failed; the log above says why")
