"""Tables as spreadsheets save them: any separator, a title above the header, blank rows."""

import csv
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

from pyplan.errors import InputError, quoted
from pyplan.io.files import PathLike, read_text
from pyplan.io.schema import plain_key

MAX_ROWS = 200_000
# The header is looked for among the first lines only.
HEADER_LINES = 30
SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Row:
    """Cells by their column's name in lower case, without the blank ones."""

    source: str
    line: int
    cells: dict[str, str]
    fault: str = ""  # Why its cells cannot be trusted.


def read_table(path: PathLike, required: Collection[str]) -> list[Row]:
    """The rows below the first line that names the `required` columns."""
    lines = read_text(path).split("\n")
    if len(lines) > MAX_ROWS:
        raise InputError(f"{path}: has more than the limit of {MAX_ROWS:,} lines.")
    try:
        start, separator, header = _find_header(lines, required)
        if missing := [name for name in required if name not in header]:
            raise InputError(f"{path}:{start + 1}: the header lacks these columns: {', '.join(missing)}.")
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{path}:{start + 1}: the column {quoted(repeated[0])} is there twice.")
        reader = csv.reader((f"{line}\n" for line in lines[start + 1 :]), delimiter=separator, skipinitialspace=True)
        rows = [row for cells in reader if (row := _row(str(path), start + 1 + reader.line_num, header, cells))]
    except csv.Error as error:
        raise InputError(f"{path}: is not a table: {error}.") from None
    if not rows:
        raise InputError(f"{path}: has a header, but no rows.")
    return rows


def plain_cell(cell: str) -> str:
    """On one line, with accents composed and full-width letters and digits as the usual ones."""
    return " ".join(unicodedata.normalize("NFKC", cell).split())


def is_summary(name: str) -> bool:
    """Of a row or a column that a spreadsheet's author added."""
    return name.lower().rstrip(":") in ("total", "totals", "sum", "mean", "average", "remarks", "notes", "comments")


def is_units_row(cells: list[str]) -> bool:
    """Such as `-, (ms), [GiB]`, below the header."""
    return all(
        re.fullmatch(r"-*|[(\[][^\d()\[\]]{1,12}[)\]]|[kmgtu]?i?(b|s|b/s|bps|g)|units?", cell, re.I) for cell in cells
    )


def _find_header(lines: list[str], required: Collection[str]) -> tuple[int, str, list[str]]:
    options = [
        (
            number,
            separator,
            [plain_key(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])],
        )
        for number, line in enumerate(lines[:HEADER_LINES])
        for separator in SEPARATORS
    ]
    return max(options, key=lambda option: len(set(option[2]) & set(required)))


def _row(source: str, line: int, header: list[str], cells: list[str]) -> Row | None:
    cells = [plain_cell(cell) for cell in cells]
    filled = [cell for cell in cells if cell]
    remark = len(filled) == 1 and len(header) > 2
    if not filled or remark or filled[0].startswith("#") or all(re.fullmatch(r":?-{3,}:?", cell) for cell in filled):
        return None
    if [plain_key(cell) for cell in cells] == header or is_summary(filled[0]) or is_units_row(filled):
        return None
    fault = f"has {len(cells)} cells under {len(header)} columns." if any(cells[len(header) :]) else ""
    return Row(source, line, {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}, fault)
