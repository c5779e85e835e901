import ast

from nodetide.settings.schema import HONOURED
from tools.paths import ROOT


def fields_read(source):
    """The attributes taken from anything called settings, or from a name given to it."""
    nodes = list(ast.walk(ast.parse(source)))
    aliases = {
        ast.unparse(node.targets[0])
        for node in nodes
        if isinstance(node, ast.Assign) and ast.unparse(node.value).endswith("settings")
    }
    reads = ((ast.unparse(n.value), n.attr) for n in nodes if isinstance(n, ast.Attribute))
    return {field for owner, field in reads if owner.endswith("settings") or owner in aliases}


def test_every_flag_that_claims_to_be_honoured_is_read_by_the_product():
    package = ROOT / "shared" / "nodetide"
    read = {
        field
        for part in ("clouds", "cluster", "planning", "runtime")
        for path in (package / part).rglob("*.py")
        for field in fields_read(path.read_text())
    }
    checked_as_it_is_parsed = {"cloud_provider"}

    assert {field for field, _ in HONOURED.values()} - read <= checked_as_it_is_parsed
