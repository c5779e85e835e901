"""The chart of docs/performance.md, as SVG: a small panel of bars for each measure."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

_COLUMNS = 2
_PANEL_WIDTH = 400
_LABEL_WIDTH = 140
_LONGEST_BAR = 180
_ROW = 22
_OURS, _OTHER = "#0969da", "#8c959f"


class Bar(NamedTuple):
    label: str
    value: float
    text: str
    highlighted: bool = True


class Panel(NamedTuple):
    title: str
    bars: Sequence[Bar]


def svg(panels: Sequence[Panel]) -> str:
    parts: list[str] = []
    top = 10
    for start in range(0, len(panels), _COLUMNS):
        row = panels[start : start + _COLUMNS]
        for column, panel in enumerate(row):
            parts += _panel(panel, 16 + column * _PANEL_WIDTH, top)
        top += (max(len(panel.bars) for panel in row) + 2) * _ROW
    size = f'width="{_COLUMNS * _PANEL_WIDTH + 16}" height="{top}"'
    style = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _panel(panel: Panel, left: int, top: int) -> Iterator[str]:
    yield f'<text x="{left}" y="{top + 15}" font-weight="bold">{escape(panel.title)}</text>'
    longest, x = max(bar.value for bar in panel.bars), left + _LABEL_WIDTH
    for number, bar in enumerate(panel.bars, start=1):
        y, width = top + number * _ROW, max(1, round(_LONGEST_BAR * bar.value / longest))
        colour = _OURS if bar.highlighted else _OTHER
        yield f'<text x="{left}" y="{y + 15}">{escape(bar.label)}</text>'
        yield f'<rect x="{x}" y="{y + 3}" width="{width}" height="16" fill="{colour}"/>'
        yield f'<text x="{x + width + 6}" y="{y + 15}">{escape(bar.text)}</text>'
