"""Reads the Markdown pages: their commands, the output that they show, and their inline code."""

import re
import subprocess
from typing import NamedTuple

from markdown_it import MarkdownIt

from tools.paths import ROOT

# Durations, such as 10s or 1m5s, differ between runs.
_DURATION = re.compile(r"\b(?:\d+[hms])+\b")


class Step(NamedTuple):
    """A command, with the output that the page shows for it."""

    command: str
    shown: str = ""

    def matches(self, printed):
        """Whether each shown line is printed, in order. `...` stands for any text in a line."""
        remaining = iter(map(_normalized, printed.splitlines()))
        shown = (line for line in map(_normalized, self.shown.splitlines()) if line != "...")
        patterns = (".*".join(map(re.escape, re.split(r" ?\.\.\. ?", line))) for line in shown)
        return all(any(re.fullmatch(pattern, line) for line in remaining) for pattern in patterns)


def tracked(*patterns):
    names = subprocess.check_output(["git", "ls-files", "-z", *patterns], cwd=ROOT, text=True)
    return [ROOT / name for name in names.split("\0") if name]


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def inline_code(token):
    return [child.content for child in token.children or () if child.type == "code_inline"]


def steps_in(token):
    """An `sh` block is one step. In a `console` block, each `$` line starts one."""
    if token.type == "fence" and token.info == "sh":
        return [Step(token.content.strip())]
    if token.type == "fence" and token.info == "console":
        parts = re.split(r"^\$ ", token.content, flags=re.MULTILINE)[1:]
        return [Step(*part.split("\n", 1)) for part in parts]
    return []


def _normalized(line):
    return _DURATION.sub("_", " ".join(line.split()))
