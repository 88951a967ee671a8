"""The page of an allocated RLHF step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pyplan.report.blocks import Block, Code, Facts, Page, Table
from pyplan.report.events import Events
from pyplan.report.figures.bars import bars
from pyplan.report.figures.timeline import timelines
from pyplan.report.pages.stored_numbers import Amount, Index
from pyplan.spec.checks import require_whole
from pyplan.spec.layout import Layout
from pyplan.spec.plan_parts import Confidence
from pyplan.spec.wording import counted, duration, number, span

KINDS = {
    "generate": ("tone0", "generate"),
    "infer": ("tone1", "infer"),
    "train": ("tone3", "train"),
    "move": ("tone2", "move weights"),
    "load": ("tone4", "load weights"),
}


@dataclass(frozen=True)
class Devices:
    start: Index
    size: Index

    def __str__(self) -> str:
        return span(self.start, self.start + self.size - 1)


@dataclass(frozen=True)
class Band(Devices):
    resident_gib: Amount
    peak_gib: Amount
    capacity_gib: Amount


@dataclass(frozen=True)
class Call:
    name: str
    model: str
    mesh: Devices
    layout: Layout
    start: Amount
    end: Amount
    weights: str
    peak_gib: Amount


@dataclass(frozen=True)
class Event:
    call: str
    kind: Literal["generate", "infer", "train", "move", "load"]
    start: Amount
    end: Amount
    meshes: list[Devices]


@dataclass(frozen=True)
class Baseline:
    step_seconds: Amount


@dataclass(frozen=True)
class AllocationResult:
    """What the page needs of `pyplan allocate --json`."""

    algorithm: str
    cluster: Devices
    step_seconds: Amount
    lower_bound_seconds: Amount
    areal: str | None
    calls: list[Call]
    timeline: list[Event]
    memory: list[Band]
    baselines: dict[str, Baseline | None]
    confidence: Confidence

    def page(self) -> Page:
        events = self._events()
        headline = [("Step", duration(self.step_seconds)), ("Lower bound", duration(self.lower_bound_seconds))]
        headline.append(("Peak memory", f"{number(max(band.peak_gib for band in self.memory))} GiB"))
        rows = [
            [
                *(call.name, call.model, str(call.mesh), str(call.layout)),
                *(number(call.start), number(call.end - call.start), number(call.peak_gib), call.weights),
            ]
            for call in self.calls
        ]
        headers = "call", "model", "devices", "layout", "start s", "length s", "peak GiB", "weights"
        parts = {
            "resident": [band.resident_gib for band in self.memory],
            "added by the largest call": [max(band.peak_gib - band.resident_gib, 0) for band in self.memory],
        }
        limits = {"capacity": [band.capacity_gib for band in self.memory]}
        sections: dict[str, Sequence[Block]] = {
            "Summary": [Facts(headline, tiles=True), Facts([("Warning", line) for line in self.confidence.warnings])],
            "Launch": ["AReaL's allocation_mode:", Code(self.areal)] if self.areal else [],
            "Calls": [Table(headers, rows)],
            "Time": [*timelines(events, "One step", "A row is the devices that run the same calls."), self._against()],
            "Memory": [bars("memory", "Memory of each device", "GiB", events.lanes, parts, limits=limits)],
        }
        subtitle = f"{counted(len(self.calls), 'call')} on {counted(self.cluster.size, 'device')}"
        return Page(f"RLHF step: {self.algorithm}", subtitle, sections, [events])

    def _events(self) -> Events:
        held = [
            (event, lane)
            for event in sorted(self.timeline, key=lambda event: event.start)
            for lane, band in enumerate(self.memory)
            if any(mesh.start <= band.start < mesh.start + mesh.size for mesh in event.meshes)
        ]
        require_whole("timeline: the number of events on the devices", len(held))
        return Events(
            title=self.algorithm,
            lanes=[f"devices {band}" for band in self.memory],
            kinds=list(KINDS.values()),
            unit="s",
            name=lambda index: held[index][0].call,
            lane=np.array([lane for _, lane in held]),
            kind=np.array([list(KINDS).index(event.kind) for event, _ in held]),
            start=np.array([event.start for event, _ in held]),
            end=np.array([event.end for event, _ in held]),
        )

    def _against(self) -> Block:
        others = {name.replace("_", " "): other for name, other in self.baselines.items()}
        steps = {"this allocation": self.step_seconds} | {name: it.step_seconds for name, it in others.items() if it}
        caption = " ".join(f'"{name}" does not fit.' for name, other in others.items() if not other)
        title = "Against the usual allocations"
        return bars("baselines", title, "seconds", [*steps], {"seconds": [*steps.values()]}, caption=caption)
