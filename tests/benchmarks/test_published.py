"""docs/performance.md against the run that it reports."""

import msgspec

from benchmarks.harness.results import Results
from benchmarks.publish.page import PAGE, chart_of, rewritten

RESULTS = msgspec.json.decode(PAGE.with_suffix(".json").read_bytes(), type=Results)


def test_the_tables_and_the_chart_are_current():
    page = PAGE.read_text()

    assert page == rewritten(page, RESULTS), "python -m benchmarks.publish docs/performance.json"
    assert PAGE.with_suffix(".svg").read_text() == chart_of(RESULTS)


def test_the_page_shows_every_missed_target():
    missed = sum(not each.met for cases in RESULTS.figures.values() for each in cases.values())

    assert PAGE.read_text().count("(**missed**: ") == missed
