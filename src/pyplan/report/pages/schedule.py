"""The page of a pipeline schedule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pyplan.errors import InputError, PyplanError
from pyplan.report.blocks import Block, Facts, Page, Table
from pyplan.report.figures.bars import bars
from pyplan.report.figures.plots import staircase
from pyplan.report.figures.timeline import timelines
from pyplan.report.pages.stored_numbers import Amount
from pyplan.report.pipeline import rank_breakdown, schedule_events
from pyplan.schedule import Pipeline, Schedule, simulate
from pyplan.spec.wording import counted, number


@dataclass(frozen=True)
class StoredPipeline:
    microbatches: int
    f: list[float]
    b: list[float]
    w: list[float]
    comm: list[float]
    mem_f: list[float]
    mem_b: list[float]
    mem_w: list[float]
    mem_limit: list[float | None]
    rank_of: list[int]
    occupancy: list[float] | None = None


@dataclass(frozen=True)
class Family:
    makespan: Amount
    span: Amount
    bubble: Amount
    peak_memory: list[Amount]


@dataclass(frozen=True)
class MemoryPoint:
    microbatches: Amount
    length: Amount


@dataclass(frozen=True)
class ScheduleResult:
    """What the page needs of `pyplan schedule --json`."""

    family: str
    objective: str
    pipeline: StoredPipeline
    orders: list[list[str]]
    families: dict[str, Family | None] = field(default_factory=dict)
    curve: list[MemoryPoint] = field(default_factory=list)

    def page(self) -> Page:
        limits = [math.inf if limit is None else limit for limit in self.pipeline.mem_limit]
        fields: dict[str, Any] = vars(self.pipeline) | {"mem_limit": limits}
        try:
            schedule = simulate(Pipeline(**fields), self.orders, self.objective)
        except PyplanError as error:
            raise InputError(str(error)) from None
        page = schedule_page(replace(schedule, family=self.family))
        return replace(page, sections=page.sections | {"Other schedules": self._others()})

    def _others(self) -> list[Block]:
        rows = [
            (name, number(it.makespan), number(it.span), f"{it.bubble:.1%}", number(max(it.peak_memory, default=0)))
            if it
            else (name, "does not fit", "", "", "")
            for name, it in self.families.items()
        ]
        blocks: list[Block] = [Table(("family", "makespan", "span", "bubble", "peak memory"), rows)] if rows else []
        if points := sorted((point.microbatches, point.length) for point in self.curve):
            axes = "micro-batches that the first rank can hold", self.objective
            blocks.append(staircase("curve", "What more memory buys", axes, points, points[-1][0]))
        return blocks


def schedule_page(schedule: Schedule) -> Page:
    pipeline = schedule.pipeline
    events = schedule_events(schedule, schedule.family, "", {})
    headline = [
        ("Makespan", f"{schedule.makespan:,.6g}"),
        ("Span", f"{schedule.span:,.6g}"),
        ("Bubble", f"{schedule.bubble:.1%}"),
        (f"Lower bound on the {schedule.objective}", f"{schedule.lower_bound:,.6g}" + ", reached" * schedule.optimal),
    ]
    limits = {"limit": pipeline.mem_limit} if all(map(math.isfinite, pipeline.mem_limit)) else {}
    peaks = schedule.peak_memory
    fullest = peaks.index(max(peaks))
    sections: dict[str, Sequence[Block]] = {
        "Summary": [Facts(headline, tiles=True)],
        "Time": [*timelines(events, "The schedule", "Times are in the case's own unit."), *rank_breakdown(events)],
        "Memory": [bars("memory", "Peak memory", "memory", events.lanes, {"peak": peaks}, limits=limits, keep=fullest)],
    }
    shape = f"{counted(pipeline.stages, 'stage')} on {counted(pipeline.ranks, 'rank')}"
    subtitle = f"{shape}, {counted(pipeline.microbatches, 'micro-batch')}"
    return Page(f"Pipeline schedule: {schedule.family}", subtitle, sections, [events])
