"""What the OCI function's handler calls: events in, structured logs, metrics and a summary out."""

import json
import logging
import os
import sys
import time
import traceback
from datetime import UTC, datetime
from functools import cache
from typing import Any

import msgspec
import oci

from nodetide.clouds.oci.api.config import read_options
from nodetide.clouds.oci.api.failures import SDK_ERRORS, translate
from nodetide.clouds.oci.api.identity import sign_in
from nodetide.clouds.oci.events import is_scheduled, parse_event
from nodetide.model.errors import BadInput, NodetideError
from nodetide.model.text import one_line
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.entrypoints import common
from nodetide.runtime.reporting.metrics.collector import MetricsCollector, Series
from nodetide.runtime.reporting.metrics.metric_table import METRICS
from nodetide.runtime.results import Summary
from nodetide.settings import inputs

RETURN_ERROR = "returnError"
"""An event with this key gets a failure as its answer. OCI would only say "function failed"."""

_METRICS_TIMEOUTS = (1.0, 2.0)
_STREAMS_PER_CALL = 50
_TIME_TO_RETURN = 6.0
_INGESTION_ENDPOINT = "https://telemetry-ingestion.{region}.{secondLevelDomain}"
_EVERY_RECORD_HAS = {*vars(logging.makeLogRecord({})), "message", "asctime"}

log = logging.getLogger("nodetide")


def handle(
    body: bytes, seconds_left: float, request_id: str, autoscaler: Autoscaler | None = None
) -> dict[str, Any]:
    """Handles a scheduled invocation or an OCI event. Posts no metrics if given an autoscaler."""
    returns_error = False
    try:
        with common.one_call(_json_handler(request_id)):
            event = _decode(body)
            returns_error = isinstance(event, dict) and bool(event.pop(RETURN_ERROR, False))
            result: dict[str, Any] = msgspec.to_builtins(_act(event, seconds_left, autoscaler))
            return result
    except Exception as error:
        if not returns_error:
            raise
        return {"error": str(error) if isinstance(error, NodetideError) else traceback.format_exc()}


def _act(event: object, seconds_left: float, autoscaler: Autoscaler | None) -> Summary:
    notices = parse_event(event)
    if not (notices or is_scheduled(event)):
        return Summary()
    deployed = autoscaler is None
    autoscaler = common.ready(autoscaler)
    deadline = autoscaler.clock.now() + seconds_left - _TIME_TO_RETURN
    collector = MetricsCollector(autoscaler.settings)
    if notices:
        summary = autoscaler.handle(notices, deadline, collector.add)
    else:
        summary = autoscaler.invoke(deadline, collector.add)
    if deployed and (series := collector.of_event() if notices else collector.of_schedule(summary)):
        _publish(series)
    return summary


def _decode(body: bytes) -> object:
    try:
        return json.loads(inputs.checked_json(body, "the event", inputs.EVENT).strip() or b"{}")
    except ValueError as error:
        raise BadInput(f"the event is not JSON: {error}") from None


class _JsonLines(logging.Formatter):
    """Formats a log record as JSON, with the same keys as on AWS."""

    def __init__(self, request_id: str) -> None:
        super().__init__()
        self._keys = common.log_keys(request_id)

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"level": record.levelname, "message": record.getMessage(), "timestamp": at}
        extra = {key: value for key, value in vars(record).items() if key not in _EVERY_RECORD_HAS}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line | self._keys | extra, default=str, separators=(",", ":"))


def _json_handler(request_id: str) -> logging.Handler:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines(request_id))
    return handler


def _publish(series: list[Series]) -> None:
    """Posts the metrics. A failure is only logged, as OCI would redeliver a failed invocation."""
    client, compartment = _monitoring()
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    streams = [
        {
            "namespace": common.SERVICE,
            "compartmentId": compartment,
            "name": name,
            "dimensions": {"service": common.SERVICE, **dimensions},
            "metadata": {"unit": METRICS[name].unit.lower()},
            "datapoints": [{"timestamp": now, "value": float(value)}],
        }
        for dimensions, values in series
        for name, value in values.items()
    ]
    until = time.monotonic() + _TIME_TO_RETURN - sum(_METRICS_TIMEOUTS)
    for start in range(0, len(streams), _STREAMS_PER_CALL):
        if time.monotonic() > until:
            log.warning("Monitoring is too slow, so some groups' metrics are not posted")
            return
        batch = streams[start : start + _STREAMS_PER_CALL]
        try:
            reply = client.post_metric_data({"metricData": batch}).data
        except SDK_ERRORS as error:
            policy = f"Allow dynamic-group GROUP to use metrics in compartment id {compartment}"
            log.warning("%s", translate(error, "post metrics", policy))
            return
        for failure in reply.failed_metrics or ():
            log.warning("Monitoring refused a metric: %s", one_line(failure.message))


@cache
def _monitoring() -> tuple[Any, str]:
    """Returns a Monitoring client, and the function's compartment, which its alarms query."""
    options = read_options(os.environ)
    identity = sign_in(msgspec.structs.replace(options, principal="resource principal"))
    endpoint = options.endpoint or oci.regions.endpoint_for(
        "monitoring", region=identity.region, service_endpoint_template=_INGESTION_ENDPOINT
    )
    client = oci.monitoring.MonitoringClient(
        {},
        signer=identity.signer,
        service_endpoint=endpoint,
        timeout=_METRICS_TIMEOUTS,
        retry_strategy=oci.retry.NoneRetryStrategy(),
        circuit_breaker_strategy=oci.circuit_breaker.NoCircuitBreakerStrategy(),
    )
    return client, identity.signer.get_claim("res_compartment")
