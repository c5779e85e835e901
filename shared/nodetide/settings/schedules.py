"""Parses and writes the value of --schedule."""

import re
from collections.abc import Sequence
from datetime import datetime
from difflib import get_close_matches

from cronsim import CronSim, CronSimError
from msgspec.structs import replace

from nodetide.model.windows import Window, zone_names
from nodetide.settings.values import FlagType, append_new

WINDOW_KEYS = ("start", "end", "zone")
_KEYS = (*WINDOW_KEYS, "min", "scale-down", "sleep")
_EXAMPLE = "start=30_7_*_*_mon-fri,end=0_19_*_*_*,zone=Europe/Berlin,min=workers:3"
# Cron has commas of its own, but no equals sign.
_SEPARATOR = re.compile(r",(?=[^,=]*=)")
_ANY_DAY = datetime(2025, 1, 1)


def _window(text: str) -> Window:
    given = parts_of(text, _KEYS, "min", _EXAMPLE)
    window = window_of(text, given, _EXAMPLE)
    if not (given["min"] or given["scale-down"] or given["sleep"]):
        raise ValueError(f"{text!r} does nothing: add min=GROUP:SIZE, scale-down=off or sleep=off")
    for key in ("scale-down", "sleep"):
        if given[key] not in ([], ["off"]):
            raise ValueError(f"{key} can only be off, not {given[key][0]!r}")
    return replace(
        window,
        minimums=_minimums(given["min"]),
        forbids_scale_down=bool(given["scale-down"]),
        forbids_sleep=bool(given["sleep"]),
    )


def window_of(text: str, given: dict[str, list[str]], example: str) -> Window:
    """Returns a window with only its start, end and zone set."""
    if missing := [key for key in WINDOW_KEYS if not given[key]]:
        raise ValueError(f"{text!r} lacks {' and '.join(missing)}, as in {example}")
    window = Window(
        _cron("start", given["start"][0]), _cron("end", given["end"][0]), _zone(given["zone"][0])
    )
    if next(window.spans(_ANY_DAY.timestamp()), None) is None:
        raise ValueError(f"{text!r} never opens, as it ends whenever it starts")
    return window


def parts_of(text: str, keys: Sequence[str], repeatable: str, example: str) -> dict[str, list[str]]:
    """Returns the values of each key in KEY=VALUE,KEY=VALUE."""
    given: dict[str, list[str]] = {key: [] for key in keys}
    for part in _SEPARATOR.split(text):
        key, equals, value = map(str.strip, part.partition("="))
        if not equals or key not in given:
            raise ValueError(f"{part!r} does not set one of {', '.join(keys)}, as in {example}")
        if given[key] and key != repeatable:
            raise ValueError(f"{key} is set twice: give each a flag of its own")
        given[key].append(value)
    if any(len(_fields(each)) == 1 for each in given["start"] + given["end"]):
        raise ValueError(
            f"{text!r} has a cron expression of one field: quote the value, or write _ for a space"
        )
    return given


def _fields(cron: str) -> list[str]:
    return cron.replace("_", " ").split()


def _cron(key: str, text: str) -> str:
    if len(_fields(text)) != 5:
        raise ValueError(f"{key} {text!r} is not five fields: minute, hour, day, month and weekday")
    cron = " ".join(_fields(text))
    try:
        first = next(CronSim(cron, _ANY_DAY), None)
    except CronSimError as error:
        raise ValueError(f"{key} {text!r} has a {str(error).lower()}") from None
    if first is None:
        raise ValueError(f"{key} {text!r} matches no date")
    return cron


def _zone(text: str) -> str:
    names = zone_names()
    if text in names:
        return text
    nearest = [name for name in names if f"/{name}".lower().endswith(f"/{text}".lower())]
    nearest += get_close_matches(text, names, n=1, cutoff=0.8)
    hint = f"(did you mean {nearest[0]}?)" if nearest else "such as Europe/Berlin or UTC"
    raise ValueError(f"{text!r} is not a time zone {hint}")


def _minimums(texts: list[str]) -> tuple[tuple[str, int], ...]:
    sizes: dict[str, int] = {}
    for text in texts:
        if not (match := re.fullmatch(r"([^:]+):([0-9]{1,9})", text)):
            raise ValueError(f"min {text!r} is not of the form GROUP:SIZE (repeat min= for more)")
        if match[1] in sizes:
            raise ValueError(f"group {match[1]} has two minimums in one window")
        sizes[match[1]] = int(match[2])
    return tuple(sizes.items())


def spell_window(window: Window) -> str:
    """Writes the window as one word, so that it needs no quotes in a string of arguments."""
    return ",".join(
        [
            f"start={window.start.replace(' ', '_')}",
            f"end={window.end.replace(' ', '_')}",
            f"zone={window.zone}",
            *(f"min={group}:{size}" for group, size in window.minimums),
            *(["scale-down=off"] if window.forbids_scale_down else []),
            *(["sleep=off"] if window.forbids_sleep else []),
        ]
    )


WINDOWS = FlagType(
    "WINDOW",
    lambda text: (_window(text),),
    lambda windows: [spell_window(each) for each in windows],
    append_new,
)
