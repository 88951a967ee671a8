"""The page of a placement."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyplan.report.blocks import Block, Facts, Page
from pyplan.report.figures.bars import bars
from pyplan.report.figures.heat_map import heat_map
from pyplan.report.figures.links import LinkMap
from pyplan.report.figures.plots import staircase
from pyplan.report.pages.stored_numbers import Amount, Index
from pyplan.spec.checks import require_whole
from pyplan.spec.wording import counted, duration, number


@dataclass(frozen=True)
class Improvement:
    candidate: Index
    cost: Amount


@dataclass(frozen=True)
class SlowestLink:
    stage: Index
    source: Index
    target: Index
    latency_ms: Amount
    bandwidth_gbps: Amount

    def __str__(self) -> str:
        speed = f"{number(self.bandwidth_gbps)} Gb/s, {number(self.latency_ms)} ms"
        return f"limited by the link from device {self.source} to {self.target} in stage {self.stage} ({speed})"


@dataclass(frozen=True)
class PlacementResult:
    """What the page needs of `pyplan place --json`."""

    name: str | None
    grid: list[list[int]]
    cost: Amount
    lower_bound: Amount
    optimal: bool
    data_parallel: Amount
    pipeline: Amount
    boundaries: list[Amount]
    data_parallel_link: SlowestLink | None
    pipeline_link: SlowestLink | None
    given_cost: Amount | None
    random_cost: Amount | None
    tensor_parallel: Index
    spares: list[int]
    candidates: Index
    history: list[Improvement]
    links: LinkMap | None = None

    def page(self) -> Page:
        require_whole("grid: the number of stages", len(self.grid))
        bound = duration(self.lower_bound) + ", reached" * self.optimal
        headline = [("Communication a step", duration(self.cost)), ("Lower bound", bound)]
        parts = (
            ("Data parallel", self.data_parallel, self.data_parallel_link),
            ("Pipeline", self.pipeline, self.pipeline_link),
        )
        facts = [(name, f"{duration(seconds)}, {link}") for name, seconds, link in parts if link]
        facts += [("Left out", counted(len(self.spares), "device"))] * bool(self.spares)
        points, axes = [(point.candidate, point.cost) for point in self.history], ("candidates", "seconds a step")
        sections: dict[str, Sequence[Block]] = {
            "Summary": [Facts(headline, tiles=True), Facts(facts)],
            "Placement": [heat_map(self.links, "stage", "devices")] if self.links else [],
            "Cost": self._costs(),
            "Search": [staircase("search", "Convergence", axes, points, self.candidates, self.lower_bound)]
            if points
            else [],
        }
        shape = f"{counted(len(self.grid), 'stage')} of {counted(len(self.grid[0]), 'replica')}"
        each = f", each of {self.tensor_parallel} tensor-parallel devices" * (self.tensor_parallel > 1)
        return Page(f"Placement: {self.name}" if self.name else "Placement", shape + each, sections)

    def _costs(self) -> list[Block]:
        orders = {"this placement": self.cost, "given order": self.given_cost, "random order": self.random_cost}
        known = {name: cost for name, cost in orders.items() if cost is not None}
        caption = "An order that needs a missing link is left out." * (len(known) < len(orders))
        rows = ["data parallel", *(f"stage {stage} to {stage + 1}" for stage in range(len(self.boundaries)))]
        seconds = [self.data_parallel, *self.boundaries]
        return [
            bars("cost", "Against other orders", "seconds", [*known], {"seconds": [*known.values()]}, caption=caption),
            bars("time", "Where it goes", "seconds", rows, {"seconds": seconds}, keep=seconds.index(max(seconds))),
        ]
