"""Checks the options that several commands have."""

from nodetide.model.durations import parse_non_negative_duration
from nodetide.model.errors import BadInput


def seconds_of(option: str, text: str) -> float:
    try:
        return parse_non_negative_duration(text)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None
