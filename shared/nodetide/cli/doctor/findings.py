"""The result of one check."""

from typing import Literal

from msgspec import Struct

Status = Literal["ok", "warning", "fault"]


class Finding(Struct, frozen=True):
    """Its JSON form is public, so only add fields."""

    status: Status
    check: str
    message: str
    fix: str | None = None


def ok(check: str, message: str) -> Finding:
    return Finding("ok", check, message)


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding("warning", check, message, fix)


def fault(check: str, message: str, fix: str) -> Finding:
    return Finding("fault", check, message, fix)
