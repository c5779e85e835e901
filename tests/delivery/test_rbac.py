import pytest

from nodetide.sandbox.control_plane import RBAC_MANIFEST
from nodetide.settings import parse_settings
from tools.rbac import manifests_for, text_for


def test_the_shipped_manifest_is_current():
    assert RBAC_MANIFEST.read_text() == text_for(parse_settings("")), "run python -m tools.rbac"


@pytest.mark.parametrize(("flags", "granted"), [("", False), ("--sleep-after=1h", True)])
def test_only_a_cluster_that_sleeps_lets_nodetide_delete_pods(flags, granted):
    rules = [
        rule for each in manifests_for(parse_settings(flags)) for rule in each.get("rules", ())
    ]

    assert any("pods" in r["resources"] and "delete" in r["verbs"] for r in rules) == granted
