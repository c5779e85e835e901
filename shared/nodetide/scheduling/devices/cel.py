"""A CEL selector, compiled, with what it reads of a device and the most that it can cost.

The library shows no syntax tree, so both are read from the text, and both err on the high side.
Importing this loads the library.
"""

import math
import re
from functools import lru_cache

import re2

from nodetide.model.devices import Device, Version
from nodetide.scheduling.devices.cel_functions import ENVIRONMENT, FUNCTIONS, quantity, semver

LONGEST = 10 * 1024
"""The API server's own limit."""
MOST_COST = 50_000_000
"""For one device, in operations on one character."""

_TO_START, _TO_CALL_PYTHON = 100_000, 8_000
"""What an evaluation, and each call of one of our functions, cost in the same terms."""
_MOST_ITERATIONS = 10_000
"""Of all comprehensions together. The library stops there."""
_LONGEST_ATTRIBUTE = 64
_MOST_ATTRIBUTES = 32

_QUOTES = ('"""', "'''", '"', "'")
_COMMENT_OR_STRING = re.compile(
    "|".join(
        [
            r"//[^\n]*",
            *(rf"\b[bB]?[rR]{quote}.*?{quote}" for quote in _QUOTES),
            *(rf"(?:\b[bB])?{quote}(?:\\.|[^\\])*?{quote}" for quote in _QUOTES),
        ]
    ),
    re.DOTALL,
)
# The rest are for the outline: the text without spare spaces, and with $0, $1... for its strings.
_DOMAIN = r"device\.(?:attributes|capacity)\[\$\d+\]"
_ALIAS = re.compile(rf"cel\.bind\((\w+),{_DOMAIN},")
_LOOP = re.compile(r"\.(?:all|exists|exists_one|map|filter)\(")
_VARIABLE = re.compile(r"\.(?:all|exists|exists_one|map|filter|bind|optMap|optFlatMap)\(+(\w+)")


class Unsupported(Exception):
    """Its message is a noun phrase for what is not simulated."""


class Selector:
    def __init__(self, expression: str) -> None:
        """Raises Unsupported."""
        if len(expression) > LONGEST:
            raise Unsupported(f"a CEL selector of over {LONGEST:,} characters")
        try:
            outline, literals = _outline(expression)
            self._strings = [_value(each) for each in literals]
            # Before compiling, since types can grow as values do.
            self.cost = _cost(outline, self._strings)
            if self.cost > MOST_COST:
                raise Unsupported("a CEL selector that may cost too much")
            ENVIRONMENT.compile(expression)
            # Kubernetes gives an empty map for an unknown domain, though `in` does not find it.
            lenient = re.sub(r"\bdevice\.(attributes|capacity)\[", r"device.\1OrEmpty[", outline)
            text = re.sub(r"\$(\d+)", lambda found: f" {literals[int(found[1])]} ", lenient)
            self._program = ENVIRONMENT.compile(text)
        except (IndexError, RuntimeError, ValueError) as error:
            raise Unsupported(f"CEL that cannot be compiled here ({_brief(error)})") from None
        self.reads = _names_read(outline, self._strings)
        """The attributes and capacities, without domains, whose values matter. None for all."""

    def evaluate(self, driver: str, device: Device) -> bool | str:
        """Whether the device matches, or the error that the expression ends in."""
        try:
            attributes = {
                name: semver(value.version) if isinstance(value, Version) else value
                for name, value in device.attributes.items()
            }
            capacity = {name: quantity(value) for name, value in device.capacity.items()}
            fields: dict[str, object] = {"driver": driver, "allowMultipleAllocations": False}
            for field, values in (("attributes", attributes), ("capacity", capacity)):
                domains: dict[str, dict[str, object]] = {}
                for qualified, value in values.items():
                    domain, _, name = qualified.partition("/")
                    domains.setdefault(domain, {})[name] = value
                fields[field] = domains
                fields[f"{field}OrEmpty"] = {each: {} for each in self._strings} | domains
            result = self._program.eval(data={"device": fields})
        except (RuntimeError, ValueError) as error:
            return _brief(error)
        if result.type().name() == "ERROR":
            return _brief(result.value())
        return result.value() if result.type().name() == "BOOL" else "its result is not a boolean"


@lru_cache(maxsize=1024)
def compiled(expression: str) -> Selector | str:
    """The selector, or what about it is not simulated."""
    try:
        return Selector(expression)
    except Unsupported as unsupported:
        return str(unsupported)


def _brief(error: object) -> str:
    line = str(error).partition("\n")[0]
    return re.sub(r"^(?:[A-Z_]+: |<input>:[-\d]+:[-\d]+: )*", "", line)[:120]


def _outline(expression: str) -> tuple[str, list[str]]:
    literals: list[str] = []

    def numbered(found: re.Match[str]) -> str:
        if found[0].startswith("//"):
            return " "
        literals.append(found[0])
        return f" ${len(literals) - 1} "

    words = " ".join(_COMMENT_OR_STRING.sub(numbered, expression).split())
    return re.sub(r"(?<![\w$]) | (?![\w$])", "", words), literals


def _value(literal: str) -> str:
    if literal[0] in _QUOTES and "\\" not in literal and not literal.startswith(_QUOTES[:2]):
        return literal[1:-1]
    return str(ENVIRONMENT.compile(literal).eval().value())


def _names_read(outline: str, strings: list[str]) -> frozenset[str] | None:
    """None if any use of `device` asks for more than the driver, one name, or its presence."""
    aliases = _ALIAS.findall(outline)
    domain = rf"\b(?:{'|'.join([_DOMAIN, *aliases])})"
    by_name = re.compile(rf"{domain}(?:\.\??(\w++)(?!\()|\[\??\$(\d+)\])")
    names = frozenset(name or strings[int(number)] for name, number in by_name.findall(outline))
    rest = by_name.sub("?", _ALIAS.sub("?", outline))
    rest = re.sub(rf"\bin (?:{domain}|device\.(?:attributes|capacity))(?![\w.\[])", "?", rest)
    rest = re.sub(r"\bdevice\.driver\b", "?", rest)
    return None if re.search(rf"\b(?:{'|'.join(['device', *aliases])})\b", rest) else names


def _cost(outline: str, strings: list[str]) -> float:
    """Iterations, times the largest value that can be built, times the operations on it."""
    words = re.findall(r"\w+", outline)
    size = max([_LONGEST_ATTRIBUTE, *map(len, strings)]) * (1 + outline.count("+"))
    # Each use of a variable may copy its value.
    size *= math.prod(max(1, words.count(name) - 1) for name in _VARIABLE.findall(outline))
    for _ in range(words.count("replace") + words.count("join")):
        size = min(size * size, MOST_COST)
    longest_list = size if "split" in words else max(_MOST_ATTRIBUTES, outline.count(",") + 1)
    longest_list *= 1 + outline.count("+")
    iterations = min(longest_list ** len(_LOOP.findall(outline)), _MOST_ITERATIONS)
    patterns = re.findall(r"\.matches\(\$(\d+)\)", outline)
    if len(patterns) < words.count("matches") or ".format(" in outline:
        raise Unsupported("CEL that formats a string or computes a regular expression")
    each, operations = iterations * size, len(words)
    for number in patterns:
        if each * operations <= MOST_COST:
            operations += _instructions(strings[int(number)])
    calls = iterations * sum(word in FUNCTIONS for word in words)
    return float(min(_TO_START + each * operations + calls * _TO_CALL_PYTHON, MOST_COST + 1))


def _instructions(pattern: str) -> int:
    options = re2.Options()
    options.log_errors, options.max_mem = False, 2**18
    try:
        return int(re2.compile(pattern, options).programsize)
    except re2.error:
        raise Unsupported("a regular expression that is malformed or too large") from None
