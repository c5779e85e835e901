"""The general types of flag value. Each parses a flag's text, and writes the value back as text."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from nodetide.model.durations import format_duration, parse_duration, parse_non_negative_duration
from nodetide.model.scoring import DEFAULT_WEIGHTS, MOST_WEIGHT, STRATEGIES, Scoring

MILLICORES_PER_CORE = 1000
BYTES_PER_GIB = 2**30
EXPANDERS = ("price", "least-waste", "most-pods", "least-nodes", "random", "priority")

_IN_CONFIG_MAP = "configmap:"
_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_FALSE = ("0", "f", "F", "false", "False", "FALSE")
_QUANTITY = re.compile(r"\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?\d+)?")
_URL = re.compile(
    r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:(?P<port>\d{1,5}))?(/[\w./%@=:~-]*)?", re.ASCII
)
_SCORED_RESOURCE = re.compile(
    r"cpu|memory|ephemeral-storage|hugepages-\w+|[a-z0-9.-]+/[\w.-]+", re.ASCII
)
_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


class Bounds(Struct, frozen=True):
    minimum: int
    maximum: int


class Source(Struct, frozen=True):
    """The file or the ConfigMap that a flag names. It is false if the flag names neither."""

    file: str = ""
    config_map: str = ""

    def __bool__(self) -> bool:
        return bool(self.file or self.config_map)

    def __str__(self) -> str:
        return _IN_CONFIG_MAP + self.config_map if self.config_map else self.file


@dataclass(frozen=True)
class FlagType:
    name: str
    parse: Callable[[str], Any]
    """Raises ValueError, with a message that quotes the value."""
    spell: Callable[[Any], list[str]] = lambda value: [str(value)]
    """Returns the value as text, with one item for each use of the flag."""
    merge: Callable[[Any, Any], Any] | None = None
    """How a repeated flag adds to its earlier value. Without this, the last one wins."""
    plain: bool = False
    """True for a boolean or a number without a unit, which JSON output shows as it is."""


def _boolean(text: str) -> bool:
    if text not in _TRUE + _FALSE:
        raise ValueError(f"{text!r} is neither true nor false")
    return text in _TRUE


def _integer(text: str) -> int:
    # Go reads a leading zero as octal.
    literal = re.sub(r"^([+-]?)0(?=[0-9])", r"\g<1>0o", text)
    try:
        value = int(literal, 0)
    except ValueError:
        raise ValueError(f"{text!r} is not a whole number") from None
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{text!r} is out of range")
    return value


def _number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is not a number")
    return value


def _within(parse: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def parse_within(text: str) -> float:
        value = parse(text)
        if not low <= value <= high:
            expected = f"{low:g} or more" if high == math.inf else f"between {low:g} and {high:g}"
            raise ValueError(f"{text!r} is not {expected}")
        return value

    return parse_within


def _period(text: str) -> float:
    seconds = parse_duration(text)
    if seconds < 0.001:
        raise ValueError(f"{text!r} is not a positive duration of 1ms or more")
    return seconds


def _object_name(text: str) -> str:
    if not _OBJECT_NAME.fullmatch(text):
        raise ValueError(f"{text!r} is not a Kubernetes name (lower-case letters, digits, - and .)")
    return text


def _name_pattern(text: str) -> str:
    if not _OBJECT_NAME.fullmatch(re.sub(r"[*?]", "a", text)):
        raise ValueError(f"{text!r} is not a Kubernetes name, or a pattern of one such as pr-*")
    return text


def _source(text: str) -> Source:
    if text.startswith(_IN_CONFIG_MAP):
        return Source(config_map=_object_name(text.removeprefix(_IN_CONFIG_MAP)))
    return Source(file=text)


def _config_map(text: str) -> Source:
    if _source(text).file:
        raise ValueError(f"{text!r} is not of the form configmap:NAME")
    return _source(text)


def _url(text: str) -> str:
    """The text is never quoted, since it may hold a password."""
    if re.search("@(?!base64/)", text):
        raise ValueError("credentials go in NODETIDE_PUSH_AUTH, not in the URL")
    found = _URL.fullmatch(text)
    if text and not (found and int(found["port"] or 0) < 2**16):
        raise ValueError("it is not of the form http[s]://HOST[:PORT][/PATH]")
    return text.rstrip("/")


def _cloud(text: str) -> str:
    if text not in ("aws", "oci", "oci-oke"):
        raise ValueError(f"{text!r} is not supported: the providers are aws and oci")
    return text.removesuffix("-oke")


def split_items(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",") if item.strip())


def _keys(text: str) -> tuple[str, ...]:
    keys = split_items(text)
    for key in keys:
        if not re.fullmatch(r"[A-Za-z0-9._/-]+", key):
            raise ValueError(f"{key!r} is not a key such as example.com/name (no value or effect)")
    return keys


def split_fields(text: str, form: str) -> list[str]:
    count = form.count(":") + 1
    fields = [part.strip() for part in text.split(":", count - 1)]
    if len(fields) != count or not all(fields):
        raise ValueError(f"{text!r} is not of the form {form}")
    return fields


def _decimal(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def parse_bounds(low: str, high: str, unit: int = 1) -> Bounds:
    minimum, maximum = _decimal(low), _decimal(high)
    if minimum < 0:
        raise ValueError(f"the minimum {low} is negative")
    if minimum > maximum:
        raise ValueError(f"the minimum {low} is above the maximum {high}")
    return Bounds(minimum * unit, maximum * unit)


def _total(unit: int) -> FlagType:
    def parse(text: str) -> Bounds:
        low, high = split_fields(text, "MIN:MAX")
        return parse_bounds(low, high, unit)

    return FlagType("MIN:MAX", parse, lambda b: [f"{b.minimum // unit}:{b.maximum // unit}"])


def _gpu_total(text: str) -> dict[str, Bounds]:
    gpu_type, low, high = split_fields(text, "TYPE:MIN:MAX")
    return {gpu_type: parse_bounds(low, high)}


def _expanders(text: str) -> tuple[str, ...]:
    names = split_items(text) or (text,)
    for name in names:
        if name not in EXPANDERS:
            fault = "is not supported" if name == "grpc" else "is not an expander"
            raise ValueError(f"{name!r} {fault}: choose from {', '.join(EXPANDERS)}")
        if names.count(name) > 1:
            raise ValueError(f"{name!r} is named twice")
    return names


def _scoring(text: str) -> Scoring | None:
    if not (items := split_items(text)):
        return None
    strategy = {each.lower(): each for each in STRATEGIES}.get(items[0].lower())
    if strategy is None:
        raise ValueError(f"{items[0]!r} is neither {' nor '.join(STRATEGIES)}")
    weights: dict[str, int] = {}
    for item in items[1:]:
        name, _, weight = (part.strip() for part in item.partition("="))
        if not _SCORED_RESOURCE.fullmatch(name):
            raise ValueError(f"{name!r} is not a resource such as cpu, memory or nvidia.com/gpu")
        if name in weights:
            raise ValueError(f"{name!r} is named twice")
        if not re.fullmatch("[0-9]{1,3}", weight) or not 1 <= int(weight) <= MOST_WEIGHT:
            raise ValueError(f"{item!r} needs a weight from 1 to {MOST_WEIGHT}, as in {name}=1")
        weights[name] = int(weight)
    return Scoring(strategy, tuple(sorted(weights.items())) or DEFAULT_WEIGHTS)


def _drain_tiers(text: str) -> tuple[tuple[int, int], ...]:
    tiers: dict[int, int] = {}
    for item in split_items(text):
        priority, seconds = map(_decimal, split_fields(item, "PRIORITY:SECONDS"))
        if seconds < 0:
            raise ValueError(f"{item!r} has a negative grace period")
        if priority in tiers:
            raise ValueError(f"priority {priority} is named twice")
        tiers[priority] = seconds
    return tuple(sorted(tiers.items()))


def _feature_gates(text: str) -> dict[str, bool]:
    pairs = [item.partition("=") for item in split_items(text)]
    if not all(name and equals for name, equals, _ in pairs):
        raise ValueError(f"{text!r} is not of the form NAME=true,NAME=false")
    return {name.strip(): _boolean(value.strip()) for name, _, value in pairs}


def _quantity(text: str) -> str:
    if not _QUANTITY.fullmatch(text):
        raise ValueError(f"{text!r} is not a quantity such as 512 or 1Mi")
    return text


def _spell_number(value: float) -> list[str]:
    return [repr(value).removesuffix(".0")]


def _spell_duration(seconds: float) -> list[str]:
    return [format_duration(seconds)]


def join_items(items: Iterable[str]) -> list[str]:
    text = ",".join(items)
    return [text] if text else []


def append_new(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(earlier + later))


def _update(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    return earlier | later


BOOLEAN = FlagType("bool", _boolean, lambda value: [str(value).lower()], plain=True)
INTEGER = FlagType("int", _integer, plain=True)
COUNT = FlagType("int", _within(_integer, 0, math.inf), plain=True)
NUMBER = FlagType("float", _number, _spell_number, plain=True)
AMOUNT = FlagType("float", _within(_number, 0, math.inf), _spell_number, plain=True)
SHARE = FlagType("0 to 1", _within(_number, 0, 1), _spell_number, plain=True)
PERCENTAGE = FlagType("0 to 100", _within(_number, 0, 100), _spell_number, plain=True)
DURATION = FlagType("duration", parse_non_negative_duration, _spell_duration)
DELAY = FlagType("duration", parse_duration, _spell_duration)
"""A negative one means no delay, as in Cluster Autoscaler."""
PERIOD = FlagType("duration", _period, _spell_duration)
QUANTITY = FlagType("quantity", _quantity)
TEXT = FlagType("string", str)
URL = FlagType("URL", _url)
OBJECT_NAME = FlagType("name", _object_name)
SOURCE = FlagType("FILE or configmap:NAME", _source)
CONFIG_MAP = FlagType("configmap:NAME", _config_map)
NAME_PATTERNS = FlagType(
    "PATTERN,...", lambda text: tuple(map(_name_pattern, split_items(text))), join_items, append_new
)
CLOUD = FlagType("string", _cloud)
NAMES = FlagType("NAME,...", split_items, join_items, append_new)
KEYS = FlagType("KEY", _keys, list, append_new)
CORES = _total(MILLICORES_PER_CORE)
GIBIBYTES = _total(BYTES_PER_GIB)
GPUS = FlagType(
    "TYPE:MIN:MAX",
    _gpu_total,
    lambda totals: [f"{name}:{b.minimum}:{b.maximum}" for name, b in totals.items()],
    _update,
)
EXPANDER_CHAIN = FlagType("NAME,...", _expanders, join_items)
SCORING = FlagType("STRATEGY,RESOURCE=WEIGHT,...", _scoring, lambda given: [str(given or "")])
DRAIN_TIERS = FlagType(
    "PRIORITY:SECONDS,...",
    _drain_tiers,
    lambda tiers: join_items(f"{priority}:{seconds}" for priority, seconds in tiers),
)
FEATURE_GATES = FlagType("NAME=bool,...", _feature_gates)
