"""Paths in the checkout."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
RBAC_MANIFEST = ROOT / "deploy" / "rbac.yaml"
EXAMPLES = ROOT / "examples"
