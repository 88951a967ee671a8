"""Numbers and names as a reader takes them in, wherever they are shown."""

from collections.abc import Iterable
from itertools import groupby

# A smaller share would be shown as 0.0%.
NOTICEABLE = 5e-4


def number(value: float, digits: int = 3) -> str:
    """So many digits, or all the whole ones: `0.0123`, `12.0`, `12,346`."""
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2] or 0)
    return f"{value:,.{max(digits - 1 - exponent, 0)}f}" if value and -6 < exponent < 12 else f"{value:.{digits}g}"


def amount(value: float) -> str:
    """`70.6B`, `290k`."""
    for limit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= 0.9995 * limit:
            return f"{number(value / limit)}{suffix}"
    return number(value)


def duration(seconds: float) -> str:
    """`453 ms`, `12.0 s`, `5.25 hours`, `30.0 days`."""
    for least, unit, length in ((2 * 86400, "days", 86400), (7200, "hours", 3600), (0.9995, "s", 1)):
        if seconds >= least:
            return f"{number(seconds / length)} {unit}"
    return f"{number(seconds * 1e3)} ms"


def bit_rate(bytes_per_second: float) -> str:
    """`400 Gb/s`, as networks are sold."""
    return f"{float(f'{bytes_per_second * 8 / 1e9:.4g}'):g} Gb/s"


def counted(count: int, noun: str) -> str:
    """`1 host`, `1,024 hosts`, `2 micro-batches`."""
    ending = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def runs_of(values: Iterable[int]) -> str:
    """`1, 2 (x14), 1` for a list that repeats itself."""
    groups = [(value, len(list(group))) for value, group in groupby(values)]
    return ", ".join(f"{value} (x{count})" if count > 3 else ", ".join([str(value)] * count) for value, count in groups)


def span(first: int, last: int) -> str:
    """`3-5`, or `3` alone."""
    return f"{first}-{last}" if last > first else str(first)


def clipped(name: str, letters: int = 16) -> str:
    """Names often differ only at their ends, so the middle goes."""
    kept = letters - 1
    return name if len(name) <= letters else f"{name[: kept // 2]}…{name[kept // 2 - kept :]}"
