"""A problem as the kernels take it: dense, and in integers, so that every backend gives the same answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pyplan.kernels import placement as kernels
from pyplan.kernels.arrays import Floats, Int32s, Ints
from pyplan.kernels.placement.arrange import BOUNDARY, EXCHANGE
from pyplan.kernels.threads import run_tasks

_DEVICES_WORTH_A_THREAD = 128
_NEAREST = 16
# In units of about 10 ns on the C++ backend.
_WORK_PER_CALL = 1_000_000
_MOST_ROWS_PER_CALL = 25


@dataclass(frozen=True, eq=False)
class Instance:
    links: Int32s
    pins: Int32s
    stages: int
    replicas: int
    scale: float
    """Integer costs per second. They are rounded down, so a bound on them is a bound on seconds."""

    @classmethod
    def scaled(
        cls, exchange: Floats, boundary: Floats, stages: int, replicas: int, pins: Mapping[int, int], ceiling: float
    ) -> "Instance":
        """`ceiling` is the cost of a known grid. Links dearer than that, and missing ones, are all equally useless."""
        if ceiling == np.inf:
            dearest = [costs.max(initial=0, where=costs < np.inf) for costs in (exchange, boundary)]
            ceiling = (replicas - 1) * dearest[0] + (stages - 1) * dearest[1]
        scale = kernels.MAX_COST / (1.25 * max(ceiling, 1e-30))
        links = np.empty((3, *exchange.shape), np.int32)
        for plane, seconds in enumerate((exchange * scale, exchange.T * scale, boundary * scale)):
            links[plane] = np.minimum(seconds, kernels.MAX_COST)
        stage_of = np.full(len(exchange), -1, np.int32)
        stage_of[list(pins)] = list(pins.values())
        return cls(links, stage_of, stages, replicas, scale)

    @property
    def devices(self) -> int:
        return len(self.pins)

    @property
    def arguments(self) -> tuple[Int32s, Int32s, int, int]:
        return self.links, self.pins, self.stages, self.replicas

    @property
    def work_to_arrange(self) -> int:
        """In units of about 10 ns on the C++ backend."""
        ordering = (
            self.stages * 2**self.stages // 16 if self.stages <= kernels.MAX_EXACT_STAGES else 20 * self.stages**2
        )
        return 100 + self.devices**2 + ordering

    @property
    def rows_per_call(self) -> int:
        """How many grids to arrange in one call."""
        return min(max(_WORK_PER_CALL // self.work_to_arrange, 1), _MOST_ROWS_PER_CALL)

    @cached_property
    def kinds(self) -> Int32s:
        """For each device, the first that it could trade places with in any grid at no cost."""
        planes = self.links.astype(np.uint64)
        pairs = _scramble(_scramble(_scramble(planes[0]) + planes[1]) + planes[2])
        # Two devices are alike when their rows' hashes agree once the entries for each other are taken out.
        terms = pairs * (_scramble(np.arange(1, self.devices + 1, dtype=np.uint64)) | np.uint64(1))
        without = terms.sum(axis=1, keepdims=True) - terms
        alike = (without == without.T) & (pairs == pairs.T) & (self.pins[:, None] == self.pins)
        first: Int32s = alike.argmax(axis=1).astype(np.int32)
        return first

    @cached_property
    def nearest(self) -> Int32s:
        """The devices closest to each."""
        devices = np.arange(self.devices)
        distance = self.links[BOUNDARY].astype(np.int64) + self.links[EXCHANGE]
        # Ties go to the devices that follow, or all of a site would list the same few.
        keys = distance * self.devices + (devices - devices[:, None]) % self.devices
        offsets = np.sort(keys, axis=1)[:, 1 : _NEAREST + 1] % self.devices
        closest: Int32s = ((offsets + devices[:, None]) % self.devices).astype(np.int32)
        return closest

    def slots_of(self, grid: Ints) -> Int32s:
        return np.concatenate([grid.ravel(), np.delete(np.arange(self.devices), grid.ravel())]).astype(np.int32)

    def grid_of(self, slots: Int32s) -> Ints:
        return slots[: self.stages * self.replicas].reshape(self.stages, self.replicas).astype(np.int64)

    def arrange(self, slots: Int32s, exact_stages: int = kernels.MAX_EXACT_STAGES) -> tuple[Ints, Int32s]:
        """Each row's cost with the best matchings and order of its stages, and the rows so arranged."""
        return kernels.arrange_grids(*self.arguments, slots, exact_stages)

    def arrange_on_threads(self, slots: Int32s, exact_stages: int = kernels.MAX_EXACT_STAGES) -> tuple[Ints, Int32s]:
        size = self.rows_per_call
        if self.devices >= _DEVICES_WORTH_A_THREAD:  # A few small grids take less time than a thread takes to start.
            size = min(size, -(-len(slots) // 2))
        batches = [slots[at : at + size] for at in range(0, len(slots), size)]
        costs, arranged = zip(*run_tasks(lambda batch: self.arrange(batch, exact_stages), batches), strict=True)
        return np.concatenate(costs), np.concatenate(arranged)


def _scramble(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for _ in range(2):
        words = words * np.uint64(0x9E3779B97F4A7C15)
        words ^= words >> np.uint64(29)
    return words
