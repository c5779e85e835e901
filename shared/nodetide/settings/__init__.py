"""Cluster Autoscaler's flags, turned into typed settings, and the files that users give."""

from nodetide.settings.discovery import Discovery, PoolRule, StaticGroup
from nodetide.settings.parsing import parse_settings, to_arguments
from nodetide.settings.pasted import split_arguments
from nodetide.settings.schema import Settings
from nodetide.settings.values import Bounds, Source

__all__ = [
    "Bounds",
    "Discovery",
    "PoolRule",
    "Settings",
    "Source",
    "StaticGroup",
    "parse_settings",
    "split_arguments",
    "to_arguments",
]
