"""`nodetide run`: invokes the autoscaler from this machine, once or every minute."""

import logging
import time
from argparse import Namespace
from typing import NoReturn

from nodetide.api import run_once
from nodetide.cli.common.messages import describe_error, log, logging_to_stderr
from nodetide.model.errors import Conflict, NodetideError, TryLater
from nodetide.model.text import count_of
from nodetide.runtime import bootstrap
from nodetide.runtime.reporting.metrics.prometheus_server import Exporter, serving
from nodetide.settings import Settings

_SCHEDULE_SECONDS = 60


def execute(options: Namespace) -> None:
    settings = bootstrap.load_settings(options.flags)
    with logging_to_stderr(settings.v, logging.INFO):
        try:
            if options.once:
                _invoke_once(options.flags)
            else:
                exporter = Exporter(settings, bootstrap.SystemClock())
                with serving(exporter, settings):
                    _invoke_every_minute(settings, exporter)
        except KeyboardInterrupt:
            log.info("stopped")


def _invoke_once(flags: list[str]) -> None:
    if failed := run_once(flags)["failed_actions"]:
        raise NodetideError(f"{count_of(failed, 'action')} failed; the log above says why")


def _invoke_every_minute(settings: Settings, exporter: Exporter) -> NoReturn:
    """Invokes once a minute. A permanent error stops it only before the first success."""
    autoscaler = None
    has_worked = False
    while True:
        next_start = time.monotonic() + _SCHEDULE_SECONDS
        try:
            autoscaler = autoscaler or bootstrap.connect(settings)
            autoscaler.invoke(on_pass=exporter.add)
            exporter.end_invocation(failed=False)
            has_worked = True
        except Exception as error:
            exporter.end_invocation(failed=True)
            if not (has_worked or isinstance(error, TryLater | Conflict)):
                raise
            log.error("%s; trying again at the next invocation", describe_error(error))
            log.debug("the invocation failed here", exc_info=True)
            if bootstrap.must_reconnect(error):
                autoscaler = None
        time.sleep(max(0, next_start - time.monotonic()))
