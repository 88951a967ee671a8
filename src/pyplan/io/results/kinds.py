"""Telling which command printed a result with `--json`, or stored it with `-o`."""

from pyplan.io.document import Document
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
