"""Drops stored times that lie in the future, as after a wrong clock or an edit by hand."""

from typing import Any

from msgspec import Struct, structs

from nodetide.model.nodes import NodeShape
from nodetide.model.state import State

_CLOCK_SKEW = 60
_LONGEST_WAIT = 86_400
_DUE_TIMES = ("due_at", "retry_at")
_DROPPED: Any = object()


def without_future_times(state: State, now: float) -> State:
    """Returns the state without them.

    An optional field gets its default. A record that requires the field is dropped.
    """
    cleaned: State = _cleaned(state, "", now)
    return cleaned


def _cleaned(value: Any, name: str, now: float) -> Any:
    if isinstance(value, int | float):
        is_time = name.rpartition("_")[2] in ("at", "since")
        latest = now + (_LONGEST_WAIT if name in _DUE_TIMES else _CLOCK_SKEW)
        return _DROPPED if is_time and value > latest else value
    if isinstance(value, dict):
        pairs = ((key, _cleaned(each, name, now)) for key, each in value.items())
        return {key: each for key, each in pairs if each is not _DROPPED}
    if isinstance(value, tuple) and value and isinstance(value[0], Struct):
        return tuple(each for part in value if (each := _cleaned(part, name, now)) is not _DROPPED)
    if not isinstance(value, Struct) or isinstance(value, NodeShape):
        return value
    fields = {key: _cleaned(each, key, now) for key, each in structs.asdict(value).items()}
    try:
        return type(value)(**{key: each for key, each in fields.items() if each is not _DROPPED})
    except TypeError:
        return _DROPPED
