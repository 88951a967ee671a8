"""A ranking as JSON. `plan --json` prints the same document that `plan -o` stores."""

import json
from dataclasses import fields, is_dataclass
from typing import Any

from pyplan.io.files import FORMAT_VERSION, PathLike, write_text
from pyplan.spec.plan import Plan, Ranking

# Written for other programs to read. pyplan derives them again.
DERIVED_OF_PLAN = (
    "microbatches",
    "tokens_per_second",
    "peak_gib",
    "capacity_gib",
    "fullest_rank",
    "fits",
    "idle_hosts",
)


def plain(value: Any, *, without: tuple[str, ...] = ()) -> Any:
    """Dataclasses as dicts and tuples as lists, all the way down."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value) if field.name not in without}
    if isinstance(value, tuple):
        return [plain(item) for item in value] if value and is_dataclass(value[0]) else list(value)
    return value


def plan_json(plan: Plan) -> dict[str, Any]:
    return dict(plain(plan, without=("inputs",))) | {name: plain(getattr(plan, name)) for name in DERIVED_OF_PLAN}


def ranking_json(ranking: Ranking) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "plans": [plan_json(plan) for plan in ranking.plans],
        **plain(ranking, without=("plans",)),
        "gap": ranking.gap,
        "inputs": plain(ranking.best.inputs),
    }


def save_ranking(ranking: Ranking, path: PathLike) -> None:
    write_text(path, json.dumps(ranking_json(ranking), allow_nan=False) + "\n")
