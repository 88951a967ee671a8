"""`pyplan place`."""

from typing import Annotated

from pyplan.cli.options import Effort, Json, Seed, TimeLimit
from pyplan.cli.parameters import Argument, Option


def command(
    case: Annotated[str, Argument(metavar="CASE", help="A JSON or YAML file, or - for standard input.")],
    method: Annotated[
        str, Option(metavar="NAME", help="memetic; gcma, which is DT-FM's search alone; or iterated.")
    ] = "memetic",
    gain_rule: Annotated[
        str | None,
        Option(metavar="NAME", help="For cyclic partitioning: none, cheapest-link or kernighan-lin."),
    ] = None,
    numbering: Annotated[
        str, Option(metavar="NAME", help="Ranks count replicas first (pyplan) or stages first (dt-fm).")
    ] = "pyplan",
    seed: Seed = 0,
    effort: Effort = 1.0,
    time_limit: TimeLimit = None,
    as_json: Json = False,
) -> None:
    """Find which device takes which rank on an uneven network.

    \b
    Examples:
      pyplan place examples/placement-regions.yaml
      pyplan place examples/placement-tiers.yaml --json
      pyplan place examples/placement-regions.yaml --method gcma --seed 7
    """
    from pyplan.cli.terminal import search_and_show, show, show_json
    from pyplan.cli.views.placement import placement_view
    from pyplan.cli.views.placement_json import placement_json
    from pyplan.io.cases.placement import read_placement_case
    from pyplan.placement import GAIN_RULES, METHODS, NUMBERINGS, Placement, place
    from pyplan.placement.choices import chosen
    from pyplan.spec.budget import Budget

    budget = Budget(seed, effort, time_limit)
    method, numbering = chosen("--method", method, METHODS), chosen("--numbering", numbering, NUMBERINGS)
    gain_rule = None if gain_rule is None else chosen("--gain-rule", gain_rule, GAIN_RULES)
    read = read_placement_case(case)

    def present(placement: Placement) -> None:
        if as_json:
            show_json(placement_json(read, placement, numbering))
        else:
            show(*placement_view(read, placement, numbering))

    search_and_show(
        "Placing", lambda progress: place(read.problem, budget, progress, method=method, gain_rule=gain_rule), present
    )
