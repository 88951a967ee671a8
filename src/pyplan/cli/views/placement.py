"""A placement as text."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import RenderableType

from pyplan.cli.terminal import WIDTH, table
from pyplan.cli.views.placement_json import improvements
from pyplan.io.cases.placement import PlacementCase
from pyplan.placement import Link, Placement
from pyplan.spec.wording import bit_rate, counted, number, span

_MAX_ROWS = 24
_MAX_SITES_IN_ROW = 4
_MAX_LISTED = 12
_HISTORY_POINTS = 6


def placement_view(case: PlacementCase, placement: Placement, numbering: str) -> Iterator[RenderableType]:
    problem, labels = case.problem, case.problem.network.labels
    each = f" x {placement.tensor_parallel} tensor-parallel" if placement.tensor_parallel > 1 else ""
    shape = f"{counted(problem.stages, 'stage')} x {counted(problem.replicas, 'replica')}{each}"
    yield f"{f'{case.name}: ' if case.name else ''}{shape} on {counted(problem.network.devices, 'device')}\n"
    yield _grid_by_site(placement, labels) if labels else _grid_by_device(placement)
    parts = (
        ("Data parallel", placement.data_parallel, placement.data_parallel_link),
        ("Pipeline", placement.pipeline, placement.pipeline_link),
    )
    rows = [(name, _seconds(seconds), _link_text(link, labels)) for name, seconds, link in parts]
    yield ""
    yield table(("Cost", "Per step", "Limited by"), [*rows, ("Total", _seconds(placement.cost), "")], left=(0, 2))
    yield ""
    if placement.optimal:
        yield "Optimal:       no placement costs less."
    else:
        gap = math.ceil(placement.gap * 1000) / 1000
        yield f"Lower bound:   {_seconds(placement.lower_bound)}; at most {gap:.1%} is left to gain."
    yield f"Given order:   {_gain(placement.given_cost, placement.cost)}"
    yield f"Random order:  {_gain(placement.random_cost, placement.cost)}"
    if spares := placement.spares:
        yield f"Left out:      {counted(len(spares), 'device')} ({_some(spares)})"
    yield ""
    yield _history(placement)
    yield ""
    yield from _rank_map(placement, numbering)


def _seconds(seconds: float) -> str:
    return f"{number(seconds, digits=4)} s"


def _some(devices: Sequence[int]) -> str:
    return " ".join(map(str, devices[:_MAX_LISTED])) + " ..." * (len(devices) > _MAX_LISTED)


def _gain(other: float, cost: float) -> str:
    if other == math.inf:
        return "needs a missing link."
    if other <= cost * (1 + 1e-9) or not cost:
        return f"{_seconds(other)}."
    return f"{_seconds(other)}, which is {other / cost:.2f} times as long."


def _link_text(link: Link | None, labels: Sequence[str]) -> str:
    if link is None:
        return ""
    source, target = (f"{end} ({labels[end]})" if labels else f"{end}" for end in (link.source, link.target))
    return f"{source} to {target}\n{link.latency * 1e3:.4g} ms, {bit_rate(link.bandwidth)}, stage {link.stage}"


def _shortened(rows: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    return rows if len(rows) <= _MAX_ROWS else [*rows[: _MAX_ROWS - 2], ("...",), rows[-1]]


def _grid_by_site(placement: Placement, labels: Sequence[str]) -> RenderableType:
    """Neighbouring stages that draw alike on the sites share a line."""
    rows: list[tuple[str, ...]] = []
    for sites, run in groupby(enumerate(placement.grid), lambda row: Counter(labels[device] for device in row[1])):
        stages = [stage for stage, _ in run]
        ranked = sorted(sites.items(), key=lambda site: (-site[1], len(site[0]), site[0]))
        shown = ranked if len(ranked) <= 3 * _MAX_SITES_IN_ROW else ranked[:_MAX_SITES_IN_ROW]
        text = ", ".join(f"{name} ({count:,})" for name, count in shown)
        text += f" and {len(ranked) - len(shown):,} more" * (len(ranked) > len(shown))
        onward = placement.boundaries[stages[0] : stages[-1] + 1]
        rows.append((span(stages[0], stages[-1]), text, _seconds(sum(onward)) if onward else ""))
    return table(("Stages", "Replicas by site", "Sending on"), _shortened(rows), left=(0, 1))


def _grid_by_device(placement: Placement) -> RenderableType:
    onward = [*map(_seconds, placement.boundaries), ""]
    rows: list[tuple[str, ...]] = [(f"{stage}", _some(row), onward[stage]) for stage, row in enumerate(placement.grid)]
    return table(("Stage", "Devices", "Sending on"), _shortened(rows), left=(0, 1))


def _history(placement: Placement) -> RenderableType:
    points = improvements(placement)
    spread = sorted({index * (len(points) - 1) // (_HISTORY_POINTS - 1) for index in range(_HISTORY_POINTS)})
    candidates, costs = zip(*(points[index] for index in spread), strict=True)
    headers = (f"Candidate (of {len(placement.history):,})", *(f"{candidate:,}" for candidate in candidates))
    return table(headers, [("Best cost so far", *map(_seconds, costs))])


def _rank_map(placement: Placement, numbering: str) -> Iterator[str]:
    devices = placement.rank_map(numbering)
    period = placement.tensor_parallel * len(placement.grid[0] if numbering == "pyplan" else placement.grid)
    width = len(str(max(devices)))
    fits = (WIDTH - 2 * width - 4) // (width + 1)
    per_line = period if 1 < period <= fits else 2 ** (fits.bit_length() - 1)
    yield f"The device of each rank ({numbering} numbering):"
    starts = range(0, len(devices), per_line)
    for start in starts[: _MAX_ROWS if len(starts) <= _MAX_ROWS else 4]:
        line = devices[start : start + per_line]
        ranks = f"{start}-{start + len(line) - 1}:"
        yield f"{ranks:>{2 * width + 3}} " + " ".join(f"{device:>{width}}" for device in line)
    if len(starts) > _MAX_ROWS:
        yield f"  ... --json lists all {len(devices):,} ranks, and the whole grid."
