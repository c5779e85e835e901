"""Generates the RBAC manifests that a set of flags needs."""

from tools.rbac.manifests import manifests_for, text_for

__all__ = ["manifests_for", "text_for"]
