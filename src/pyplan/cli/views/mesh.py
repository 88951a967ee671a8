"""A mesh, as text and as JSON."""

from dataclasses import asdict
from itertools import islice
from typing import Any

from rich.console import RenderableType

from pyplan.cli.terminal import table
from pyplan.spec.mesh import DeviceMesh
from pyplan.spec.wording import counted


def place_json(mesh: DeviceMesh) -> dict[str, Any]:
    return {"name": mesh.name, "start": mesh.start, "size": mesh.size}


def mesh_json(mesh: DeviceMesh, min_devices: int, top: int, halves: tuple[DeviceMesh, ...]) -> dict[str, Any]:
    return place_json(mesh) | {
        "devices_per_host": mesh.devices_per_host,
        "strategies": [asdict(strategy) for strategy in mesh.strategies()],
        "sub_mesh_count": mesh.count_sub_meshes(min_devices),
        "sub_meshes": [place_json(part) for part in islice(mesh.sub_meshes(min_devices), top)],
        "split": [place_json(half) for half in halves],
    }


def mesh_view(mesh: DeviceMesh, min_devices: int, top: int, halves: tuple[DeviceMesh, ...]) -> list[RenderableType]:
    count, strategies = mesh.count_sub_meshes(min_devices), mesh.strategies()
    lines: list[RenderableType] = [
        f"{mesh}: {counted(mesh.size, 'device')} on {counted(len(mesh.hosts), 'host')} of {mesh.devices_per_host}."
    ]
    if halves:
        lines.append(f"Split after {halves[0].size}: {halves[0]} and {halves[1]}.")
    lines += ["", f"Strategies (d data, p pipeline, t tensor): {len(strategies)}", "  ".join(map(str, strategies))]
    lines += ["", f"Sub-meshes of at least {counted(min_devices, 'device')}: {count:,}"]
    parts = islice(mesh.sub_meshes(min_devices), top)
    if rows := [(part.name, f"{part.size:,}", str(len(part.strategies()))) for part in parts]:
        lines.append(table(("mesh", "devices", "strategies"), rows))
    if count > top:
        lines.append(f"... and {count - top:,} more. --top lists more of them.")
    return lines
