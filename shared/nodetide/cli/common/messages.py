"""Prints errors, notes and logs to standard error, one line each."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nodetide.model.errors import NodetideError
from nodetide.runtime.bootstrap import connection_log

log = logging.getLogger("nodetide")

_DEBUG_VERBOSITY = 5
_EXTRAS = {
    "boto3": "aws",
    "botocore": "aws",
    "aws_lambda_powertools": "aws",
    "moto": "demo",
    "oci": "oci",
}


def printable_line(text: str) -> str:
    """Returns the whole text as one line, with the control characters of a terminal escaped."""
    line = " ".join(filter(None, map(str.strip, text.replace("\t", " ").splitlines())))
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def tell(text: str) -> None:
    print(f"nodetide: {printable_line(text)}", file=sys.stderr)


def describe_error(error: Exception, *, demo: bool = False) -> str:
    if isinstance(error, NodetideError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "").partition(".")[0]
        if package in _EXTRAS:
            extra = "demo" if demo else _EXTRAS[package]
            return f"{package} is missing: install nodetide with its extra, as 'nodetide[{extra}]'"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"unexpected {type(error).__name__}: {error} (--v={_DEBUG_VERBOSITY} shows where)"


@contextmanager
def logging_to_stderr(verbosity: int, level: int = logging.WARNING) -> Iterator[None]:
    handler = logging.StreamHandler()
    handler.setFormatter(_LineFormatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S"))
    earlier = log.level
    log.setLevel(logging.DEBUG if verbosity >= _DEBUG_VERBOSITY else level)
    connection_log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    except Exception:
        log.debug("the command failed here", exc_info=True)
        raise
    finally:
        log.removeHandler(handler)
        log.setLevel(earlier)
        connection_log.setLevel(logging.NOTSET)


class _LineFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        record.message = printable_line(record.message)
        return super().formatMessage(record)
