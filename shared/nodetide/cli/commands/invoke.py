"""`nodetide invoke`: runs a function's handler on this machine, with an event from a file."""

import json
from argparse import Namespace

from nodetide.cli.common import files
from nodetide.cli.common.messages import logging_to_stderr
from nodetide.cli.invoke.platforms import Function, Lambda, OciFunctions, Platform
from nodetide.model.errors import BadInput, NodetideError
from nodetide.model.notices import Notice
from nodetide.model.text import count_of
from nodetide.runtime import wiring
from nodetide.settings import inputs

_KEYS_BY_CLOUD = {
    "aws": ("detail-type", "Records", "LifecycleTransition"),
    "oci": ("eventType", "alarmMetaData"),
}


def execute(options: Namespace) -> None:
    settings = wiring.load_settings(options.flags)
    platform: Platform = Lambda() if settings.cloud_provider == "aws" else OciFunctions()
    event, notices = _read_event(options.event, platform, options.function, settings.cloud_provider)
    if not options.demo:
        with logging_to_stderr(settings.v):
            autoscaler = wiring.connect(settings)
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


def _read_event(
    path: str, platform: Platform, function: Function, cloud: str
) -> tuple[object, list[Notice]]:
    data, source = files.read(path, inputs.EVENT), files.name_of(path)
    if not data.strip():
        hint = "the smallest event is {}" if function == "reconcile" else "events/ has samples"
        raise BadInput(f"{source}: it is empty; {hint}")
    try:
        event = json.loads(inputs.checked_json(data, "it", inputs.EVENT))
        _check_cloud(event, cloud)
        return event, platform.notices_in(function, event)
    except ValueError as error:
        raise BadInput(f"{source} is not JSON: {error}") from None
    except BadInput as error:
        raise BadInput(f"{source}: {error}") from None


def _check_cloud(event: object, cloud: str) -> None:
    keys = set(event) if isinstance(event, dict) else set()
    senders = [name for name, typical in _KEYS_BY_CLOUD.items() if keys.intersection(typical)]
    if senders and cloud not in senders:
        raise BadInput(f"it is an {senders[0].upper()} event: use --cloud-provider={senders[0]}")
