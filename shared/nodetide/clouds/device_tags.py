"""Reads the tags that declare the devices of a group's nodes, on any cloud.

An OCI key may have no period, and an EKS value no comma, brace or quote. So the driver is the first
word of the value, and blanks separate the rest.
"""

import re
from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from nodetide.model.device_sets import DeviceSet, pools_of
from nodetide.model.devices import PLUGIN_RESOURCES, Attribute, Version
from nodetide.model.keys import DEVICES_TAG
from nodetide.model.nodes import NodeShape
from nodetide.model.resources import parse_quantity

_MOST_DEVICES = 256
_KEY = re.compile(rf"{DEVICES_TAG}(-.+)?")
_NEAR_KEY = re.compile(r"\s*nodetide[-/_.:]device", re.IGNORECASE)
_DOMAIN = r"[a-z0-9](?:[-a-z0-9.]{0,61}[a-z0-9])?"
_NAME = re.compile(rf"(?:(capacity|string|int):)?((?:{_DOMAIN}/)?[A-Za-z_][A-Za-z0-9_]{{0,31}})")
_BEFORE_AN_ITEM = re.compile(r"[\s,;]+(?=[^\s,;=]+=)")
_RUN_ON = re.compile(r"=|[,;]|\s(count\b|(capacity|string|int):|\S+:\s|[a-z]\S*\.[a-z]+\b)")
"""In a value, the sign of a further item without its "=", or of a second driver."""
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_VERSION = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}([-+][-+.0-9A-Za-z]+)?")
_FORM = "write the driver and then NAME=VALUE items, as in gpu.nvidia.com count=8 type=gpu"


def read_device_tags(tags: Mapping[str, str]) -> tuple[list[DeviceSet], list[str]]:
    """The declared devices, with a count of zero where none is given, and warnings."""
    sets, faults = [], []
    for key in sorted(filter(_NEAR_KEY.match, tags)):
        try:
            if not _KEY.fullmatch(key):
                raise ValueError(f"the tag for devices is {DEVICES_TAG} or {DEVICES_TAG}-NAME")
            sets.append(_device_set(tags[key]))
        except ValueError as error:
            faults.append(f"tag {key} is skipped: {error}")
    return sets, faults


def with_devices(
    shape: NodeShape, declared: Sequence[DeviceSet], tagged: Container[str] = ()
) -> NodeShape:
    """Adds the devices. A driver replaces its device plugin's resource, unless that is `tagged`."""
    sets, allocatable = [], dict(shape.allocatable)
    for each in declared:
        resource = PLUGIN_RESOURCES.get(each.driver, "")
        sets.append(replace(each, count=each.count or shape.capacity.get(resource, 1)))
        if resource not in tagged:
            allocatable.pop(resource, None)
    return replace(shape, allocatable=allocatable, device_pools=pools_of(sets))


def _device_set(text: str) -> DeviceSet:
    text = re.sub("[\u2018\u2019\u201c\u201d]", '"', text)
    text = re.sub(r"\b(capacity|string|int):\s+", r"\1:", text)
    text = re.sub(r"\s*=\s*", "=", _unquoted(text.strip()).strip(" ,;"))
    driver, *items = _BEFORE_AN_ITEM.split(text)
    if not re.fullmatch(_DOMAIN, driver) or "." not in driver:
        raise ValueError(f"{driver!r} is not a driver's name: {_FORM}")
    count, attributes, capacity, seen = 0, {}, {}, set()
    for given, _, value in (item.partition("=") for item in items):
        if not (match := _NAME.fullmatch(given)):
            raise ValueError(f"{given!r} is not NAME, capacity:NAME, string:NAME or int:NAME")
        if not (value := _unquoted(value)) or _RUN_ON.search(value):
            raise ValueError(f"{given} needs one value: {_FORM}")
        if given in seen:
            raise ValueError(f"{given} is given twice")
        seen.add(given)
        kind, name = match[1], match[2] if "/" in match[2] else f"{driver}/{match[2]}"
        if given.lower() == "count":
            count = int(value) if _INTEGER.fullmatch(value) else 0
            if not 0 < count <= _MOST_DEVICES:
                raise ValueError(f"the count {value!r} is not a number from 1 to {_MOST_DEVICES}")
        elif kind == "capacity":
            parse_quantity(value)
            capacity[name] = value
        else:
            attributes[name] = value if kind == "string" else _attribute(given, kind, value)
    return DeviceSet(driver, count, attributes, capacity=capacity)


def _attribute(name: str, kind: str | None, text: str) -> Attribute:
    if _INTEGER.fullmatch(text):
        return int(text)
    if kind == "int":
        raise ValueError(f"{name} is {text!r}, which is not a whole number")
    if re.fullmatch(r"[0-9.]+[KMGT]i", text):
        raise ValueError(f"{name}={text} needs capacity: before it, or string: if it is text")
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return Version(text) if _VERSION.fullmatch(text) else text


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
