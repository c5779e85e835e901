"""Prints to a terminal or a pipe. No text is read as markup, as names come from the cluster."""

import errno
import io
import os
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from nodetide.cli.common.messages import printable_line
from nodetide.cli.common.wording import describe_mode
from nodetide.model.mode import Mode

# Wide enough that a pipe gets each row on one line, for grep.
_PIPE_WIDTH = 1000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Leaves a closed pipe to `main`, which treats it alike for text and JSON."""
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def new_console(*, wrap_in_pipes: bool = False) -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = _Console(highlight=False)
    if not (console.is_terminal or wrap_in_pipes):
        console.width = _PIPE_WIDTH
    return console


def print_heading(console: Console, text: str) -> None:
    console.print()
    print_line(console, text, style="bold")


def print_line(console: Console, text: str, *, depth: int = 0, style: str = "") -> None:
    indent = "  " * depth
    wrapped = textwrap.fill(
        printable_line(text),
        console.width,
        initial_indent=indent,
        subsequent_indent=f"{indent}    " if depth else "",
        break_long_words=False,
        break_on_hyphens=False,
    )
    console.print(Text(wrapped, style), soft_wrap=True)


def print_table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints an indented table. A header that starts with > marks a column of numbers."""
    columns = (
        Column(h[1:], justify="right", no_wrap=True) if h[:1] == ">" else Column(h, overflow="fold")
        for h in headers
    )
    table = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*(Text(printable_line(cell)) for cell in row))
    for segments in console.render_lines(Padding.indent(table, 2), pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def print_mode(console: Console, mode: Mode) -> None:
    if mode.message:
        print_line(console, describe_mode(mode), style="yellow")
        console.print()
