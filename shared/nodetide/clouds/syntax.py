"""Validates the labels, taints and amounts that people write in tags and user data.

Every function follows Kubernetes' rules, and raises ValueError saying what is wrong.
"""

import re

from nodetide.model.resources import parse_amount
from nodetide.model.selectors import NO_EXECUTE, NO_SCHEDULE, PREFER_NO_SCHEDULE, Taint

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")
_VALUE = re.compile(f"(?:{_NAME})?")
_EFFECTS = {
    NO_SCHEDULE: NO_SCHEDULE,
    NO_EXECUTE: NO_EXECUTE,
    PREFER_NO_SCHEDULE: PREFER_NO_SCHEDULE,
    "NO_SCHEDULE": NO_SCHEDULE,
    "NO_EXECUTE": NO_EXECUTE,
    "PREFER_NO_SCHEDULE": PREFER_NO_SCHEDULE,
}


def label_value(key: str, value: str) -> str:
    _check_key(key)
    if not _VALUE.fullmatch(value):
        raise ValueError(f"{value!r} is not a value that Kubernetes allows")
    return value


def taint(key: str, value_and_effect: str) -> Taint:
    """Parses `VALUE:EFFECT`, with Kubernetes' spelling of the effect or EKS's."""
    value, colon, effect = value_and_effect.rpartition(":")
    if not colon or effect not in _EFFECTS:
        raise ValueError(
            f"{value_and_effect!r} is not VALUE:EFFECT or :EFFECT, "
            f"with an effect of {NO_SCHEDULE}, {NO_EXECUTE} or {PREFER_NO_SCHEDULE}"
        )
    return Taint(key, label_value(key, value), _EFFECTS[effect])


def amount(resource: str, text: str) -> int:
    _check_key(resource)
    parsed = parse_amount(resource, text)
    if parsed < 0:
        raise ValueError(f"{text!r} is negative")
    return parsed


def _check_key(key: str) -> None:
    if not _KEY.fullmatch(key):
        raise ValueError(f"{key!r} is not a name that Kubernetes allows")
