import re
from pathlib import Path

from nodetide.model.reasons import ReasonCode

MANUAL = Path(__file__).parents[2] / "docs" / "decisions.md"


def test_the_manual_lists_exactly_the_reason_codes():
    tables = MANUAL.read_text().partition("## Reason codes")[2]
    assert set(re.findall(r"^\| `([a-z-]+)` \|", tables, re.MULTILINE)) == set(ReasonCode)
