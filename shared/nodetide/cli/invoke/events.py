"""Reads an event from a file, and checks that the cloud and the function take it."""

import json

from nodetide.cli.common import files
from nodetide.cli.invoke.platforms import Function, Platform
from nodetide.model.errors import BadInput
from nodetide.model.notices import Notice
from nodetide.settings import inputs

_KEYS_BY_CLOUD = {
    "aws": ("detail-type", "Records", "LifecycleTransition"),
    "oci": ("eventType", "alarmMetaData"),
}


def read_event(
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
