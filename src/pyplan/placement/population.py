"""GCMA's population: random pairs of parents, and offspring that replace the worse of the two."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pyplan.kernels import placement as kernels
from pyplan.kernels.arrays import Floats, Int32s, Ints
from pyplan.kernels.backend import kernel
from pyplan.kernels.placement.cycles import CHEAPEST_LINK, NO_RULE
from pyplan.kernels.random import random_integers
from pyplan.placement.instance import Instance
from pyplan.placement.problem import Problem

GCMA_POPULATION = 100
GCMA_CANDIDATES = 5000

_draw = kernel(random_integers)


@dataclass(frozen=True, eq=False)
class Brood:
    """Candidates, with their integer costs, and the share of its search that is done."""

    costs: Ints
    slots: Int32s
    share: float


@dataclass(frozen=True, eq=False)
class Breeder:
    instance: Instance
    seed: int
    rule: int = NO_RULE
    weights: Int32s | None = None

    @classmethod
    def with_rule(cls, problem: Problem, instance: Instance, seed: int, rule: int) -> "Breeder":
        if rule == NO_RULE:
            return cls(instance, seed)
        weights = _finite(problem.network.seconds(problem.activation_bytes).dense())
        if rule != CHEAPEST_LINK:
            weights -= _finite(problem.network.seconds(problem.gradient_bytes).dense())
        return cls(instance, seed, rule, (weights * (kernels.MAX_COST / (np.abs(weights).max() or 1))).astype(np.int32))

    def parents(self, population: int, count: int, task: int) -> Ints:
        """Count x 2: pairs of different members, unless there is only one."""
        first, step = _draw(self.seed, -1 - task, 2**30, 2 * count).reshape(2, -1)
        return np.column_stack([first, first + 1 + step % max(population - 1, 1)]) % population

    def breed(self, slots: Int32s, parents: Ints, task: int) -> Int32s:
        weights = self.instance.links[0] if self.weights is None else self.weights
        firsts, seconds = slots[parents[:, 0]], slots[parents[:, 1]]
        return kernels.breed_grids(*self.instance.arguments, weights, self.rule, firsts, seconds, self.seed, task)


def replace_worse(population: Brood, parents: Ints, offspring: Brood) -> None:
    """Each offspring replaces the worse of its parents, unless it is worse than that."""
    costs = population.costs.tolist()
    for child, (pair, cost) in enumerate(zip(parents.tolist(), offspring.costs.tolist(), strict=True)):
        worse = pair[costs[pair[1]] > costs[pair[0]]]
        if cost <= costs[worse]:
            population.costs[worse] = costs[worse] = cost
            population.slots[worse] = offspring.slots[child]


def gcma(breeder: Breeder, starts: Int32s, candidates: int) -> Iterator[Brood]:
    """DT-FM's search, a batch of offspring at a time. Their parents are all drawn before any is replaced."""
    score, batch = breeder.instance.arrange_on_threads, 2 * breeder.instance.rows_per_call
    population = Brood(*score(starts), len(starts) / candidates)
    yield population
    for made in range(len(starts), candidates, batch):
        count = min(batch, candidates - made)
        parents = breeder.parents(len(starts), count, made)
        offspring = Brood(*score(breeder.breed(population.slots, parents, made)), (made + count) / candidates)
        replace_worse(population, parents, offspring)
        yield offspring


def _finite(seconds: Floats) -> Floats:
    """A missing link counts as ten times the slowest that is there."""
    return np.minimum(seconds, 10 * float(seconds.max(initial=0, where=seconds < np.inf)))
