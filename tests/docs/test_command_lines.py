"""Every `nodetide` command line in the manual has a command, options and flags that exist."""

import re
import shlex

import pytest

from nodetide.cli.arguments import parse_command_line
from nodetide.model.errors import BadInput
from nodetide.settings import parse_settings
from tests.docs.pages import inline_code, steps_in, tokens_of, tracked
from tools.paths import ROOT

# The changelog names commands as they were.
PAGES = tracked("*.md", ":!CHANGELOG.md")
# A command goes on past a line's end only in quotes, or after a backslash.
COMMAND_LINE = re.compile(
    r"""(?:^ *|\| |bin/)nodetide ([a-z-](?:'[^']*'|"[^"]*"|\\\n|[^|>#\n])*)""", re.MULTILINE
)
# A summary of usage, such as `nodetide plan [-o json] FLAGS`, is not to be typed.
USAGE = re.compile(r" \[|\w\||\bFLAGS\b|--help|--version")
# Prose may name a command, or one of its options, without the rest.
INCOMPLETE = re.compile("arguments are required|expected one argument|needs a value")


def faults_in(text, *, is_prose):
    for line in () if is_prose and USAGE.search(text) else COMMAND_LINE.findall(text):
        words = shlex.split(line.replace("\\\n", " ").replace("$AS_FUNCTION", "--kubeconfig=x"))
        try:
            flags = parse_command_line(words).flags
            # `history` takes its node from among the flags.
            parse_settings([word for word in flags if not word.startswith("node/")])
        except BadInput as error:
            if not (is_prose and INCOMPLETE.search(str(error))):
                yield f"nodetide {line}: {error}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_command_lines_parse(page):
    faults = []
    for token in tokens_of(page):
        for step in steps_in(token):
            if not step.shown.startswith("nodetide: "):  # The page shows the error.
                faults += faults_in(step.command, is_prose=False)
        for code in inline_code(token):
            faults += faults_in(code, is_prose=True)
    assert faults == []


@pytest.mark.parametrize(
    "line",
    ["nodetide plann", ".venv/bin/nodetide plan --expandr=price", "a | nodetide status --since 1h"],
)
def test_a_wrong_command_line_is_found(line):
    assert list(faults_in(line, is_prose=True))
