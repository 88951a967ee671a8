"""An allocated step as JSON: all that a page needs to draw it."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pyplan.cli.views.mesh import place_json
from pyplan.io.files import FORMAT_VERSION
from pyplan.rlhf.result import PlacedCall, StepPlan
from pyplan.spec.hardware import GIB


def step_json(plan: StepPlan) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "algorithm": plan.algorithm,
        "cluster": place_json(plan.cluster) | {"devices_per_host": plan.cluster.devices_per_host},
        **_allocated(plan),
        "lower_bound_seconds": plan.lower_bound,
        "baselines": {name: other and _allocated(other) for name, other in plan.baselines.items()},
        "confidence": asdict(plan.confidence),
    }


def _allocated(plan: StepPlan) -> dict[str, Any]:
    return {
        "step_seconds": plan.step_seconds,
        "areal": plan.areal,
        "calls": [_call(placed) for placed in plan.calls],
        "timeline": sorted(_events(plan), key=lambda event: event["start"]),
        "memory": [
            {
                "start": band.devices.start,
                "size": len(band.devices),
                "resident_gib": band.resident_bytes / GIB,
                "peak_gib": band.peak_bytes / GIB,
                "capacity_gib": band.capacity_bytes / GIB,
            }
            for band in plan.memory
        ],
    }


def _call(placed: PlacedCall) -> dict[str, Any]:
    call, decoding = placed.call, placed.decoding and asdict(placed.decoding)
    if decoding:
        decoding["cache_gib"] = decoding.pop("cache_bytes") / GIB
    return {
        **{"name": call.name, "kind": call.kind, "role": call.role.name, "model": call.role.model.name},
        **{"after": call.after, "global_batch": call.sequences, "prompt_len": call.prompt_len},
        **{"response_len": call.response_len, "minibatches": call.minibatches, "epochs": call.epochs},
        **{"mesh": place_json(placed.mesh), "layout": asdict(placed.layout), "start": placed.start, "end": placed.end},
        **{"weights": placed.weights, "weights_seconds": placed.weights_seconds, "home": placed.home},
        "resident_gib": placed.resident_bytes / GIB,
        "active_gib": placed.active_bytes / GIB,
        "peak_gib": placed.peak_bytes / GIB,
        "generation": decoding,
    }


def _events(plan: StepPlan) -> Iterator[dict[str, Any]]:
    meshes = {placed.call.name: placed.mesh for placed in plan.calls}
    for placed in plan.calls:
        name, ready = placed.call.name, placed.start + placed.weights_seconds
        if placed.weights_seconds:
            moved = placed.weights == "moved"
            held = map(place_json, dict.fromkeys([meshes[placed.home], placed.mesh]))
            yield {
                "call": name,
                "kind": "move" if moved else "load",
                "start": placed.start,
                "end": ready,
                "meshes": [*held],
            }
        own = [place_json(placed.mesh)]
        yield {"call": name, "kind": placed.call.kind, "start": ready, "end": placed.end, "meshes": own}
