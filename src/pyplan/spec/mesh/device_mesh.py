"""A device mesh: a contiguous run of a cluster's devices."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pyplan.errors import InputError, quoted
from pyplan.spec.checks import require_whole
from pyplan.spec.cluster import Cluster
from pyplan.spec.hostlist import compress_hosts, expand_hosts
from pyplan.spec.mesh.areal_dict import read_mesh_dict, write_mesh_dict
from pyplan.spec.mesh.grid import Grid
from pyplan.spec.mesh.strategy import ParallelStrategy, strategy_sizes

MIN_DEVICES = 4


@dataclass(frozen=True, slots=True, repr=False)
class DeviceMesh:
    """Part of one host, or whole consecutive hosts. Begin with `DeviceMesh.of`, which gives a whole cluster."""

    grid: Grid
    start: int
    size: int

    def __post_init__(self) -> None:
        require_whole("start", self.start, least=0, most=self.grid.devices - 1)
        require_whole("size", self.size, most=self.grid.devices - self.start)
        host = self.grid.devices_per_host
        if self.start % host + self.size > host and (self.start % host or self.size % host):
            raise InputError(
                f"Devices {self.start} to {self.stop - 1} are neither part of a host nor whole hosts of {host}."
            )

    @classmethod
    def of(cls, hosts: int | str | Iterable[str] | Cluster, devices_per_host: int | None = None) -> "DeviceMesh":
        """All of a cluster, given as a count of hosts, a Slurm list, names or a `Cluster`. Hosts have 8 unless told."""
        if isinstance(hosts, Cluster):
            sizes = sorted({group.devices_per_host for group in hosts.groups})
            if len(sizes) > 1:
                raise InputError(f"cluster: meshes need hosts of one size, and these have {sizes[0]} and {sizes[-1]}.")
            if devices_per_host not in (None, sizes[0]):
                raise InputError(f"devices_per_host: the cluster's hosts have {sizes[0]}, not {devices_per_host}.")
            hosts, devices_per_host = hosts.hosts, sizes[0]
        each = 8 if devices_per_host is None else devices_per_host
        if isinstance(hosts, Iterable):
            grid = Grid(expand_hosts(hosts) if isinstance(hosts, str) else tuple(hosts), each)
        else:
            grid = Grid.numbered(hosts, each)
        return cls(grid, 0, grid.devices)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "DeviceMesh":
        """From AReaL's `n_nodes`, `n_gpus_per_node` and `mapping`."""
        return cls(*read_mesh_dict(data))

    def to_dict(self) -> dict[str, Any]:
        return write_mesh_dict(self.grid, self.start, self.size)

    @property
    def stop(self) -> int:
        return self.start + self.size

    @property
    def devices(self) -> range:
        """Their numbers in the cluster."""
        return range(self.start, self.stop)

    @property
    def devices_per_host(self) -> int:
        return self.grid.devices_per_host

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.grid.hosts[self.start // self.devices_per_host : (self.stop - 1) // self.devices_per_host + 1]

    @property
    def name(self) -> str:
        """`slurmd-[40-43]`, or `slurmd-40:0,1,2,3` for part of a host."""
        return self.grid.name_of(self.start, self.size)

    def named(self, name: str) -> "DeviceMesh":
        """The mesh of this cluster that has that name."""
        return DeviceMesh(self.grid, *self.grid.run_named(name))

    def split(self, size: int) -> tuple["DeviceMesh", "DeviceMesh"]:
        """Its first `size` devices and the rest. Both must be meshes."""
        require_whole("split", size)
        host = self.devices_per_host
        if size >= self.size or (self.size > host and size % host):
            step = f"a multiple of {host} " if self.size > host else "a number "
            raise InputError(f"split: {size} does not leave two meshes. Give {step}below {self.size}.")
        return DeviceMesh(self.grid, self.start, size), DeviceMesh(self.grid, self.start + size, self.size - size)

    def overlaps(self, other: "DeviceMesh") -> bool:
        self._require_same_cluster(other)
        return self.start < other.stop and other.start < self.stop

    def contains(self, other: "DeviceMesh") -> bool:
        self._require_same_cluster(other)
        return self.start <= other.start and other.stop <= self.stop

    def contained_by(self, other: "DeviceMesh") -> bool:
        self._require_same_cluster(other)
        return other.contains(self)

    def sub_meshes(self, min_devices: int = MIN_DEVICES) -> Iterator["DeviceMesh"]:
        """The aligned blocks of a power of two within its hosts, then every run of its hosts. Made one at a time."""
        return _meshes(self.grid, self._runs(min_devices))

    def count_sub_meshes(self, min_devices: int = MIN_DEVICES) -> int:
        return sum(len(starts) for starts, _ in self._runs(min_devices))

    def strategies(self) -> tuple[ParallelStrategy, ...]:
        sizes = strategy_sizes(self.size, self.devices_per_host)
        return tuple(ParallelStrategy(pp=pp, tp=tp, dp=dp) for pp, tp, dp in sizes)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<DeviceMesh {self.name}, {self.size} devices>"

    def _runs(self, min_devices: int) -> Iterator[tuple[range, int]]:
        require_whole("min_devices", min_devices)
        return _runs(self.start, self.stop, self.devices_per_host, min_devices)

    def _require_same_cluster(self, other: "DeviceMesh") -> None:
        if not isinstance(other, DeviceMesh):
            raise InputError(f"{quoted(other)} is not a mesh.")
        if self.grid is not other.grid and self.grid != other.grid:
            first, second = (f"{quoted(compress_hosts(m.grid.hosts))} x {m.devices_per_host}" for m in (self, other))
            raise InputError(f"These meshes are of two clusters, {first} and {second}.")


def _runs(start: int, stop: int, host: int, least: int) -> Iterator[tuple[range, int]]:
    """The sub-meshes in rows: the starts of some, and their common size."""
    for size in (1 << power for power in range((host - 1).bit_length()) if 1 << power >= least):
        for base in range(start - start % host, stop, host):
            first = base + -(-max(start - base, 0) // size) * size
            yield range(first, min(stop, base + host) - size + 1, size), size
    whole = stop - start
    if least <= whole < host and (whole.bit_count() > 1 or start % host % whole):
        yield range(start, start + 1), whole
    for size in range(-(-least // host) * host, whole + 1, host):
        yield range(start, stop - size + 1, host), size


def _meshes(grid: Grid, runs: Iterator[tuple[range, int]]) -> Iterator[DeviceMesh]:
    # These are meshes by construction, and checking each would take four fifths of a walk's time.
    set_grid, set_start, set_size = (vars(DeviceMesh)[name].__set__ for name in ("grid", "start", "size"))
    for starts, size in runs:
        for start in starts:
            mesh = object.__new__(DeviceMesh)
            set_grid(mesh, grid)
            set_start(mesh, start)
            set_size(mesh, size)
            yield mesh
