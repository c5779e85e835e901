"""Checks the options that several commands have."""

import sys
from argparse import Namespace

from nodetide.model.durations import parse_non_negative_duration
from nodetide.model.errors import BadInput


def refuse_html_in_terminal(options: Namespace) -> None:
    if options.output == "html" and sys.stdout.isatty():
        raise BadInput(
            f"-o html writes a web page, not text for a terminal: add > {options.command}.html"
        )


def seconds_of(option: str, text: str) -> float:
    try:
        return parse_non_negative_duration(text)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None
