"""What the Lambda handlers call: events in, structured logs, metrics and a summary out."""

import json
import logging
import sys
from typing import Any

import msgspec
from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter
from aws_lambda_powertools.metrics import EphemeralMetrics
from aws_lambda_powertools.utilities.typing import LambdaContext

from nodetide.clouds.aws.events import parse_event
from nodetide.model.errors import BadInput, NodetideError
from nodetide.model.notices import Notice
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.entrypoints import common, sqs
from nodetide.runtime.reporting.metrics.collector import MetricsCollector, Series
from nodetide.runtime.reporting.metrics.metric_table import METRICS
from nodetide.runtime.results import Summary

_TIME_TO_RETURN = 2.0

log = logging.getLogger("nodetide")


def reconcile(
    event: object, context: LambdaContext, autoscaler: Autoscaler | None = None
) -> dict[str, Any]:
    """Handles a scheduled event, or `{}`, and returns the summary."""
    with common.one_call(_json_handler(context)):
        check_scheduled_event(event)
        autoscaler = common.ready(autoscaler)
        collector = MetricsCollector(autoscaler.settings)
        summary = autoscaler.invoke(_deadline(autoscaler, context), collector.add)
        _publish(collector.of_schedule(summary))
    return _as_json(summary)


def lifecycle(
    event: object, context: LambdaContext, autoscaler: Autoscaler | None = None
) -> dict[str, Any]:
    """Handles an SQS batch, and returns the messages to redeliver. Also takes one bare event."""

    def handle(notices: list[Notice]) -> Summary:
        if not notices:
            log.info("no event is of a kind that concerns nodetide")
            return Summary()
        ready = common.ready(autoscaler)
        collector = MetricsCollector(ready.settings)
        summary = ready.handle(notices, _deadline(ready, context), collector.add)
        _publish(collector.of_event())
        return summary

    with common.one_call(_json_handler(context)):
        if not sqs.is_batch(event):
            return _as_json(handle(parse_event(event)))
        notices, malformed = sqs.read_batch(event)
        for message, fault in malformed.items():
            log.error("message %s is malformed: %s", message, fault, extra={"message_id": message})
        failed = list(malformed)
        try:
            handle([notice for each in notices.values() for notice in each])
        except NodetideError as error:
            log.error("%s; the queue will deliver the events again", error)
            failed += [message for message, each in notices.items() if each]
    return {"batchItemFailures": [{"itemIdentifier": message} for message in failed]}


def check_event(event: object) -> None:
    """Raises BadInput for an event that `lifecycle` refuses. A batch may hold bad messages."""
    if sqs.is_batch(event):
        sqs.read_batch(event)
    else:
        parse_event(event)


def _deadline(autoscaler: Autoscaler, context: LambdaContext) -> float:
    return autoscaler.clock.now() + context.get_remaining_time_in_millis() / 1000 - _TIME_TO_RETURN


def _as_json(summary: Summary) -> dict[str, Any]:
    return dict(msgspec.to_builtins(summary))


def check_scheduled_event(event: object) -> None:
    """Raises BadInput for an event that `reconcile` refuses."""
    if not isinstance(event, dict):
        raise BadInput(f"the event must be a JSON object, not {json.dumps(event)[:40]}")
    kind = event.get("detail-type")
    if event and kind != "Scheduled Event":
        found = f"its detail-type is {kind!r:.80}" if kind else "it has no detail-type"
        raise BadInput(f"reconcile takes a Scheduled Event or {{}}, but {found}")


def _json_handler(context: LambdaContext) -> logging.Handler:
    handler = logging.StreamHandler(sys.stdout)
    keys = common.log_keys(context.aws_request_id)
    handler.setFormatter(LambdaPowertoolsFormatter(utc=True, use_rfc3339=True, **keys))  # type: ignore[arg-type]
    return handler


def _publish(series: list[Series]) -> None:
    for dimensions, values in series:
        metrics = EphemeralMetrics(namespace=common.SERVICE, service=common.SERVICE)
        for key, text in dimensions.items():
            metrics.add_dimension(key, text)
        for name, value in values.items():
            metrics.add_metric(name, METRICS[name].unit, value)
        metrics.flush_metrics()
