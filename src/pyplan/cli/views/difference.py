"""What sets two plans apart, and why one is slower."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.console import RenderableType

from pyplan.cli.terminal import labelled, table
from pyplan.cli.views.plan import caveats, plans_table
from pyplan.io.results.plan_json import plan_json
from pyplan.spec.hardware import GIB
from pyplan.spec.hostlist import compress_hosts
from pyplan.spec.plan import Plan
from pyplan.spec.wording import NOTICEABLE, bit_rate, counted, duration, number, runs_of

TIME_WORDS = {
    "matmul": "matrix products",
    "attention": "attention",
    "memory_bound": "memory-bound work",
    "recomputation": "recomputation",
    "launch": "waiting for kernel launches",
    "tensor_parallel": "tensor-parallel collectives",
    "context_parallel": "context-parallel exchanges",
    "expert_parallel": "sending tokens to experts",
    "sharding": "gathering ZeRO's shards",
    "bubble": "the pipeline's bubble",
    "gradient_sync": "reducing gradients",
    "optimizer": "the optimizer's step",
}
SHOWN_CHARACTERS = 90


def why_slower(plan: Plan, than: Plan) -> str:
    """The two items that it loses most on, and the one that it gains most on."""
    theirs = than.time.items()
    changes = sorted(
        ((seconds - theirs[name], TIME_WORDS[name]) for name, seconds in plan.time.items().items()), reverse=True
    )
    noticed = NOTICEABLE * than.step_seconds
    losses = [f"{duration(seconds)} on {item}" for seconds, item in changes[:2] if seconds > noticed]
    gains = [f", and saves {duration(-seconds)} on {item}" for seconds, item in changes[-1:] if -seconds > noticed]
    fewer = than.layout.devices - plan.layout.devices
    devices = f"with {counted(fewer, 'device')} fewer, it " if fewer > 0 else ""
    return f"{devices}loses {' and '.join(losses)}{''.join(gains)}" if losses else "takes all but the same time"


def differences(first: Plan, second: Plan) -> list[tuple[str, Any, Any]]:
    one, two = dict(_settings(first)), dict(_settings(second))
    return [(name, one.get(name), two.get(name)) for name in one | two if one.get(name) != two.get(name)]


def difference_json(first: Plan, second: Plan) -> dict[str, Any]:
    return {
        "plans": [plan_json(first), plan_json(second)],
        "differences": [
            {"setting": name, "first": one, "second": two} for name, one, two in differences(first, second)
        ],
        "time_ratio": second.step_seconds / first.step_seconds,
    }


def difference_view(first: Plan, second: Plan, labels: tuple[str, str]) -> list[RenderableType]:
    plans = first, second
    settings = [(name, _short(one), _short(two)) for name, one, two in differences(first, second)]
    times = [(words, first.time.items()[name], second.time.items()[name]) for name, words in TIME_WORDS.items()]
    times = [row for row in times if max(row[1:]) > NOTICEABLE * first.step_seconds]
    fullest = [plan.ranks[plan.fullest_rank].memory.items() for plan in plans]
    tables = [
        plans_table(plans, labels),
        table(("Setting", *labels), settings, left=(0, 1, 2)) if settings else "They have the same settings.",
        table(("Seconds", *labels, "change"), [(w, number(a), number(b), f"{b - a:+.3f}") for w, a, b in times]),
        table(
            ("GiB on the fullest rank", *labels),
            [(name, *(f"{m[name] / GIB:.1f}" for m in fullest)) for name in fullest[0]],
        ),
    ]
    lines = [("Verdict", _verdict(first, second, labels)), next(caveats(second))]
    return [*(part for each in tables for part in (each, "")), labelled(lines)]


def _verdict(first: Plan, second: Plan, labels: tuple[str, str]) -> str:
    (fast, _), (slow, name) = sorted(
        zip((first, second), labels, strict=True), key=lambda pair: -pair[0].tokens_per_second
    )
    misfits = "".join(
        f' "{label}" does not fit in memory.'
        for plan, label in zip((first, second), labels, strict=True)
        if not plan.fits
    )
    loss = fast.tokens_per_second / slow.tokens_per_second - 1
    if fast.inputs.job.tokens != slow.inputs.job.tokens:
        return f'"{name}" takes {loss:.1%} longer for a token. Their steps differ in size.{misfits}'
    within = " That is within the model's error." * (loss < slow.confidence.time_error)
    return f'"{name}" takes {loss:.1%} longer: {why_slower(slow, fast)}.{within}{misfits}'


def _settings(plan: Plan) -> Iterator[tuple[str, Any]]:
    inputs = plan.inputs
    yield from ((f"model's {name}", value) for name, value in asdict(inputs.model).items())
    yield from asdict(inputs.job).items()
    yield "margin", inputs.margin
    yield from inputs.calibration.items()
    yield "devices in the cluster", inputs.cluster.devices
    for name in ("accelerator", "interconnect", "network"):
        values = dict.fromkeys(getattr(group, name) for group in inputs.cluster.groups)
        yield (
            name,
            ", ".join(value.name if name == "accelerator" else f"{value.bandwidth / 1e9:g} GB/s" for value in values),
        )
    for each in inputs.cluster.site_links:
        yield f"{each.source} to {each.target}", f"{each.link.latency * 1e3:g} ms, {bit_rate(each.link.bandwidth)}"
    yield from asdict(plan.layout).items()
    yield "microbatches", plan.microbatches
    yield "layers_per_stage", runs_of(plan.layers_per_stage)
    yield "hosts", compress_hosts(plan.hosts)


def _short(value: Any) -> str:
    text = "-" if value is None else str(value)
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[: SHOWN_CHARACTERS - 3]}..."
