"""The page of `savings -o html`."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from nodetide.cli.common.page.markup import document, figure, long_table, page_header, section, tag
from nodetide.cli.common.whatif.output import questions_section
from nodetide.cli.common.wording import dollars, monthly
from nodetide.cli.savings import layout
from nodetide.cli.savings.report import Report


def savings_page(report: Report) -> bytes:
    title, figures = layout.title_of(report), list(layout.figures(report))
    most = max(each.usd_per_hour for each in figures)
    return document(
        title,
        page_header(title, report.at),
        questions_section(report.what_if),
        tag("dl.figures", *(_figure(each, most) for each in figures)),
        *(tag("p.notice", warning) for warning in layout.warnings(report)),
        tag("p.quiet", layout.meaning(report)),
        *map(_section, layout.sections(report)),
    )


def _figure(shown: layout.Figure, most: float) -> Element:
    name, cost, note = shown
    card = figure(name, monthly(cost), ", ".join(filter(None, (f"{dollars(cost)} an hour", note))))
    card.append(tag("dd.bar.needed", style=f"--full: {cost / (most or 1):.0%}"))
    return card


def _section(shown: layout.Section) -> Element:
    rows = [_row(shown.headers, row) for row in shown.rows]
    table = long_table(shown.headers, rows, 10) if rows else None
    return section(shown.title, tag("p.quiet", shown.note), tag("div.savings", table))


def _row(headers: Sequence[str], cells: Sequence[str]) -> Element:
    def cell(header: str, text: str) -> Element:
        if header.startswith(">"):
            return tag("td.number", text, data_label=header[1:].lower())
        return tag("td", tag("code", text) if text.startswith(("--", "'--")) else text)

    return tag("tr", *map(cell, headers, cells))
