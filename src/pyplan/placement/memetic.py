"""The default search: GCMA's population, with every offspring annealed on the true objective.

It runs in rounds. Many short runs find the layout of the sites; the population then shrinks to its best members, and
fewer, longer runs mend the details.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import numpy as np

from pyplan.kernels.arrays import Int32s
from pyplan.kernels.threads import run_steps
from pyplan.placement.annealing import EXACT_STAGES, Annealing, Recipe, work_per_move
from pyplan.placement.instance import Instance
from pyplan.placement.population import Breeder, Brood, replace_worse
from pyplan.placement.slants import random_cuts, slanted_costs


@dataclass(frozen=True)
class _Round:
    share: float
    """Of all the moves."""
    moves_per_place: int
    """In one run, if the share allows."""
    population: int
    """How many of the best breed; with 0, runs begin afresh from the starts, and all join the population."""
    recipes: tuple[tuple[int, int, int], ...]
    cuts: bool = False
    chill: int = 0

    def recipes_for(self, places: int) -> Iterator[Recipe]:
        """The more terms a maximum has, the less a move changes it, and the colder it must end to hold its shape."""
        chill = max(64, (64, math.isqrt(64 * places), places)[self.chill])
        return cycle(Recipe(*recipe, chill) for recipe in self.recipes)


# No one recipe suits every network, so the runs of a round take them in turn.
_ROUNDS = (
    _Round(0.15, 350, 0, ((16, 16, 200), (32, 12, 200), (8, 12, 200), (32, 32, 200), (16, 32, 200))),
    _Round(0.25, 250, 0, ((8, 12, 120), (16, 16, 120), (8, 16, 120), (4, 12, 120), (8, 12, 120)), cuts=True),
    _Round(0.25, 900, 6, ((16, 20, 400), (32, 32, 400), (8, 24, 400), (16, 40, 400)), chill=1),
    _Round(0.28, 3000, 3, ((8, 32, 400), (16, 48, 600), (4, 48, 400), (8, 64, 600)), chill=2),
    _Round(0.07, 1000, 1, ((4, 100, 1000), (8, 200, 2000)), chill=2),
)
_LARGEST_BROOD = 16


def default_moves(instance: Instance) -> int:
    """About a second of two cores at 64 devices, and ten at 1,024."""
    work = min(3_000 * instance.devices**3, 105_000_000 + 250_000 * min(max(instance.devices - 64, 0), 1024))
    return work // work_per_move(instance)


def memetic(breeder: Breeder, starts: Int32s, moves: int, *, iterated: bool = False) -> Generator[Brood, None, None]:
    """`starts` come best first. If `iterated`, the population is one grid, and only reheating perturbs it.

    Other threads work on between two broods, so a search that is left early must be closed.
    """
    instance, seed, done, task = breeder.instance, breeder.seed, 0.0, 0
    places = instance.stages * instance.replicas
    population = Brood(*instance.arrange_on_threads(starts[: 1 if iterated else None], EXACT_STAGES), 0.0)
    yield population
    for phase in _ROUNDS:
        exploring = not (phase.population or iterated)
        # Runs grow both in number and in length with the budget, and come in pairs to keep two cores busy.
        wanted = phase.share * moves / (phase.moves_per_place * places)
        count = 2 * max(1 + (task == 0), round(min(wanted, 8 * math.sqrt(wanted)) / 2))
        each, recipes = int(phase.share * moves / count), phase.recipes_for(places)
        guides = cycle(slanted_costs(instance) if exploring and not phase.cuts else [instance])
        if not exploring:
            population = _fittest(population, 1 if iterated else phase.population)
        brood = _LARGEST_BROOD if exploring else 2 * math.ceil(max(phase.population, 1) / 2)
        for first in range(0, count, brood):
            size, least = min(brood, count - first), int(population.costs.min())
            leader = population.slots[population.costs.argmin()]
            if exploring:
                children = population.slots[(task + np.arange(size)) % len(starts)]
            else:
                parents = breeder.parents(len(population.costs), size, task)
                children = instance.arrange_on_threads(breeder.breed(population.slots, parents, task), EXACT_STAGES)[1]
            runs = []
            for stream, slots in enumerate(children, task):
                cuts = partial(random_cuts, instance, leader, seed, stream) if exploring and phase.cuts else tuple
                runs.append(Annealing(instance, next(guides), slots, next(recipes), least, each, (seed, stream), cuts))
            offspring = yield from _anneal_all(runs, done, phase.share * size / count)
            done, task = offspring.share, task + size
            if exploring:
                population = Brood(
                    np.r_[population.costs, offspring.costs], np.r_[population.slots, offspring.slots], 0
                )
            else:
                replace_worse(population, parents, offspring)


def _fittest(population: Brood, count: int) -> Brood:
    """The best members, one for each cost: copies of one grid would crowd out the other layouts."""
    kept = np.unique(population.costs, return_index=True)[1][:count]
    return Brood(population.costs[kept], population.slots[kept], 0.0)


def _anneal_all(runs: list[Annealing], start: float, share: float) -> Generator[Brood, None, Brood]:
    with closing(run_steps(Annealing.advance, runs, runs[0].slices)) as parts:
        for part in parts:
            yield Brood(np.zeros(0, np.int64), np.zeros((0, 0), np.int32), start + share * part)
    costs, slots = zip(*(run.best for run in runs), strict=True)
    offspring = Brood(np.array(costs), np.stack(slots), start + share)
    yield offspring
    return offspring
