"""A sweep's finished rows, appended one a line as they come, so that an interrupted sweep can go on."""

import json
import os
from pathlib import Path
from typing import Any

from pyplan.errors import InputError
from pyplan.io.document import Document
from pyplan.io.files import FORMAT_VERSION, PathLike, read_text, write_text
from pyplan.io.versions import check_version

HEADER = {"format_version": FORMAT_VERSION, "kind": "sweep journal"}


class Journal:
    """`rows` holds those already finished, by their job's key."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.rows: dict[str, dict[str, Any]] = self._read() if self.path.exists() else {}
        # Written anew, without the half line that a kill may have left.
        lines = [HEADER, *({"key": key, "row": row} for key, row in self.rows.items())]
        write_text(self.path, "".join(json.dumps(line) + "\n" for line in lines))

    def add(self, key: str, row: dict[str, Any]) -> None:
        self.rows[key] = row
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"key": key, "row": row}) + "\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}.") from None

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

    def _read(self) -> dict[str, dict[str, Any]]:
        header, *entries = map(_object, read_text(self.path).split("\n"))
        if header.get("kind") != HEADER["kind"]:
            raise InputError(f"{self.path}: is in the way of the sweep's journal. Move it, or choose another output.")
        check_version(Document(str(self.path), header))
        return {str(entry.get("key")): entry["row"] for entry in entries if isinstance(entry.get("row"), dict)}


def _object(line: str) -> dict[str, Any]:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
