"""A schedule as JSON. It holds its pipeline too, so that it can be drawn and checked by itself."""

import math
from dataclasses import asdict
from typing import Any

from pyplan.cli.views.schedule import Findings
from pyplan.io.files import FORMAT_VERSION
from pyplan.schedule import Schedule, transfers


def findings_json(findings: Findings) -> dict[str, Any]:
    data = schedule_json(findings.schedule)
    if findings.others:
        data["families"] = {name: other and _figures(other) for name, other in findings.others.items()}
    if findings.curve:
        data["curve"] = [asdict(point) | {"mem_limit": _limit(point.mem_limit)} for point in findings.curve]
    return data


def schedule_json(schedule: Schedule) -> dict[str, Any]:
    pipeline, by_rank, messages = schedule.pipeline, schedule.operations.by_rank, transfers(schedule)
    limits = [_limit(limit) for limit in pipeline.mem_limit]
    return {
        "format_version": FORMAT_VERSION,
        "kind": "schedule",
        "family": schedule.family,
        "objective": schedule.objective,
        **_figures(schedule),
        "lower_bound": schedule.lower_bound,
        "optimal": schedule.optimal,
        "pipeline": {"stages": pipeline.stages, **asdict(pipeline), "mem_limit": limits},
        "ranks": [asdict(time) for time in schedule.rank_times],
        "orders": schedule.orders,
        "start": by_rank(schedule.start.tolist()),
        "end": by_rank(schedule.end.tolist()),
        "steps": messages.steps,
        "transfers": {
            name: getattr(messages, name).tolist()
            for name in ("from_stage", "to_stage", "microbatch", "sent", "arrives")
        },
    }


def _figures(schedule: Schedule) -> dict[str, Any]:
    return {name: getattr(schedule, name) for name in ("makespan", "span", "bubble", "peak_memory")}


def _limit(limit: float) -> float | None:
    return limit if math.isfinite(limit) else None
