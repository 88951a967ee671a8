"""Reading what a command printed with `--json`, or stored with `-o`."""

from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from pyplan.io.document import Document
from pyplan.io.schema import first_fault
from pyplan.io.versions import check_version

# The keys that tell each command's result from the others', and from the cases that they read.
_KEYS = {
    "plan": {"plans", "inputs"},
    "place": {"grid", "cost"},
    "schedule": {"pipeline", "orders"},
    "allocate": {"calls", "timeline"},
}


def command_of(document: Document) -> str:
    if isinstance(document.data, dict):
        check_version(document)
        for command, keys in _KEYS.items():
            if keys <= document.data.keys():
                return command
    advice = "Give a file from `pyplan plan ... -o FILE`, or the --json output of place, schedule or allocate."
    raise document.error((), f"is not a result. {advice}")


def result_of(document: Document, kind: Any) -> Any:
    """As the dataclass `kind`, which names the keys that it needs."""
    try:
        return TypeAdapter(kind | None, config=ConfigDict(allow_inf_nan=False)).validate_python(document.data)
    except ValidationError as error:
        raise first_fault(document, error) from None
