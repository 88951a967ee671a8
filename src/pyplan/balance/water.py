"""The basic case in closed form: raise a common finishing time, and give each peer what it can do by then."""

from bisect import bisect_left
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from pyplan.balance.counting import SPEED_BITS, Parts, as_whole, whole_and_rest
from pyplan.kernels.arrays import Floats, Ints

# Times this close, as a share, were equal before the speeds were rounded.
_TIE = 2.0**-34


def fractions(throughputs: ArrayLike, peers: int | None = None) -> Floats:
    """The best fractions for positive throughputs. `peers` also counts the clients, where there are any."""
    speeds = np.asarray(throughputs, dtype=np.float64)
    others = (peers or len(speeds)) - 2
    if others <= 0:
        return np.full(len(speeds), 1 / len(speeds))
    speeds = speeds / speeds.max()
    # Any set of peers could finish no sooner than its level, and the fastest few reach the lowest one.
    levels = (others + np.arange(1, len(speeds) + 1)) / np.cumsum(np.sort(speeds)[::-1])
    shares: Floats = np.maximum(levels.min() * speeds - 1, 0) / others
    return shares


def whole_parts(size: int, speeds: Floats, peers: int, min_size: int) -> Parts:
    """The best parts in whole elements, each 0 or at least `min_size`, for speeds in (0, 1]."""
    order = _fastest_first(speeds)
    if peers <= 2:
        even, odd = divmod(size, len(speeds))
        ranked = np.array([even + (place < odd) for place in range(len(speeds))], dtype=object)
    elif min_size > 1:
        ranked = _Basin(size, peers - 2, speeds[order]).fill_with_minimum(min_size)
    else:
        ranked = _Basin(size, peers - 2, speeds[order]).fill(len(speeds))
    parts = np.zeros(len(speeds), dtype=ranked.dtype)
    parts[order[: len(ranked)]] = ranked
    return parts


def _fastest_first(speeds: Floats) -> Ints:
    """Ties keep their order. Two of numpy's unstable sorts take a third of the time of its stable one."""
    order = np.argsort(-speeds)
    ranks = np.cumsum(np.diff(speeds[order], prepend=0) != 0)
    return np.asarray(np.sort(ranks << 32 | order) & (2**32 - 1))


@dataclass(frozen=True)
class _Basin:
    """Peers from the fastest down. One with a part `p` finishes at `(size + others * p) / speed`."""

    size: int
    others: int
    speeds: Floats

    def fill(self, count: int, least: int = 0) -> Parts:
        """The best parts for the fastest `count` peers, of which each takes `least` to begin with."""
        load, rest = self.size + self.others * least, self.size - count * least
        sums = _Sums(self.speeds[:count])

        def level(takers: int, elements: int) -> Fraction:
            return (self.others * elements + takers * load) / sums.of_first(takers)

        def stays_dry(peer: int) -> bool:
            return level(peer + 1, rest) * Fraction(self.speeds[peer]) < load

        takers = bisect_left(range(count), True, key=stays_dry)
        low = level(takers, rest)
        parts, begun = self._done_by(low, load, takers)
        parts = np.concatenate([parts, np.zeros(count - takers, dtype=parts.dtype)])
        # A dry peer lacks more than a whole element: its own upload is not yet done.
        lacking = float(low / (load or 1)) * self.speeds[takers:count] - 1
        begun = np.concatenate([begun, lacking * (load / self.others)])
        left = rest - int(parts.sum())
        # By this time the takers alone have done what is left, however their own shares round.
        horizon = float((left + takers) / sums.of_first(takers))
        tie = min(_TIE * float(low) / self.others, 1e-3)
        extra = _soonest(left, begun, self.speeds[:count], horizon, tie)
        return np.asarray(parts + extra.astype(parts.dtype) + least)

    def fill_with_minimum(self, least: int) -> Parts:
        """More takers lower the common time, but the last of them needs ever longer for `least`: find the crossing."""
        load = self.size + self.others * least
        most = min(len(self.speeds), self.size // least)
        sums = _Sums(self.speeds[:most])

        def enough(last: int) -> bool:
            level = load / Fraction(self.speeds[last])
            rest = self.size - (last + 1) * least
            unrounded = (level * sums.of_first(last + 1) - (last + 1) * load) / self.others
            if not rest <= unrounded < rest + last + 1:
                return unrounded >= rest
            return int(self._done_by(level, load, last + 1)[0].sum()) >= rest

        fewer = bisect_left(range(most), True, key=enough)
        options = [self.fill(count, least) for count in (fewer, fewer + 1) if 1 <= count <= most]
        return min(options, key=self._finish)

    def _finish(self, parts: Parts) -> float:
        return float(((self.size + self.others * parts.astype(np.float64)) / self.speeds[: len(parts)]).max())

    def _done_by(self, level: Fraction, load: int, count: int) -> tuple[Parts, Floats]:
        """The whole elements that each of the first peers does by then, and how much of one more."""
        return whole_and_rest(self.speeds[:count], level, load, self.others, self.size)


class _Sums:
    """Exact sums of the first so many speeds, kept as two halves that cannot overflow."""

    def __init__(self, speeds: Floats) -> None:
        whole = as_whole(speeds)
        self._high, self._low = np.cumsum(whole >> 31), np.cumsum(whole & (2**31 - 1))

    def of_first(self, count: int) -> Fraction:
        return Fraction((int(self._high[count - 1]) << 31) + int(self._low[count - 1]), 2**SPEED_BITS)


def _soonest(left: int, begun: Floats, speeds: Floats, horizon: float, tie: float) -> Ints:
    """Hand out `left` elements one by one, each to the peer that would finish it soonest. Ties go to the first."""
    offers = np.maximum(np.floor(begun + horizon * speeds), 0).astype(np.int64)
    peer = np.repeat(np.arange(len(speeds)), offers)
    if not left:
        return np.zeros_like(offers)
    nth = np.arange(1, len(peer) + 1) - np.repeat(np.cumsum(offers) - offers, offers)
    times = (nth - begun[peer]) / speeds[peer]
    last = np.partition(times, left - 1)[left - 1]
    sooner = peer[times < last - tie]
    tied = peer[(times >= last - tie) & (times <= last + tie)]
    return np.bincount(np.concatenate([sooner, tied[: left - len(sooner)]]), minlength=len(speeds))
