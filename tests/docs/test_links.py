"""Every link to a file or heading of this repository resolves."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import tokens_of, tracked
from tools.paths import ROOT

FILES = set(tracked())
FOLDERS = {folder for file in FILES for folder in file.parents}
NAMED_PAGE = re.compile(rb"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?")


@cache
def anchors_of(page):
    """Returns the ids that GitHub gives the page's headings."""
    seen, anchors = Counter(), set()
    for opening, heading in pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            title = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            anchors.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return anchors


def resolves(link, source):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = (source.parent / unquote(url.path)).resolve() if url.path else source
    if url.fragment and target.suffix == ".md":
        return target in FILES and unquote(url.fragment) in anchors_of(target)
    return target in FILES or target in FOLDERS


@pytest.mark.parametrize("page", tracked("*.md"), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    children = (child for token in tokens_of(page) for child in token.children or ())
    links = filter(None, (child.attrGet("href") or child.attrGet("src") for child in children))
    assert [link for link in links if not resolves(link, page)] == []


def test_pages_that_any_file_names_exist():
    named = [(file, m.decode()) for file in FILES for m in NAMED_PAGE.findall(file.read_bytes())]
    assert named
    broken = [(file, link) for file, link in named if not resolves(link, ROOT / "README.md")]
    assert sorted(f"{file.relative_to(ROOT)}: {link}" for file, link in broken) == []


@pytest.mark.parametrize("link", ["#nowhere", "nowhere.md", "concepts.md#nowhere", "../.venv"])
def test_a_broken_link_is_found(link):
    assert not resolves(link, ROOT / "docs" / "tutorial.md")
