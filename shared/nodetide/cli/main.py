"""The entry point: runs one command, and turns any error into one line and an exit status."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from nodetide.cli.arguments import parse_command_line
from nodetide.cli.common.messages import describe_error, tell
from nodetide.model.errors import BadInput
from nodetide.model.text import shortened

_FAILED = 1
_BAD_INPUT = 2
# As a shell reports a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(arguments: Sequence[str] | None = None) -> int:
    demo = False
    try:
        with _signals_interrupting():
            options = parse_command_line(sys.argv[1:] if arguments is None else arguments)
            demo = options.demo
            command = import_module(f"nodetide.cli.commands.{options.command}")
            status: int | None = command.execute(options)
            sys.stdout.flush()
    except KeyboardInterrupt:
        tell("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # Otherwise Python reports the error again when it flushes standard output at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        tell(shortened(describe_error(error, demo=demo)))
        return _BAD_INPUT if isinstance(error, BadInput) else _FAILED
    return status or 0


@contextmanager
def _signals_interrupting() -> Iterator[None]:
    """Makes SIGTERM act as Ctrl-C. SIGINT is set too, as shells ignore it in background jobs."""
    numbers = (signal.SIGINT, signal.SIGTERM)
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
