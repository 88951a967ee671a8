"""A mesh as AReaL stores it: a 0 or a 1 for each device of the cluster."""

from collections.abc import Mapping
from typing import Any

from pyplan.errors import InputError, quoted
from pyplan.spec.checks import require_whole
from pyplan.spec.hostlist import are_numbered_hosts, compress_hosts, expand_hosts
from pyplan.spec.mesh.grid import Grid


def entry(data: object, key: str, within: str) -> Any:
    if not isinstance(data, Mapping):
        raise InputError(f"{within}: {quoted(data)} should be fields with values.")
    if key not in data:
        raise InputError(f"{within}.{key}: is missing.")
    return data[key]


def write_mesh_dict(grid: Grid, start: int, size: int) -> dict[str, Any]:
    """The names are there only if the hosts have names of their own."""
    width, marks = grid.devices_per_host, [0] * start + [1] * size + [0] * (grid.devices - start - size)
    mapping = [marks[first : first + width] for first in range(0, len(marks), width)]
    data = {"n_nodes": len(grid.hosts), "n_gpus_per_node": width, "mapping": mapping}
    if are_numbered_hosts(grid.hosts):
        return data
    return data | {"global_mesh_name": compress_hosts(grid.hosts), "name": grid.name_of(start, size)}


def read_mesh_dict(data: Mapping[str, Any]) -> tuple[Grid, int, int]:
    hosts, width, mapping = (entry(data, key, "device_mesh") for key in ("n_nodes", "n_gpus_per_node", "mapping"))
    require_whole("device_mesh.n_nodes", hosts)
    require_whole("device_mesh.n_gpus_per_node", width)
    rows = mapping.tolist() if hasattr(mapping, "tolist") else mapping
    if not (_has_length(rows, hosts) and all(_has_length(row, width) for row in rows)):
        raise InputError(f"device_mesh.mapping: should be {hosts} rows of {width} marks.")
    marks = [mark for row in rows for mark in row]
    size = marks.count(1)
    if size + marks.count(0) < len(marks):
        raise InputError("device_mesh.mapping: holds something other than 0 and 1.")
    if not size or not all(marks[(start := marks.index(1)) : start + size]):
        raise InputError("device_mesh.mapping: its ones should be a single run of devices.")
    # AReaL names a cluster of part of one host with its device numbers.
    names = str(data.get("global_mesh_name") or "").partition(":")[0]
    grid = Grid(expand_hosts(names), width) if names else Grid.numbered(hosts, width)
    if len(grid.hosts) != hosts:
        raise InputError(f"device_mesh.global_mesh_name: names {len(grid.hosts)} hosts, but n_nodes is {hosts}.")
    if names and data.get("name") and grid.run_named(str(data["name"])) != (start, size):
        raise InputError(f"device_mesh.name: the mapping is {quoted(grid.name_of(start, size))}, which differs.")
    return grid, start, size


def _has_length(values: object, length: int) -> bool:
    return isinstance(values, list | tuple) and len(values) == length
