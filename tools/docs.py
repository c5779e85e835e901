"""Fills the generated parts of the manual from the code's own tables: `make docs`.

A page marks such a part with `<!-- generated: NAME -->` and `<!-- end -->`. NAME is in `PARTS`.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from nodetide.model.reasons import ReasonCode, Subject
from tools.paths import ROOT

_PART = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_CODE_OR_FLAG = re.compile(r"`[^`]*`|(--[a-z][a-z=-]*)")


def _reasons() -> Iterator[str]:
    for subject in Subject:
        yield f"\n## {subject.value}\n"
        for code in ReasonCode:
            if code.subject is subject:
                yield f"- `{code}`: {_markdown(code.meaning)}"


def _markdown(text: str) -> str:
    """Sets each flag in the text as code."""
    return _CODE_OR_FLAG.sub(lambda found: f"`{found[1]}`" if found[1] else found[0], text)


PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "reasons": _reasons,
}


def pages() -> list[Path]:
    return sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def filled(page: str) -> str:
    """Returns the page's text with each generated part written anew."""
    return _PART.sub(lambda part: "\n".join([part[1].strip(), *PARTS[part[2]](), part[3]]), page)


if __name__ == "__main__":
    for path in pages():
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
