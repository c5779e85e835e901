"""Writes the tables of flags in docs/settings.md: `python -m tests.settings.manual`."""

import re
from collections import defaultdict

from nodetide.settings import Settings
from nodetide.settings.schema import HONOURED
from nodetide.settings.unused import UNUSED
from tests.support.data import ROOT

PAGE = ROOT / "docs" / "settings.md"


def with_current_tables(page):
    tables = {
        "honoured": honoured(),
        "note": unused("note", "Why"),
        "warn": unused("warn", "What nodetide does"),
        "refuse": unused("refuse", "What to do"),
    }
    for name, text in tables.items():
        start, end = f"<!-- generated:  {name} -->\n", "<!-- end -->"
        before, rest = page.split(start)
        page = f"{before}{start}{text}{rest[rest.index(end) :]}"
    return page


def honoured():
    rows = []
    for name, (attribute, flag) in HONOURED.items():
        default = " ".join(flag.type.spell(getattr(Settings(), attribute)))
        meaning = flag.help + (" May repeat." if flag.type.merge else "")
        meaning += f" Also --{flag.alias}." if flag.alias else ""
        rows.append(
            (
                f"`--{name}`",
                flag.type.name,
                default and f"`{default}`",
                flag.scope.label,
                prose(meaning),
            )
        )
    return table(("Flag", "Value", "Default", "From a ConfigMap", "Meaning"), rows)


def unused(treatment, heading):
    by_reason = defaultdict(list)
    for name, flag in UNUSED.items():
        if flag.treatment == treatment:
            by_reason[flag.why].append(f"`--{name}{'=' * bool(flag.default)}{flag.default}`")
    rows = [(", ".join(names), prose(f"{why}.")) for why, names in by_reason.items()]
    return table(("Flags", heading), rows)


def prose(text):
    text = text if text.startswith("nodetide") else text[0].upper() + text[1:]
    return re.sub(r"--[a-z][a-z=-]*|AWS_[A-Z_<>]+", r"`\g<0>`", text)


def table(headers, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (headers, ["---"] * len(headers), *rows))


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text()))
