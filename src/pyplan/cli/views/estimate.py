"""One plan's time and memory, item by item."""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.table import Table

from pyplan.cli.terminal import labelled, table
from pyplan.cli.views.plan import caveats, details, heading, plans_table
from pyplan.spec.hardware import GIB
from pyplan.spec.plan import Plan
from pyplan.spec.wording import NOTICEABLE, number

SHOWN_RANKS = 8


def estimate_view(plan: Plan, changes: Sequence[str]) -> list[RenderableType]:
    usable = f"{plan.capacity_gib / (1 + plan.inputs.margin):.1f} are usable with the {plan.inputs.margin:.0%} margin"
    verdict = (
        f"{'yes' if plan.fits else 'NO'}: pipeline rank {plan.fullest_rank} needs {plan.peak_gib:.1f} GiB, and {usable}"
    )
    advice = changes or ["no single change; `pyplan plan` searches them all"]
    lines = [
        ("Fits", verdict),
        *(("Would fit", change) for change in advice if not plan.fits),
        *details(plan),
        *caveats(plan),
    ]
    tables = plans_table([plan]), time_table(plan), memory_table(plan)
    return [*heading(plan.inputs), *(part for each in tables for part in ("", each)), "", labelled(lines)]


def time_table(plan: Plan) -> Table:
    items = [
        (name.replace("_", " "), seconds)
        for name, seconds in plan.time.items().items()
        if seconds > NOTICEABLE * plan.step_seconds
    ]
    rows = [(name, number(seconds), f"{seconds / plan.step_seconds:.1%}") for name, seconds in items]
    return table(("Time on the busiest rank", "seconds", "share"), rows)


def memory_table(plan: Plan) -> Table:
    """Of a long pipeline: the first ranks, the fullest and the last."""
    count = len(plan.ranks)
    shown = range(count) if count <= SHOWN_RANKS else sorted({*range(SHOWN_RANKS - 2), plan.fullest_rank, count - 1})
    columns = [
        plan.ranks[rank].memory.items() | {"peak": plan.ranks[rank].memory.peak, "capacity": plan.ranks[rank].capacity}
        for rank in shown
    ]
    rows = [(name, *(f"{column[name] / GIB:.1f}" for column in columns)) for name in columns[0]]
    return table(("GiB on pipeline rank", *map(str, shown)), rows)
