"""A lower bound that knows that a close neighbour cannot serve both the stage and the pipeline.

Take a height `h`, and the clusters that links cheaper than `h` form. Between two boundaries that cost `h` or more,
every pipeline stays in one cluster. So in a run of `L` stages with no such boundary, a stage holds at most `size // L`
devices of a cluster, which forces far peers on each of them. A limit on the data-parallel time thus limits how long
the runs can be, and gives a least number `N(h)` of boundaries that cost `h` or more. The pipeline time is the integral
of `N`. The bound is the least sum of the two over all limits.
"""

import math
from dataclasses import dataclass

import numpy as np

from pyplan.kernels.arrays import Floats, Ints
from pyplan.kernels.placement import least_loads
from pyplan.kernels.threads import run_tasks
from pyplan.placement.clusters import Clusters
from pyplan.placement.link_table import LinkTable
from pyplan.placement.problem import Problem
from pyplan.spec.integers import divisors

_MAX_HEIGHTS = 24
_MAX_LIMITS = 512
_MAX_ENTRIES = 100_000_000
_ENTRIES_AT_ONCE = 2**17


@dataclass(frozen=True)
class Bound:
    total: float
    pipeline: float
    """A bound on the pipeline's part alone."""


def lower_bound(problem: Problem, clusters: Clusters, effort: float) -> Bound:
    """`clusters` are those of the boundary costs."""
    stages, lengths = problem.stages, _run_lengths(problem.stages)
    samples, weights = _representatives(problem.exchange)
    entries = len(samples) * len(problem.exchange.between_sites) * len(lengths)
    share = math.sqrt(min(effort, 1))
    heights = _heights(clusters, max(2, int(share * min(_MAX_HEIGHTS, _MAX_ENTRIES / entries))) if stages > 1 else 1)
    labels = [clusters.below(height) for height in heights]
    chunks = np.array_split(samples, min(2 + entries // len(lengths) // _ENTRIES_AT_ONCE, len(samples)))
    loads = np.concatenate(run_tasks(lambda chunk: _least_loads(problem, chunk, labels, lengths), chunks), axis=2)
    # needs[h, l, s]: the least limit at which s + 1 stages can lie in runs of lengths[l] or more.
    ranking = np.argsort(loads, axis=2)
    filled = np.cumsum(weights[ranking], axis=2).reshape(-1, len(samples))
    wanted = problem.replicas * np.arange(1, stages + 1)
    last = np.array([counts.searchsorted(wanted) for counts in filled]).reshape(len(heights), len(lengths), stages)
    needs = np.take_along_axis(loads, np.take_along_axis(ranking, last, 2), 2)
    limits = np.unique(needs[(needs >= needs[0, 0, -1]) & (needs < np.inf)])
    if not len(limits):
        return Bound(math.inf, 0.0)
    limits = limits[:: 1 + len(limits) // _MAX_LIMITS]

    pipeline = np.zeros(len(limits))
    next_limits = np.append(limits[1:], np.inf)  # Each limit stands for all those below the next.
    longest = np.append(lengths[1:] - 1, stages)[:, None]
    for level, step in enumerate(np.diff(heights, prepend=0)):
        able = np.array([need.searchsorted(next_limits) for need in needs[level]])
        runs = np.ceil((-np.diff(able, axis=0, append=0) / longest).sum(axis=0) - 1e-9)
        if problem.network.devices == problem.places:
            runs = np.maximum(runs, np.ceil(np.ceil(np.bincount(labels[level]) / stages).sum() / problem.replicas))
        pipeline += step * (runs - 1)
    return Bound(float((limits + pipeline).min()), float(pipeline[-1]))


def _run_lengths(stages: int) -> Ints:
    """All of them for a short pipeline; for a long one, those around which a quota is likely to drop."""
    marks = {*range(1, 9), *divisors(stages), *(2**power for power in range(stages.bit_length()))}
    return np.array(sorted(length for length in marks | {mark + 1 for mark in marks} if length <= stages))


def _heights(clusters: Clusters, count: int) -> Floats:
    """The cheapest link, and the heights that end the longest spans with no change in the clusters."""
    heights = np.unique(clusters.gaps[clusters.gaps < np.inf])
    if not len(heights):
        return np.zeros(1)
    return np.append(heights[0], np.sort(heights[1:][np.argsort(-np.diff(heights), kind="stable")[: count - 1]]))


def _representatives(table: LinkTable) -> tuple[Ints, Ints]:
    """One device for all that have the same view of the network, and how many each stands for."""
    _, devices, counts = np.unique(table.tiers[0][0], return_index=True, return_counts=True)
    if not table.groups:
        return devices, counts
    views: list[Ints | Floats] = [table.site_of[devices]]
    for group_of, value in zip(table.groups, table.in_group, strict=True):
        views += [np.bincount(group_of)[group_of[devices]], value[group_of[devices]]]
    _, first, view_of = np.unique(np.column_stack(views), axis=0, return_index=True, return_inverse=True)
    return devices[first], np.bincount(view_of.ravel(), counts).astype(np.int64)


def _least_loads(problem: Problem, devices: Ints, labels: list[Ints], lengths: Ints) -> Floats:
    """Heights x lengths x devices: the least load in a run of that length, taking the cheapest peers within quota."""
    seconds, *rings = _rings(problem.exchange, devices)
    order = np.argsort(seconds, axis=1, kind="stable")
    seconds = np.take_along_axis(seconds, order, 1)
    counts, reach, member = (np.take_along_axis(part, order, 1).astype(np.int32) for part in rings)
    missing = seconds == np.inf
    counts[missing] = seconds[missing] = 0

    def at_height(label_of: Ints) -> Floats:
        clusters = np.append(label_of, -1).astype(np.int32)  # A ring that has no member has no cluster.
        quotas = np.bincount(label_of).astype(np.int32), lengths.astype(np.int32), problem.replicas - 1
        return least_loads(seconds, counts, reach, clusters[member], clusters[devices], *quotas)

    return np.array([*map(at_height, labels)])


def _rings(table: LinkTable, devices: Ints) -> tuple[Floats, Ints, Ints, Ints]:
    """Each device's peers in rings of one cost: those that each tier adds, and then those of each site.

    For each ring: the cost, the peers, and either the devices within it and all inner rings, or for another site, one
    of its members (else -1).
    """
    _, members, site_sizes = np.unique(table.site_of, return_index=True, return_counts=True)
    site = table.site_of[devices]
    reach = np.column_stack([np.bincount(group_of)[group_of[devices]] for group_of, _ in table.tiers])
    inside = np.column_stack([value[group_of[devices]] for group_of, value in table.tiers])
    elsewhere = np.where(site[:, None] == np.arange(len(members)), 0, site_sizes)
    return (
        np.hstack([inside, table.between_sites[site]]),
        np.hstack([np.diff(reach, axis=1, prepend=1), elsewhere]),
        np.hstack([reach, elsewhere]),
        np.hstack([np.full(reach.shape, -1), np.broadcast_to(members, elsewhere.shape)]),
    )
