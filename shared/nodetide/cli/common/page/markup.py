"""Builds HTML as a tree of elements, so that strings from the cluster are always escaped."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from nodetide.cli.common.messages import printable_line
from nodetide.version import __version__

Content = Element | str | None

_SHOWN_AT_FIRST = 6


def tag(name: str, *children: Content, **attributes: str) -> Element:
    """Returns an element. `name` may have classes, as in `p.note`. In attributes, _ becomes -."""
    name, *classes = name.split(".")
    element = Element(name, {k.replace("_", "-"): printable_line(v) for k, v in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    # Every part is followed by a space, so that words stay apart for the filter and the clipboard.
    for child in children:
        if isinstance(child, Element):
            child.tail = " "
            element.append(child)
        elif child and len(element):
            element[-1].tail = f"{element[-1].tail}{printable_line(child)} "
        elif child:
            element.text = f"{element.text or ''}{printable_line(child)} "
    return element


def table(headers: Sequence[str], rows: Iterable[Element]) -> Element:
    """Returns a table. A header that starts with > marks a column of numbers."""
    cells = (tag("th.number", h[1:]) if h.startswith(">") else tag("th", h) for h in headers)
    return tag("div.scroll", tag("table", tag("thead", tag("tr", *cells)), tag("tbody", *rows)))


def long_table(
    headers: Sequence[str], rows: Sequence[Element], shown: int = _SHOWN_AT_FIRST
) -> Element:
    return tag("div", table(headers, rows[:shown]), _more(rows[shown:], partial(table, headers)))


def long_list(items: Sequence[Element]) -> Element:
    first, rest = items[:_SHOWN_AT_FIRST], items[_SHOWN_AT_FIRST:]
    return tag("div", tag("ul", *first), _more(rest, lambda each: tag("ul", *each)))


def _more(rest: Sequence[Element], wrap: Callable[[Sequence[Element]], Element]) -> Element | None:
    return tag("details", tag("summary", f"{len(rest):,} more"), wrap(rest)) if rest else None


def section(heading: str, *content: Content) -> Element:
    return tag("section", tag("h2", heading), *content)


def page_header(title: str, at: float) -> Element:
    moment = datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    return tag("header", tag("h1", title), tag("p.quiet", f"nodetide {__version__}, {moment}"))


def figure(name: str, a_month: str, note: str) -> Element:
    amount = tag("dd.amount", a_month, tag("small", "a month"))
    return tag("div", tag("dt", name), amount, tag("dd.quiet", note))


def document(title: str, *body: Content, script: str | None = None) -> bytes:
    """Returns the page. Its security policy allows only the named script, and no requests."""
    style, policy = Element("style"), "default-src 'none'; style-src 'unsafe-inline'"
    style.text = files(__package__).joinpath("style.css").read_text("utf-8")
    if script:
        code = Element("script")
        code.text = files(__package__).joinpath(script).read_text("utf-8")
        digest = base64.b64encode(hashlib.sha256(code.text.encode()).digest()).decode()
        policy, body = f"{policy}; script-src 'sha256-{digest}'", (*body, code)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    page = tag("html", head, tag("body", *body), lang="en")
    return f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n".encode()
