"""Compares the API server in use with a cluster as its cloud describes it."""

import re
from collections.abc import Callable
from typing import Literal
from urllib.parse import urlsplit

from nodetide.clouds.protocol import ClusterAccess
from nodetide.cluster.protocol import Endpoint

Likeness = Literal["same", "different", "different or a proxy", "unknown"]

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")
# Each EKS cluster has one such name. Any other address may be a tunnel's, or be used twice.
_EKS_DOMAINS = (".eks.amazonaws.com", ".eks.amazonaws.com.cn")


def compare(in_use: Endpoint, described: ClusterAccess, root_ca: Callable[[], str]) -> Likeness:
    """`root_ca` reads the authority that the cluster gives its pods, which no proxy replaces."""
    host = urlsplit(in_use.server).hostname or ""
    expected, trusted = _certificates(described.ca_pem), _certificates(in_use.ca_pem)
    if trusted and trusted <= expected:
        return "same"
    if host.endswith(_EKS_DOMAINS):
        return "same" if host == urlsplit(described.server).hostname else "different"
    if not expected:
        return "unknown"
    if published := _certificates(root_ca()):
        return "same" if published & expected else "different"
    # A bundle that has the expected authority among others fits several clusters.
    return "different or a proxy" if trusted and not trusted & expected else "unknown"


def _certificates(pem: str) -> set[str]:
    return {"".join(body.split()) for body in _CERTIFICATE.findall(pem)}
