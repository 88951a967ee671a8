"""A schedule as terminal text."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rich.console import RenderableType

from pyplan.cli.terminal import WIDTH, table
from pyplan.cli.views.timeline import shown_ranks, timeline
from pyplan.schedule import Schedule, transfers
from pyplan.schedule.curve import CurvePoint
from pyplan.spec.wording import NOTICEABLE, counted

_BAR_WIDTH = 24


@dataclass(frozen=True)
class Findings:
    """A schedule, and whatever else was asked for."""

    schedule: Schedule
    others: Mapping[str, Schedule | None] = field(default_factory=dict)
    curve: Sequence[CurvePoint] = ()


def schedule_view(findings: Findings, *, with_orders: bool = False) -> Iterator[RenderableType]:
    schedule = findings.schedule
    yield from _summary(schedule)
    yield from ("", *timeline(schedule), "", *_ranks(schedule))
    if findings.others:
        yield from ("", _comparison(schedule, findings.others))
    if findings.curve:
        yield from ("", *_curve(schedule, findings.curve))
    if with_orders:
        yield from _orders(schedule)


def _figure(value: float) -> str:
    return "none" if math.isinf(value) else f"{value:.6g}"


def _summary(schedule: Schedule) -> Iterator[str]:
    pipeline = schedule.pipeline
    yield (
        f"{counted(pipeline.stages, 'stage')} on {counted(pipeline.ranks, 'rank')}, "
        f"{counted(pipeline.microbatches, 'micro-batch')}"
        f"{'' if pipeline.delays.any() else ', no delays'}; family {schedule.family}."
    )
    yield f"Makespan {_figure(schedule.makespan)}, span {_figure(schedule.span)}, bubble {schedule.bubble:.1%}."
    if schedule.optimal:
        yield f"This is optimal: no schedule within the memory has a shorter {schedule.objective}."
    else:
        gap = max(schedule.length / schedule.lower_bound - 1, 1e-4)
        yield f"At most {gap:.2%} above the optimum: no {schedule.objective} is below {_figure(schedule.lower_bound)}."


def _ranks(schedule: Schedule) -> Iterator[RenderableType]:
    pipeline, rows = schedule.pipeline, []
    for rank in shown_ranks(pipeline.ranks):
        time = schedule.rank_times[rank]
        figures = (time.f, time.b, time.w, time.idle, schedule.peak_memory[rank], pipeline.mem_limit[rank])
        rows.append([str(rank), *map(_figure, figures)])
    yield table(["Rank", "F", "B", "W", "Idle", "Peak memory", "Limit"], rows, left=())
    if len(rows) < pipeline.ranks:
        yield f"{len(rows)} of {pipeline.ranks:,} ranks are shown. --json has them all."


def _comparison(schedule: Schedule, others: Mapping[str, Schedule | None]) -> RenderableType:
    rows = []
    for name, other in {**others, schedule.family: schedule}.items():
        if other is None:
            rows.append([name, "", "", "", "over the limit", ""])
            continue
        change = f"{other.length / schedule.length - 1:+z.1%}" if schedule.length and name != schedule.family else ""
        peak = _figure(max(other.peak_memory))
        rows.append([name, _figure(other.makespan), _figure(other.span), f"{other.bubble:.1%}", peak, change])
    return table(["Family", "Makespan", "Span", "Bubble", "Peak memory", f"Against {schedule.family}"], rows)


def _curve(schedule: Schedule, curve: Sequence[CurvePoint]) -> Iterator[RenderableType]:
    widest = max(point.bubble for point in curve) or 1.0
    rows = [
        [
            f"{'now ' * point.present}{point.microbatches:.4g}",
            *map(_figure, (point.mem_limit, point.length, point.lower_bound)),
            f"{point.bubble:.1%}",
            "#" * round(_BAR_WIDTH * point.bubble / widest),
        ]
        for point in curve
    ]
    yield table(["Micro-batches held", "Limit", schedule.objective.title(), "Bound", "Bubble", ""], rows, left=(5,))
    now = [point.present for point in curve].index(True)
    if now + 1 < len(curve) and curve[now].length:
        gain = 1 - curve[now + 1].length / curve[now].length
        effect = f"shortens the {schedule.objective} by {gain:.1%}" if gain >= NOTICEABLE else "buys nothing"
        yield f"One more micro-batch of memory on every rank {effect}."


def _orders(schedule: Schedule) -> Iterator[str]:
    starts = schedule.operations.by_rank(schedule.start.tolist())
    for rank, steps in enumerate(transfers(schedule).steps):
        start = dict(zip(schedule.orders[rank], starts[rank], strict=True))
        words = [f"{step}@{_figure(start[step])}" if step in start else step for step in steps]
        yield textwrap.fill(" ".join(words), WIDTH, initial_indent=f"\nRank {rank}: ", subsequent_indent="  ")
