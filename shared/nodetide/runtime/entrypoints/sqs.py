"""A batch of SQS messages, each of which holds one event."""

import json

import msgspec
from msgspec import Struct, field

from nodetide.clouds.aws.events import parse_event
from nodetide.model.errors import BadInput
from nodetide.model.notices import Notice
from nodetide.settings import inputs


class _Message(Struct):
    id: str = field(name="messageId")
    body: object = None


class _Batch(Struct):
    messages: list[_Message] = field(name="Records")


def is_batch(event: object) -> bool:
    return isinstance(event, dict) and "Records" in event


def read_batch(event: object) -> tuple[dict[str, list[Notice]], dict[str, str]]:
    """Returns, by message id, the notices of valid messages and the errors of malformed ones."""
    try:
        batch = msgspec.convert(event, _Batch)
    except msgspec.ValidationError as error:
        raise BadInput(f"the event is not an SQS batch: {error}") from None
    notices: dict[str, list[Notice]] = {}
    faults = {}
    for message in batch.messages:
        try:
            found = parse_event(_decoded(message.body))
            notices.setdefault(message.id, []).extend(found)
        except BadInput as error:
            faults[message.id] = str(error)
    return notices, faults


def _decoded(body: object) -> object:
    if not isinstance(body, str):
        raise BadInput("its body is not a string")
    try:
        return json.loads(inputs.checked_json(body.encode(), "its body", inputs.EVENT))
    except ValueError as error:
        raise BadInput(f"its body is not JSON: {error}") from None
