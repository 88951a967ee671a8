"""A placement as JSON: all that a page needs to draw it."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from pyplan.io.cases.placement import PlacementCase
from pyplan.placement import Link, Placement
from pyplan.report.figures.links import LinkMap, link_map


def placement_json(case: PlacementCase, placement: Placement, numbering: str) -> dict[str, Any]:
    """Costs are seconds per step, and null where a grid would need a missing link."""
    labels = case.problem.network.labels
    index_of = {name: index for index, name in enumerate(dict.fromkeys(labels))}
    return {
        "name": case.name,
        "grid": placement.grid,
        "cost": placement.cost,
        "lower_bound": placement.lower_bound,
        "gap": placement.gap,
        "optimal": placement.optimal,
        "data_parallel": placement.data_parallel,
        "pipeline": placement.pipeline,
        "boundaries": placement.boundaries,
        "data_parallel_link": _link_json(placement.data_parallel_link),
        "pipeline_link": _link_json(placement.pipeline_link),
        "given_cost": _finite(placement.given_cost),
        "random_cost": _finite(placement.random_cost),
        "tensor_parallel": placement.tensor_parallel,
        "numbering": numbering,
        "rank_map": placement.rank_map(numbering),
        "spares": placement.spares,
        "site_names": list(index_of),
        "device_sites": [index_of[label] for label in labels],
        "candidates": len(placement.history),
        "history": [{"candidate": candidate, "cost": cost} for candidate, cost in improvements(placement)],
        "links": asdict(_links(case, placement)),
    }


def improvements(placement: Placement) -> list[tuple[int, float]]:
    """Each candidate that beat all before it, counted from 1, with its cost."""
    before = (math.inf, *placement.history)
    return [(index + 1, cost) for index, cost in enumerate(placement.history) if cost < before[index]]


def _links(case: PlacementCase, placement: Placement) -> LinkMap:
    """By site, or by runs of devices where there is only one."""
    network, stages = case.problem.network, len(placement.grid)
    labels = network.labels if len(set(network.labels)) > 1 else [str(device) for device in range(network.devices)]
    return link_map(
        labels,
        lambda source, target: (network.latency.between(source, target), network.bandwidth.between(source, target)),
        np.reshape(placement.rank_map(), (stages, -1)),
        np.column_stack([np.arange(stages - 1), np.arange(1, stages)]),
    )


def _finite(seconds: float) -> float | None:
    return seconds if math.isfinite(seconds) else None


def _link_json(link: Link | None) -> dict[str, Any] | None:
    if link is None:
        return None
    speed = {"latency_ms": link.latency * 1e3, "bandwidth_gbps": link.bandwidth * 8 / 1e9, "seconds": link.seconds}
    return {"stage": link.stage, "source": link.source, "target": link.target, **speed}
