"""Digests of a group's configuration. They are stored, so their form must not change."""

import hashlib

import msgspec


def digest(value: object) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()[:16]


def canonical(value: object) -> bytes:
    """JSON with sorted keys."""
    return msgspec.json.encode(value, order="sorted")
