"""Reading a stored ranking."""

from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from pyplan.io.calibration_file import load_calibration
from pyplan.io.document import Document, read_document
from pyplan.io.files import PathLike
from pyplan.io.schema import first_fault
from pyplan.io.versions import check_version
from pyplan.spec.plan import Inputs, Ranking

_FINITE = ConfigDict(allow_inf_nan=False)


def load_ranking(path: PathLike) -> Ranking:
    return parse_ranking(read_document(path))


def parse_ranking(document: Document) -> Ranking:
    data = document.data
    if not (isinstance(data, dict) and {"format_version", "plans", "inputs"} <= data.keys()):
        if isinstance(data, dict):
            check_version(document)
        raise document.error((), "is not a plan file. Write one with `pyplan plan ... -o FILE`.")
    check_version(document)
    inputs = _validated(document, dict[str, Inputs], {"inputs": data["inputs"]})["inputs"]
    load_calibration(inputs.calibration)
    plans = data["plans"]
    if isinstance(plans, list):  # The plans share their inputs, so the file holds those once.
        plans = [plan | {"inputs": inputs} if isinstance(plan, dict) else plan for plan in plans]
    ranking: Ranking = _validated(document, Ranking | None, data | {"plans": plans})
    return ranking


def _validated(document: Document, kind: Any, data: Any) -> Any:
    try:
        return TypeAdapter(kind, config=_FINITE).validate_python(data)
    except ValidationError as error:
        raise first_fault(document, error) from None
