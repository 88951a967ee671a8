"""The shares of an all-reduce, as text and as JSON."""

from typing import Any

import numpy as np
from rich.console import RenderableType

from pyplan.balance.group import Group
from pyplan.cli.terminal import table
from pyplan.spec.wording import counted

MAX_ROWS = 32


def shares_json(group: Group, parts: tuple[int, ...]) -> dict[str, Any]:
    return {"parts": parts, "gain_over_equal_shares": _gain(group, parts)}


def shares_view(group: Group, parts: tuple[int, ...]) -> list[RenderableType]:
    times, rates = group.times(parts), group.rates
    times /= times.max() or 1
    rows = [
        (
            str(peer),
            "client" if not rates[peer] else "peer" if group.brings_vector[peer] else "helper",
            f"{rates[peer] / rates.max():.0%}" if rates[peer] else "",
            f"{part:,}",
            f"{part / (group.size or 1):.1%}",
            f"{times[peer]:.0%}" if rates[peer] else "",
        )
        for peer, part in enumerate(parts[:MAX_ROWS])
    ]
    lines: list[RenderableType] = [
        f"{counted(group.size, 'element')} over {counted(len(parts), 'peer')}: "
        f"{_gain(group, parts):.2f} times as fast as equal shares.",
        "",
        table(("peer", "role", "speed", "elements", "share", "done at"), rows, left=(1,)),
    ]
    if len(parts) > MAX_ROWS:
        lines.append(f"... and {len(parts) - MAX_ROWS:,} more. --json lists them all.")
    slowest = int(times.argmax())
    if group.size and not parts[slowest]:
        lines += ["", f"Peer {slowest} sets the time with its own vector alone, so no shares can shorten it."]
    if any(0 < part < group.min_size for part in parts):
        lines += ["", f"No share reaches min_size, {group.min_size:,}, so that rule is dropped."]
    return lines


def _gain(group: Group, parts: tuple[int, ...]) -> float:
    able = group.rates > 0
    best = group.times(parts).max()
    return float(group.times(able * (group.size / int(np.count_nonzero(able)))).max() / best) if best else 1.0
