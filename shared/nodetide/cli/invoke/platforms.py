"""Calls each cloud's function as its platform would. Only the cloud in use is imported."""

import json
import sys
import time
import uuid
from contextlib import redirect_stdout
from typing import Any, Literal, Protocol

from nodetide.model.errors import BadInput
from nodetide.model.notices import Notice
from nodetide.runtime.autoscaler import Autoscaler

Function = Literal["reconcile", "lifecycle"]

# As in template.yaml and func.yaml.
_LAMBDA_TIMEOUTS = {"reconcile": 150, "lifecycle": 60}
_OCI_TIMEOUT = 150


class Platform(Protocol):
    def notices_in(self, function: Function, event: object) -> list[Notice]:
        """Parses the event. Raises BadInput for one that the function does not take."""

    def call(self, function: Function, event: object, autoscaler: Autoscaler) -> dict[str, Any]: ...


class _Context:
    """The part of Lambda's context object that the functions use."""

    def __init__(self, seconds: float) -> None:
        self.aws_request_id = str(uuid.uuid4())
        self._deadline = time.monotonic() + seconds

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self._deadline - time.monotonic()) * 1000))


class Lambda:
    def notices_in(self, function: Function, event: object) -> list[Notice]:
        from nodetide.clouds.aws.events import parse_event
        from nodetide.runtime.entrypoints import aws_lambda, sqs

        if function == "reconcile":
            aws_lambda.check_scheduled_event(event)
            return []
        if not sqs.is_batch(event):
            return parse_event(event)
        return [notice for each in sqs.read_batch(event)[0].values() for notice in each]

    def call(self, function: Function, event: object, autoscaler: Autoscaler) -> dict[str, Any]:
        from nodetide.runtime.entrypoints import aws_lambda

        handler = aws_lambda.reconcile if function == "reconcile" else aws_lambda.lifecycle
        context: Any = _Context(_LAMBDA_TIMEOUTS[function])
        # The function logs to standard output, which here is kept for its result.
        with redirect_stdout(sys.stderr):
            return handler(event, context, autoscaler)


class OciFunctions:
    def notices_in(self, function: Function, event: object) -> list[Notice]:
        from nodetide.clouds.oci.events import is_scheduled, parse_event

        if is_scheduled(event) and function == "lifecycle":
            raise BadInput("this is a scheduled event, which reconcile takes")
        if not is_scheduled(event) and function == "reconcile":
            raise BadInput("reconcile takes an alarm's message or {}")
        return parse_event(event)

    def call(self, function: Function, event: object, autoscaler: Autoscaler) -> dict[str, Any]:
        from nodetide.runtime.entrypoints.oci_function import handle

        return handle(json.dumps(event).encode(), _OCI_TIMEOUT, str(uuid.uuid4()), autoscaler)


PLATFORMS: dict[str, Platform] = {"aws": Lambda(), "oci": OciFunctions()}
