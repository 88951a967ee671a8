"""A number for every ordered pair of devices, held without a matrix over the devices."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyplan.kernels.arrays import Floats, Int32s, Ints


@dataclass(frozen=True, eq=False)
class LinkTable:
    """Two devices take the value of the innermost group that holds both, or else that of their pair of sites."""

    groups: tuple[Ints, ...]
    """For each tier, innermost first, the group of each device. Groups nest, and none spans two sites."""
    in_group: tuple[Floats, ...]
    site_of: Ints
    between_sites: Floats

    @property
    def devices(self) -> int:
        return len(self.site_of)

    @property
    def tiers(self) -> list[tuple[Ints, Floats]]:
        """Each device's group and each group's value, from the innermost tier out to the sites."""
        return [*zip(self.groups, self.in_group, strict=True), (self.site_of, np.diagonal(self.between_sites))]

    @cached_property
    def tree(self) -> tuple[Int32s, Floats]:
        """`tiers` as the kernels take them: devices x tiers, with all groups numbered in one sequence of values."""
        groups, values = zip(*self.tiers, strict=True)
        firsts = np.cumsum([0, *map(len, values[:-1])], dtype=np.int32)
        return np.stack(groups, axis=1, dtype=np.int32) + firsts, np.concatenate(values)

    def between(self, sources: Ints, targets: Ints) -> Floats:
        """The values for two arrays of devices that broadcast together; 0 from a device to itself."""
        values = self.between_sites[self.site_of[sources], self.site_of[targets]]
        for group_of, value in zip(reversed(self.groups), reversed(self.in_group), strict=True):
            values = np.where(group_of[sources] == group_of[targets], value[group_of[sources]], values)
        return np.where(sources == targets, 0.0, values)

    def dense(self, devices: Ints | None = None) -> Floats:
        devices = np.arange(self.devices) if devices is None else devices
        return self.between(devices[:, None], devices)

    def combine(self, other: "LinkTable", formula: Callable[[Floats, Floats], Floats]) -> "LinkTable":
        """`formula` of the values of two tables of the same network."""
        in_group = tuple(map(formula, self.in_group, other.in_group))
        return replace(self, in_group=in_group, between_sites=formula(self.between_sites, other.between_sites))

    def transposed(self) -> "LinkTable":
        return replace(self, between_sites=self.between_sites.T)

    def values(self) -> Floats:
        """The value of every kind of link that joins some two devices."""
        found, inner = [], np.ones(self.devices, np.int64)
        for group_of, value in self.tiers:
            size = np.bincount(group_of)[group_of]
            found.append(value[group_of[size > inner]])
            inner = size
        return np.concatenate([*found, self.between_sites[~np.eye(len(self.between_sites), dtype=bool)]])
