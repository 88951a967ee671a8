"""The general case, with helpers and caps, as a sparse linear program."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linprog

from pyplan.balance.group import Group
from pyplan.balance.rounding import hagenbach_bischoff
from pyplan.balance.solve import REACHES
from pyplan.errors import InfeasibleError
from pyplan.kernels.arrays import Floats

# HiGHS takes smaller coefficients for zero.
_LEAST_RATE = 1e-8
_TOLERANCE = 1e-12


def general_parts(group: Group) -> tuple[int, ...]:
    size, least, peers = group.size, group.min_size, len(group.rates)
    limits = zip(group.max_sizes or (size,) * peers, group.rates.tolist(), strict=True)
    caps = [min(cap, size) if rate else 0 for cap, rate in limits]
    if sum(caps) < size:
        raise InfeasibleError(f"The peers may take {sum(caps):,} of {size:,} elements. Raise max_sizes, or add a peer.")
    if not size:
        return (0,) * peers
    shares = lp_fractions(group, np.zeros(peers), np.array([cap / size for cap in caps]))
    floors = [0] * peers
    if 1 < least <= size and shares.max() * size >= REACHES * least:
        floors = [least if takes else 0 for takes in _takers(group, caps).tolist()]
        caps = [cap if floor else 0 for cap, floor in zip(caps, floors, strict=True)]
        shares = lp_fractions(group, np.array([n / size for n in floors]), np.array([n / size for n in caps]))
    return hagenbach_bischoff(size, shares.tolist(), floors, caps)


def lp_fractions(group: Group, lower: Floats, upper: Floats) -> Floats:
    """The lexicographic optimum between bounds: the slowest peer finishes first, then the second slowest, and so on."""
    shares, slopes = lower.copy(), group.slopes
    # With two vectors or fewer, reducing costs their owners nothing more, so they go first and share evenly.
    free = (slopes <= 0) & (upper > lower)
    ones = np.ones(len(shares))
    _level(shares, free, upper, np.zeros(len(shares)), ones, ones)
    rates = np.maximum(group.rates, _LEAST_RATE)
    _level(shares, (slopes > 0) & (upper > lower), upper, group.brings_vector.astype(np.float64), slopes, rates)
    return shares


def _level(
    shares: Floats, open_peers: NDArray[np.bool_], upper: Floats, loads: Floats, slopes: Floats, rates: Floats
) -> None:
    """Add what is left to `shares`: minimise t, with `load + slope * share <= rate * t` for each open peer.

    A peer held at its lower bound would set t by itself, and leave the others' shares to the solver's whim. So the
    lower bounds are left out, and the peers that fall below theirs are closed before the program is solved again.
    """
    peers, left = np.flatnonzero(open_peers), 1 - float(shares.sum())
    while len(peers) and left > _TOLERANCE:
        count, room = len(peers), (upper - shares)[peers]
        if room.sum() <= left + _TOLERANCE:
            shares[peers] = upper[peers]
            return
        # The unknowns are the additions times their count, and then t: all near 1, whatever the group's size.
        times = rates[peers, None] / rates[peers].max()
        rows: Any = sparse.hstack([sparse.diags_array(slopes[peers] / count), sparse.coo_array(-times)])
        solution = linprog(
            np.append(np.zeros(count), 1),
            A_ub=rows,
            b_ub=-(loads + slopes * shares)[peers],
            A_eq=np.append(np.ones(count), 0)[None],
            b_eq=[left * count],
            bounds=[*((None, limit) for limit in (room * count).tolist()), (None, None)],
            method="highs",
        )
        if solution.x is None:
            raise InfeasibleError(f"The shares' linear program was not solved: {solution.message}")
        added = solution.x[:-1] / count
        if added.min() >= -_TOLERANCE:
            shares[peers] += np.maximum(added, 0)
            return
        peers = peers[added > 0]


def _takers(group: Group, caps: list[int]) -> NDArray[np.bool_]:
    """Who takes a part under `min_size`: at the earliest time that suffices, the fewest that can do it all by then."""
    size, least = group.size, group.min_size
    limits, slopes, rates = np.array(caps, dtype=object), group.slopes, group.rates

    def by(time: float) -> NDArray[np.bool_] | None:
        spare = np.clip((time * rates - group.brings_vector) / np.maximum(slopes, 1), 0, 2) * float(size)
        done = np.minimum(np.where(slopes > 0, spare, np.inf), limits.astype(np.float64))
        # The owner of the only vector sends less the more it keeps, and must keep this much to be in time.
        needs = np.where((slopes < 0) & (limits >= least), np.maximum(1 - time * rates, 0) * float(size), 0)
        best = np.lexsort((-done, -needs))
        best = best[(done[best] >= REACHES * least) & (limits[best] >= least)]
        enough = (np.cumsum(done[best]) >= REACHES * size) & (np.cumsum(limits[best]) >= size)
        if not enough.any():
            return None
        best = best[: int(enough.argmax()) + 1]
        if max(least, REACHES * float(needs.max())) > min(size - (len(best) - 1) * least, caps[best[0]]):
            return None
        return np.isin(np.arange(len(done)), best)

    early, late = _TOLERANCE, 4 * len(caps) / float(rates[rates > 0].min())
    if (takers := by(late)) is None:
        raise InfeasibleError(f"No parts from {least:,} up to their caps sum to {size:,}. Lower min_size.")
    for _ in range(60):
        middle = float(np.sqrt(early * late))
        if (found := by(middle)) is None:
            early = middle
        else:
            late, takers = middle, found
    return takers
