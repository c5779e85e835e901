"""The options and the error handling of `make deploy` and `make invoke-remote`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError

from nodetide.model.errors import NodetideError


def deploy_parser(command: str) -> argparse.ArgumentParser:
    parser = _stack_parser(command)
    parser.add_argument("--args")
    parser.add_argument("--params", type=Path)
    parser.add_argument("--rbac", choices=["apply", "print"], default="apply")
    return parser


def invoke_parser(command: str) -> argparse.ArgumentParser:
    parser = _stack_parser(command)
    parser.add_argument("--event", default="")
    return parser


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Exits with a one-line message, in place of a traceback, on an expected error."""
    try:
        yield
    except (NodetideError, BotoCoreError, ClientError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")


def _stack_parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=command)
    parser.add_argument("--cluster", default="")
    parser.add_argument("--stack", default="")
    return parser
