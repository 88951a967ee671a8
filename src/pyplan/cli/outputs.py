"""What a command checks before it starts: a bad output name then costs no search, and destroys no input."""

import os.path

from pyplan.errors import InputError

# What a name with such an ending promises.
_FORMATS = {
    **{".json": "JSON", ".html": "HTML", ".htm": "HTML", ".svg": "SVG", ".csv": "CSV"},
    **{".pdf": "PDF", ".png": "PNG", ".jpg": "JPEG", ".xlsx": "a workbook"},
}


def check_output(path: str | None, holds: str, *inputs: str | None, advice: str = "") -> None:
    """`holds` is the format that will be written. `advice` says how to get another."""
    if path is None:
        return
    if path == "-":
        raise InputError("-: is not a file to write. Give a name, or /dev/stdout.")
    # Unlike pathlib's, these functions raise no error for a name that is too long.
    place = os.path.realpath(path)
    if any(source and os.path.exists(source) and os.path.realpath(source) == place for source in inputs):  # noqa: PTH110
        raise InputError(f"{path}: is also an input. Choose another name.")
    if os.path.isdir(place) or not os.path.isdir(os.path.dirname(place)):  # noqa: PTH112, PTH120
        raise InputError(f"{path}: cannot be written: it is a folder, or in one that does not exist.")
    if (promised := _FORMATS.get(os.path.splitext(path)[1].lower(), holds)) != holds:  # noqa: PTH122
        raise InputError(f"{path}: would hold {holds}, not {promised}. Name it .{holds.lower()}. {advice}".strip())
