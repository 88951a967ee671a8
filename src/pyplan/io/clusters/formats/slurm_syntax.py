"""The `Key=value` lines of Slurm's configuration files and of `scontrol`."""

import re
from collections.abc import Iterator

from pyplan.io.clusters.facts import numbered_lines


def settings(line: str) -> dict[str, str]:
    """`Key=value` words, by their key in lower case."""
    pairs = re.findall(r"(?<!\S)(\w++)[ \t]*+=(?:[ \t]++(?![^\s=]*+=))?+(\S*+)", line.partition("#")[0])
    return {key.lower(): value.strip("\"'") for key, value in reversed(pairs)}


def continued_lines(text: str) -> Iterator[tuple[int, str]]:
    """A backslash at a line's end joins the next one to it."""
    pieces: list[str] = []
    for number, line in numbered_lines(text + "\n#"):
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield number - len(pieces) + 1, "".join(pieces)
            pieces = []
