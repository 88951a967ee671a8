"""Rows as CSV or as JSON Lines."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyplan.errors import InputError
from pyplan.io.files import PathLike, write_text


def check_rows_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".csv", ".jsonl", ".ndjson"):
        raise InputError(f"{path}: its name must end in .csv or .jsonl, to say which to write.")


def write_rows(path: PathLike, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    if Path(path).suffix.lower() != ".csv":
        write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
        return
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([columns, *([_inert(row.get(column)) for column in columns] for row in rows)])
    write_text(path, text.getvalue())


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
