"""A rule on imports that import-linter cannot express: its wildcards match only whole names."""

import ast

from tools.paths import ROOT


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{each.name}" for each in node.names)


def test_no_test_module_is_imported():
    found = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in (ROOT / "tests").rglob("*.py")
        for name in imported_names(path)
        if ".test_" in name
    ]

    assert found == [], "move what tests share to tests/support, or to a helper beside them"
