"""The CEL environment of device selectors: the library's, with Kubernetes' quantity and semver.

The library has no custom types, so each of those is bytes: a tag, then a form that equal values
share. Importing this loads the library.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from nodetide.model.resources import LARGEST, parse_quantity

_NUMBER = "(?:0|[1-9][0-9]*)"
_PART = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_PART}(?:\.{_PART})*)?)"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)

FUNCTIONS: set[str] = set()
"""The names of those that are declared here."""


def quantity(text: str) -> bytes:
    if text != text.strip():
        raise ValueError(f"{text!r} is not a quantity")
    return _from_amount(parse_quantity(text))


def semver(text: str) -> bytes:
    if not (match := _SEMVER.fullmatch(text)):
        raise ValueError(f"{text!r} is not a semantic version")
    return f"v{match[1]}".encode()


def _from_amount(amount: Fraction) -> bytes:
    return f"q{amount}".encode()


def _untagged(value: bytes, tag: bytes) -> str:
    if not value.startswith(tag):
        raise ValueError("a quantity and a version are mixed up")
    return value[1:].decode()


def _amount(value: bytes | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else _untagged(value, b"q"))


def _precedence(value: bytes) -> tuple[Any, ...]:
    release, _, early = _untagged(value, b"v").partition("-")
    parts = [(0, int(each)) if each.isdecimal() else (1, each) for each in early.split(".")]
    return (*map(int, release.split(".")), not early, parts)


def _compare(left: bytes, right: bytes) -> int:
    order: Callable[[bytes], Any] = _amount if left.startswith(b"q") else _precedence
    return int(order(left) > order(right)) - int(order(left) < order(right))


def _integer(value: bytes) -> int:
    amount = _amount(value)
    if amount.denominator != 1 or abs(amount) > LARGEST:
        raise ValueError("cannot convert the quantity to an integer")
    return int(amount)


def _succeeds(convert: Callable[[Any], object]) -> Callable[[Any], bool]:
    def attempt(value: Any) -> bool:
        try:
            convert(value)
        except ValueError:
            return False
        return True

    return attempt


def _declared(
    name: str, result: cel.Type, run: Callable[..., object], *signatures: list[cel.Type]
) -> cel.FunctionDecl:
    """It is a method if it starts with a quantity or a version."""
    FUNCTIONS.add(name)
    overloads = [
        cel.Overload(f"{name}_{number}", result, each, is_member=each[0] == _OURS, impl=run)
        for number, each in enumerate(signatures)
    ]
    return cel.FunctionDecl(name, overloads)


_OURS, _BOOL, _INT, _STRING = cel.Type.BYTES, cel.Type.BOOL, cel.Type.INT, cel.Type.STRING
_ONE, _TWO, _WITH_INT = [_OURS], [_OURS, _OURS], [_OURS, _INT]

ENVIRONMENT = cel.NewEnv(
    variables={"device": cel.Type.Map(_STRING, cel.Type.DYN)},
    extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
    functions=[
        _declared("quantity", _OURS, quantity, [_STRING]),
        _declared("isQuantity", _BOOL, _succeeds(quantity), [_STRING]),
        _declared("sign", _INT, lambda a: _compare(a, quantity("0")), _ONE),
        _declared(
            "add", _OURS, lambda a, b: _from_amount(_amount(a) + _amount(b)), _TWO, _WITH_INT
        ),
        _declared(
            "sub", _OURS, lambda a, b: _from_amount(_amount(a) - _amount(b)), _TWO, _WITH_INT
        ),
        _declared("isInteger", _BOOL, _succeeds(_integer), _ONE),
        _declared("asInteger", _INT, _integer, _ONE),
        _declared("asApproximateFloat", cel.Type.DOUBLE, lambda a: float(_amount(a)), _ONE),
        _declared("semver", _OURS, semver, [_STRING]),
        _declared("isSemver", _BOOL, _succeeds(semver), [_STRING]),
        _declared("major", _INT, lambda a: _precedence(a)[0], _ONE),
        _declared("minor", _INT, lambda a: _precedence(a)[1], _ONE),
        _declared("patch", _INT, lambda a: _precedence(a)[2], _ONE),
        _declared("compareTo", _INT, _compare, _TWO),
        _declared("isGreaterThan", _BOOL, lambda a, b: _compare(a, b) > 0, _TWO),
        _declared("isLessThan", _BOOL, lambda a, b: _compare(a, b) < 0, _TWO),
    ],
)
