"""`pyplan balance`."""

from typing import Annotated

from pyplan.cli.options import Json
from pyplan.cli.parameters import Argument, taking
from pyplan.errors import InputError


def command(
    case: Annotated[
        str | None, Argument(metavar="[CASE]", help="A JSON or YAML file. The options replace its fields.")
    ] = None,
    vector_size: Annotated[str | None, taking("N", "The elements to average, such as 1.3B.")] = None,
    throughputs: Annotated[str | None, taking("X,X...", "Each peer's rate; 0 is a client and ? is unknown.")] = None,
    min_size: Annotated[str | None, taking("N", "A peer gets nothing, or at least this.")] = None,
    uploads: Annotated[str | None, taking("X,X...", "Upload rates, where they differ from the throughputs.")] = None,
    helpers: Annotated[str | None, taking("N,N...", "The peers, from 0, that reduce but bring no vector.")] = None,
    max_sizes: Annotated[str | None, taking("N,N...", "The most that each peer may take; - is no cap.")] = None,
    as_json: Json = False,
) -> None:
    """Share an all-reduce among peers whose links differ.

    \b
    Examples:
      pyplan balance examples/balance.yaml
      pyplan balance --vector-size 1.3B --throughputs 1Gb/s,1Gb/s,600Mb/s,0
    """
    from pyplan.balance.solve import best_parts
    from pyplan.cli.terminal import show, show_json
    from pyplan.cli.views.balance import shares_json, shares_view
    from pyplan.io.cases.balance import read_group

    if case is None and throughputs is None:
        raise InputError("Give a case file, or --vector-size and --throughputs. --help has examples.")
    options = {"vector_size": vector_size, "throughputs": throughputs, "min_size": min_size}
    group = read_group(case, options | {"uploads": uploads, "helpers": helpers, "max_sizes": max_sizes})
    parts = best_parts(group)
    if as_json:
        show_json(shares_json(group, parts))
    else:
        show(*shares_view(group, parts))
