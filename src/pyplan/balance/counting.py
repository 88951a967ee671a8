"""How many whole elements each peer has done by a given time, for vectors of any length."""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyplan.kernels.arrays import Floats, Ints

# Python's own integers where a vector is too long for numpy's to count its elements.
Parts = NDArray[Any]

# Speeds are at most 1 and have few bits, so this many make each whole that is fast enough to get a part.
SPEED_BITS = 62
_FLOATS_COUNT_TO = 2**40
_WORDS_COUNT_TO = 2**62
# A word then has 19 bits for a float's error, which is below 2^12 elements, and that leaves a doubt of 2^-33.
_FRACTION_BITS = 44
_DOUBT = 2.0**-30


def as_whole(speeds: Floats) -> Ints:
    return np.asarray(np.ldexp(speeds, SPEED_BITS), dtype=np.int64)


def whole_and_rest(speeds: Floats, level: Fraction, load: int, others: int, size: int) -> tuple[Parts, Floats]:
    """The two parts of `(level * speed - load) / others`, or 0 where that is negative. None is far above `size`."""
    if size >= _WORDS_COUNT_TO:
        return _in_long_integers(speeds, level, load, others)
    rough = (float(level) * speeds - load) / others
    if size < _FLOATS_COUNT_TO:
        rest, whole = np.modf(np.maximum(rough, 0))
        return whole.astype(np.int64), rest
    whole, rest = _corrected(rough.astype(np.int64), speeds, level / others, Fraction(load, others))
    doubtful = (rest < _DOUBT) | (rest > 1 - _DOUBT)
    whole[doubtful], rest[doubtful] = _in_long_integers(speeds[doubtful], level, load, others)
    return np.maximum(whole, 0), np.where(whole < 0, 0.0, rest)


def _corrected(rough: Ints, speeds: Floats, slope: Fraction, offset: Fraction) -> tuple[Ints, Floats]:
    """`slope * speed - offset`, from a rough value. Their difference is small, so fixed point may wrap around."""
    one, factors = 2**_FRACTION_BITS, as_whole(speeds)
    high, low = divmod(slope * one / 2**SPEED_BITS, 1)
    products = factors.astype(np.uint64) * np.uint64(high % 2**64) + (factors * float(low)).astype(np.uint64)
    error = (products - np.uint64(int(offset * one) % 2**64)).view(np.int64) - (rough << _FRACTION_BITS)
    return rough + (error >> _FRACTION_BITS), (error & (one - 1)) / one


def _in_long_integers(speeds: Floats, level: Fraction, load: int, others: int) -> tuple[Parts, Floats]:
    scale = level.denominator << SPEED_BITS
    amounts = np.maximum(as_whole(speeds).astype(object) * level.numerator - load * scale, 0)
    unit = others * scale
    return amounts // unit, (amounts % unit / unit).astype(np.float64)
