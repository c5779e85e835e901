"""What the functions of both clouds share: the warm autoscaler, and the logs of one call."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from nodetide.model.errors import NodetideError
from nodetide.runtime import bootstrap
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.version import __version__

SERVICE = "nodetide"

_DEBUG_VERBOSITY = 5

log = logging.getLogger("nodetide")


def ready(autoscaler: Autoscaler | None) -> Autoscaler:
    """Returns the given autoscaler or else the warm one, and sets the log level from its flags."""
    autoscaler = autoscaler or _warm_autoscaler()
    if autoscaler.settings.v >= _DEBUG_VERBOSITY:
        log.setLevel(logging.DEBUG)
    return autoscaler


@cache
def _warm_autoscaler() -> Autoscaler:
    return bootstrap.connect(bootstrap.load_settings())


def log_keys(request_id: str) -> dict[str, str]:
    return {"service": SERVICE, "version": __version__, "request_id": request_id}


@contextmanager
def one_call(handler: logging.Handler) -> Iterator[None]:
    """Sends the block's logs only to `handler`.

    After an error that may have left the warm autoscaler unusable, the next call starts cold.
    """
    before = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    except Exception as error:
        if isinstance(error, NodetideError):
            log.error("%s", error)
        if bootstrap.must_reconnect(error):
            _warm_autoscaler.cache_clear()
        raise
    finally:
        log.removeHandler(handler)
        log.setLevel(before[0])
        log.propagate = before[1]
