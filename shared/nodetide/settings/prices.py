"""Reads the price list of --prices, as a spreadsheet saves it. Ambiguous values are refused."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct, field

from nodetide.model.errors import BadInput
from nodetide.model.text import count_of
from nodetide.settings import inputs

_REQUIRED = ("instance_type", "usd_per_hour")
_COLUMNS = (*_REQUIRED, "capacity_type", "prepaid")
_SPELLINGS = {name.replace("_", ""): name for name in _COLUMNS}
_MOST_TITLE_ROWS = 1_000
_MOST_PREPAID = 100_000
_CAPACITY_TYPES = {"": "on-demand", "ondemand": "on-demand", "spot": "spot", "preemptible": "spot"}
_INSTANCE_TYPE = re.compile(r"[a-z][a-z0-9-]*(\.[a-z0-9-]+)+")
_NUMBER = re.compile(r"\+?([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
# Spreadsheets' error values, such as #N/A and #REF!, begin like comments.
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")

Row = tuple[int, list[str]]


class PriceList(Struct, frozen=True):
    """Both are by `instance_type/capacity_type`."""

    usd_per_hour: dict[str, float] = field(default_factory=dict)
    prepaid: dict[str, int] = field(default_factory=dict)
    """How many instances are paid for whether they run or not, where any are."""

    def __str__(self) -> str:
        prices, prepaid = count_of(len(self.usd_per_hour), "price"), sum(self.prepaid.values())
        return f"{prices} and {count_of(prepaid, 'prepaid instance')}" if prepaid else prices


def read_price_file(path: str) -> PriceList:
    try:
        data = inputs.read_file(path, inputs.PRICES)
    except BadInput as error:
        raise BadInput(f"--prices: {error}") from None
    return read_price_list(data, path)


def read_price_list(data: bytes, source: str) -> PriceList:
    """Every cell that matters is ASCII, so a stray byte in a title or a remark does no harm."""
    return parse_price_list(inputs.decode_text(data, "replace"), source)


def parse_price_list(text: str, source: str) -> PriceList:
    """`source` names the list in errors."""
    inputs.PRICES.check(len(text), source)
    header, rows = _table(text.removeprefix("\ufeff"), source)
    prices: dict[str, float] = {}
    lines: dict[str, int] = {}
    prepaid: dict[str, int] = {}
    for line, cells in rows:
        if _COMMENT.match(cells[0]) or _names(cells) == header:
            continue
        try:
            key, price, count = _entry(header, cells)
            if prices.setdefault(key, price) != price:
                raise ValueError(
                    f"{key} costs {price:g} here but {prices[key]:g} on line {lines[key]}"
                )
            # It may be a second reservation, or the same one again.
            if count and key in prepaid:
                raise ValueError(f"{key} is prepaid in an earlier row too: give the total in one")
        except ValueError as error:
            raise BadInput(f"{source}, line {line}: {error}") from None
        lines.setdefault(key, line)
        if count:
            prepaid[key] = count
    if not prices:
        raise BadInput(f"{source} has a header but no prices")
    return PriceList(prices, prepaid)


def _table(text: str, source: str) -> tuple[list[str], Iterator[Row]]:
    """Returns the header and the rows below it. The delimiter is whichever one reveals a header."""
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter, source)
        for line, cells in islice(rows, _MOST_TITLE_ROWS):
            header = _names(cells)
            if all(name in header for name in _REQUIRED):
                if repeated := [name for name in _COLUMNS if header.count(name) > 1]:
                    raise BadInput(f"{source}, line {line}: two columns are named {repeated[0]}")
                return header, rows
    raise BadInput(f"{source} has no header row with the columns instance_type and usd_per_hour")


def _rows(text: str, delimiter: str, source: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise BadInput(f"{source}, line {reader.line_num}: {error}") from None


def _names(cells: list[str]) -> list[str]:
    return [_SPELLINGS.get(_squeezed(cell), cell) for cell in cells]


def _squeezed(text: str) -> str:
    return re.sub(r"[\s_-]", "", text).lower()


def _entry(header: list[str], cells: list[str]) -> tuple[str, float, int]:
    if extra := [cell for cell in cells[len(header) :] if cell]:
        raise ValueError(f"{extra[0]!r} is in no column: write decimals with a point, as in 0.096")
    row = dict(zip(header, cells, strict=False))
    instance_type, capacity = row.get("instance_type", ""), row.get("capacity_type", "")
    if not _INSTANCE_TYPE.fullmatch(instance_type.lower()):
        raise ValueError(f"{instance_type!r} is not an instance type such as m5.large")
    price = _price(row.get("usd_per_hour", ""))
    if _squeezed(capacity) not in _CAPACITY_TYPES:
        raise ValueError(f"the capacity type {capacity!r} is neither on-demand nor spot")
    key = f"{instance_type.lower()}/{_CAPACITY_TYPES[_squeezed(capacity)]}"
    return key, price, _prepaid(row.get("prepaid", ""))


def _prepaid(cell: str) -> int:
    """A spreadsheet may show a count as 2.0 or 2,00, and none as a dash."""
    if cell in ("", "-", "\N{EN DASH}", "\N{EM DASH}"):
        return 0
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", cell):
        raise ValueError(f"prepaid is {cell!r}, which reads two ways: write it with digits alone")
    text = cell.replace(",", ".")
    if not (_NUMBER.fullmatch(text) and float(text).is_integer() and float(text) <= _MOST_PREPAID):
        raise ValueError(f"prepaid is {cell!r}, not a whole number from 0 to {_MOST_PREPAID}")
    return int(float(text))


def _price(cell: str) -> float:
    text = re.sub(r"^(US\$|\$|USD)|(\$|USD)$", "", cell).strip()
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text):
        raise ValueError(
            f"the price {cell!r} could be {text.replace(',', '.')} or {text.replace(',', '')}:"
            " write it as one of those"
        )
    text = text.replace(",", ".")
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"the price {cell!r} is not an amount of dollars such as 0.096")
    return float(text)
