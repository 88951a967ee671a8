"""One grid's annealing, in slices short enough for Ctrl-C to be heard."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pyplan.kernels import placement as kernels
from pyplan.kernels.arrays import Int32s, Ints
from pyplan.kernels.placement.soft_grid import OCTAVE
from pyplan.placement.instance import Instance

# The order of this many stages is solved exactly during the search; more would take longer than the annealing.
EXACT_STAGES = 12
# In units of about 10 ns on the C++ backend.
_WORK_PER_CALL = 2_000_000
_LOOSE, _PLAIN, _TIGHT = 1, 4, 6


@dataclass(frozen=True)
class Recipe:
    """The temperature falls from 1 / `start` to 1 / `end` of a stage's share of the cost.

    Maxima are softened over `coldness` times the temperature.
    """

    coldness: int
    start: int
    end: int
    chill: int = 64
    """In 64ths: how much colder than that it runs, at the same softness."""

    def sharpness(self, share: int) -> Ints:
        """Whole-number steps, because a library's powers may differ in their last digit between machines."""
        first, last = (OCTAVE * part // (self.coldness * max(share, 1)) for part in (self.start, self.end))
        steps = [first + 1]
        while steps[-1] < last:
            steps.append(steps[-1] * 6 // 5 + 1)
        return np.minimum(steps, kernels.MAX_SHARPNESS)


def work_per_move(instance: Instance) -> int:
    return 10 + instance.replicas // 2 + instance.stages // 4


@dataclass
class Annealing:
    """`guide` is the instance whose costs steer the moves. The result, `best`, is scored on `instance`.

    What a run can work out for itself, it does in its first slice, beside the other threads' kernels.
    """

    instance: Instance
    guide: Instance
    slots: Int32s
    recipe: Recipe
    cost: int
    """Of the best grid so far, which sets the temperature."""
    moves: int
    stream: tuple[int, int]
    cuts: Callable[[], tuple[int, ...]]
    """If any, the boundaries that may be slow; the search leans on the others to be fast."""

    def __post_init__(self) -> None:
        self.slices = math.ceil((self.moves + 1) * work_per_move(self.instance) / _WORK_PER_CALL)
        self.best: tuple[int, Int32s] = (2**62, self.slots)

    def _prepare(self) -> None:
        stages, cuts = self.instance.stages, self.cuts()
        self._emphasis = np.full(stages, _TIGHT if cuts else _PLAIN, np.int32)
        self._emphasis[list(cuts)] = _LOOSE
        steps = self.recipe.sharpness(self.cost // (stages + 4))
        self._sharpness = np.repeat(steps, self.slices).reshape(self.slices, -1)

    def advance(self, index: int) -> None:
        if index == 0:
            self._prepare()
        (seed, task), coldness = self.stream, self.recipe.coldness * self.recipe.chill // 64
        links = *self.guide.arguments, self.instance.kinds, self.instance.nearest
        cooling = self._emphasis, self._sharpness[index], coldness, self.moves // self._sharpness.size
        cost, best, self.slots = kernels.anneal_grid(*links, self.slots, *cooling, seed, (task + 1 << 32) + index)
        if cost <= self.best[0]:
            self.best = cost, best
        if index == self.slices - 1:
            costs, arranged = self.instance.arrange(np.stack([self.slots, self.best[1]]), EXACT_STAGES)
            self.best = int(costs.min()), arranged[costs.argmin()]
