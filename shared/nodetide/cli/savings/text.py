"""Prints the report for a terminal."""

from rich.console import Console

from nodetide.cli.common.terminal import print_heading, print_line, print_table
from nodetide.cli.common.whatif.output import print_questions
from nodetide.cli.common.wording import dollars, monthly
from nodetide.cli.savings import layout
from nodetide.cli.savings.report import Report

_MOST_ROWS = 10


def print_report(console: Console, report: Report) -> None:
    print_questions(console, report.what_if)
    print_line(console, layout.title_of(report), style="bold")
    rows = (
        (name, monthly(cost), dollars(cost), note) for name, cost, note in layout.figures(report)
    )
    print_table(console, ("", ">A MONTH", ">AN HOUR", ""), rows)
    console.print()
    for warning in layout.warnings(report):
        print_line(console, warning, depth=1, style="yellow")
    print_line(console, layout.meaning(report), depth=1, style="dim")
    for section in layout.sections(report):
        print_heading(console, section.title)
        print_line(console, section.note, depth=1, style="dim")
        headers, shown = [*map(str.upper, section.headers)], section.rows[:_MOST_ROWS]
        if section.is_worded:
            # In a column of its own, a long flag or name would be folded.
            headers = headers[:-1]
            shown = [(*row[:-2], ": ".join(filter(None, row[-2:]))) for row in shown]
        if shown:
            print_table(console, headers, shown)
        if rest := section.rows[_MOST_ROWS:]:
            print_line(console, f"and {len(rest):,} more (-o html lists them all)", depth=1)
