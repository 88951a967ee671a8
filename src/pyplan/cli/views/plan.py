"""The lines that describe one plan, wherever it is shown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from pyplan.cli.terminal import table
from pyplan.cost.parameters import total_parameters
from pyplan.report.phrases import UNEQUAL_SHARES_GAIN, error_phrase, hardware_phrase, job_phrase, layout_phrase
from pyplan.spec.cluster import HostGroup
from pyplan.spec.plan import Inputs, Plan
from pyplan.spec.wording import amount, counted, duration, number, runs_of

SHOWN_RANKS = 16
SHOWN_RUNS = 8


def heading(inputs: Inputs) -> list[RenderableType]:
    model = f"{inputs.model.name} ({amount(total_parameters(inputs.model))} parameters)"
    return [Text(f"{model} on {hardware_phrase(inputs.cluster)}", style="bold"), job_phrase(inputs.job)]


def plans_table(plans: Sequence[Plan], labels: Sequence[str] | None = None) -> Table:
    sizes = ["dp", "tp", "pp"]
    sizes += [name for name in ("cp", "ep") if any(getattr(plan.layout, name) > 1 for plan in plans)]
    rows = [[labels[index] if labels else str(index + 1), *_cells(plan, sizes)] for index, plan in enumerate(plans)]
    headers = ["#", *sizes, "mb", "ZeRO", "rec", "schedule", "step s", "tok/s", "MFU", "GiB"]
    return table(headers, rows, left=(0, headers.index("schedule")), tight=True)


def details(plan: Plan) -> Iterator[tuple[str, str]]:
    """A label and a sentence for each choice that the table has no column for."""
    layout = plan.layout
    yield "Layout", layout_phrase(layout)
    if layout.stages > 1:
        yield "Layers", runs_of(plan.layers_per_stage)
    shares = "; ".join(f"{s.microbatches:,} on {counted(len(s.replicas), 'replica')}" for s in plan.schedules)
    batches = (
        f"micro-batches: {shares}"
        if len(plan.schedules) > 1
        else f"{plan.microbatches:,} x {counted(layout.micro_batch, 'sequence')}"
    )
    yield "Schedule", f"{layout.schedule}, {batches}; {plan.time.bubble / plan.step_seconds:.1%} bubble"
    if butterflies := [rank for rank in plan.ranks if rank.all_reduce == "butterfly"]:
        gain = max(rank.gain_over_equal_shares for rank in butterflies)
        how = (
            f"in shares up to {gain:.2f} times as fast as equal ones"
            if gain > UNEQUAL_SHARES_GAIN
            else "in equal shares"
        )
        where = f"{len(butterflies)} of {counted(layout.pp, 'pipeline rank')}"
        yield "Gradients", f"averaged peer to peer on {where}, {how}; --for keeps to rings"
    if plan.placement:
        given = plan.placement.given_order_seconds
        if given is None:
            yield "Placement", "the hosts in the given order would not fit"
        elif given > plan.step_seconds * 1.0005:
            yield (
                "Placement",
                f"{given / plan.step_seconds:.2f} times as fast as the hosts in the given order ({duration(given)})",
            )
        else:
            yield "Placement", "the given order of the hosts is the best found"
        yield from _hosts_by_rank(plan)


def caveats(plan: Plan) -> Iterator[tuple[str, str]]:
    yield "Error", error_phrase(plan.confidence)
    yield from (("Warning", warning) for warning in plan.confidence.warnings)
    yield from (("Assumed", assumption) for assumption in plan.inputs.cluster.assumptions)


def _cells(plan: Plan, sizes: Sequence[str]) -> list[str]:
    layout = plan.layout
    return [
        *(str(getattr(layout, name)) for name in (*sizes, "micro_batch")),
        str(layout.zero_stage) + "h" * (layout.zero_group > 0),
        {"none": "-", "selective": "sel", "full": "all"}.get(layout.recompute, str(layout.recompute_layers)),
        {"interleaved": f"1f1b x{layout.vpp}", "zero-bubble": "zb"}.get(layout.schedule, layout.schedule),
        number(plan.step_seconds),
        amount(plan.tokens_per_second),
        f"{plan.mfu:.1%}",
        f"{number(plan.peak_gib)}/{number(plan.capacity_gib)}",
    ]


def _hosts_by_rank(plan: Plan) -> Iterator[tuple[str, str]]:
    cluster, layout = plan.inputs.cluster, plan.layout
    mixed = len({group.accelerator for group in cluster.groups}) > 1

    def where(name: str, group: HostGroup) -> str:
        words = [group.site * (len(cluster.site_names) > 1), group.accelerator.name * mixed]
        return " ".join(filter(None, words)) or group.switch or name

    ranks: list[list[str]] = [[] for _ in range(layout.pp)]
    first = 0
    for name in plan.hosts:
        group = cluster.host_groups[cluster.host_numbers[name]]
        last = min(first + group.devices_per_host, layout.devices) - 1
        for rank in range(first // layout.stage_devices, last // layout.stage_devices + 1):
            ranks[rank].append(where(name, group))
        first = last + 1
    lines = []
    for places, group_of_ranks in groupby(enumerate(ranks), key=lambda entry: entry[1]):
        numbers = [rank for rank, _ in group_of_ranks]
        span = f"rank {numbers[0]}" if len(numbers) == 1 else f"ranks {numbers[0]}-{numbers[-1]}"
        counts = [f"{count} x {place}" if count > 1 else place for place, count in Counter(places).items()]
        lines.append(f"pipeline {span}: {', '.join(counts[:SHOWN_RUNS])}{', ...' * (len(counts) > SHOWN_RUNS)}")
    yield from (("Hosts", line) for line in lines[:SHOWN_RANKS] + ["..."] * (len(lines) > SHOWN_RANKS))
