"""Options that several commands share."""

from typing import Annotated

from pyplan.cli.parameters import Option


def _seconds(text: str) -> float:
    from pyplan.io.units import parse_seconds

    try:
        return float(text)
    except ValueError:
        return parse_seconds(text)


Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Seed = Annotated[int, Option(metavar="N", help="The same input and seed give the same answer.")]
Effort = Annotated[float, Option(metavar="X", help="Scale the search's default amount of work.")]
TimeLimit = Annotated[
    float | None,
    Option(metavar="TIME", parse=_seconds, help="Stop after, say, 30s. The answer may then vary by machine."),
]
Accelerators = Annotated[str | None, Option(metavar="FILE", help="A cluster file with data sheets for the runs.")]
