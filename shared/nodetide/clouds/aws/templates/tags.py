"""Cluster Autoscaler's node-template tags, on an Auto Scaling group or a managed node group."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct, field

from nodetide.clouds import syntax
from nodetide.clouds.device_tags import read_device_tags
from nodetide.model.device_sets import DeviceSet
from nodetide.model.durations import parse_non_negative_duration
from nodetide.model.keys import MAX_NODE_AGE_TAG
from nodetide.model.resources import Resources
from nodetide.model.selectors import Labels, Taint

# Cluster Autoscaler finds these anywhere in a key, and some tools do put a prefix before them.
_TEMPLATE_TAG = re.compile(
    r"k8s\.io/cluster-autoscaler/(?:node-template/|(?=resources/))"
    r"(label|taint|resources|autoscaling-options)/(.*)"
)
_NEAR_MISS = re.compile(
    r"cluster-autoscaler/(?:node[-_]?templates?/(?:(label|taint|resource)s?/)?"
    r"|(label|taint|resource)s?/)(.+)",
    re.IGNORECASE,
)
_NEAR_OPTION = re.compile(
    r"cluster-autoscaler/(?:node[-_]?templates?/)?(?:auto[-_]?scaling[-_]?)?options?/",
    re.IGNORECASE,
)
_PREFIX = "k8s.io/cluster-autoscaler/node-template/"


def _fraction(text: str) -> float:
    if (
        not re.fullmatch(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text)
        or float(text) > 1
    ):
        raise ValueError(f"{text!r} is not a number from 0 to 1")
    return float(text)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ValueError(f"{text!r} is not true or false")
    return text.lower() in ("true", "t", "1")


_OPTION_PARSERS: dict[str, Callable[[str], float | bool]] = {
    "scale_down_utilization_threshold": _fraction,
    "scale_down_gpu_utilization_threshold": _fraction,
    "scale_down_unneeded_time": parse_non_negative_duration,
    "scale_down_unready_time": parse_non_negative_duration,
    "max_node_provision_time": parse_non_negative_duration,
    "max_node_startup_time": parse_non_negative_duration,
    "ignore_daemonsets_utilization": _boolean,
}
_OPTIONS = {option.replace("_", ""): option for option in _OPTION_PARSERS}


class TemplateTags(Struct):
    labels: Labels = field(default_factory=dict)
    taints: dict[str, Taint] = field(default_factory=dict)
    resources: Resources = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    """By field of GroupOptions."""
    devices: list[DeviceSet] = field(default_factory=list)
    near_misses: dict[str, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def read_tags(*weakest_first: Mapping[str, str]) -> TemplateTags:
    """Reads the tags of each mapping. A later one overrides an earlier one."""
    found = TemplateTags()
    for tags in weakest_first:
        # Of a resource's two spellings, the one that Cluster Autoscaler reads comes last and wins.
        for key in sorted(tags, key=lambda key: ("node-template/" in key, key)):
            try:
                _read_tag(found, key, tags[key].strip())
            except ValueError as error:
                found.faults.append(f"tag {key} is skipped: {error}")
    merged = {key: value for tags in weakest_first for key, value in tags.items()}
    found.devices, faults = read_device_tags(merged)
    found.faults += faults
    return found


def _read_tag(found: TemplateTags, key: str, value: str) -> None:
    if key == MAX_NODE_AGE_TAG:
        found.options["max_node_age"] = parse_non_negative_duration(value)
    elif match := _TEMPLATE_TAG.search(key):
        kind, name = match.groups()
        if kind == "label":
            found.labels[name] = syntax.label_value(name, value)
        elif kind == "taint":
            found.taints[name] = syntax.taint(name, value)
        elif kind == "resources":
            found.resources[name] = syntax.amount(name, value)
        elif option := _OPTIONS.get(name):
            found.options[option] = _OPTION_PARSERS[option](value)
        else:
            raise ValueError(f"the options are {', '.join(_OPTIONS)}")
    # No pending pod would draw attention to a missing option or taint, so these are reported now.
    elif _NEAR_OPTION.search(key):
        raise ValueError(f"an option's tag is {_PREFIX}autoscaling-options/OPTION")
    elif match := _NEAR_MISS.search(key):
        if (match[1] or match[2] or "").lower() == "taint":
            raise ValueError(f"a taint's tag is {_PREFIX}taint/KEY")
        found.near_misses[match[3]] = key
