"""A user's fitted constants."""

import json
from collections.abc import Mapping

from pyplan.cost.constants import RANGES
from pyplan.errors import quoted, suggestion
from pyplan.io.document import Document, read_document
from pyplan.io.files import FORMAT_VERSION, PathLike, write_text
from pyplan.io.schema import Name, Number, Schema, validate
from pyplan.io.versions import FormatVersion, check_version


class CalibrationFile(Schema):
    format_version: FormatVersion
    constants: dict[Name, Number]


def load_calibration(source: PathLike | Mapping[str, float]) -> dict[str, float]:
    if isinstance(source, Mapping):
        document = Document("calibration", {"format_version": FORMAT_VERSION, "constants": dict(source)})
    else:
        document = read_document(source)
    check_version(document)
    constants = validate(document, CalibrationFile).constants
    for key, value in constants.items():
        scope, _, name = key.rpartition(".")
        if name not in RANGES or not scope:
            raise document.error(
                ["constants", key], f"is not a constant such as hopper.matmul_efficiency. {suggestion(name, RANGES)}"
            )
        least, most = RANGES[name]
        if not least <= value <= most:
            raise document.error(["constants", key], f"{quoted(value)} is not between {least:g} and {most:g}.")
    return constants


def save_calibration(constants: Mapping[str, float], path: PathLike) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, "constants": dict(constants)}, indent=1) + "\n")
