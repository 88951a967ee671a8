"""The options that describe a job and a layout, shared by the commands that predict."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from pyplan.cli.parameters import Argument, Option, taking
from pyplan.errors import InputError


def _optional(metavar: str, help_text: str) -> tuple[Any, None]:
    return Annotated[str | None, taking(metavar, help_text)], None


def _pin(metavar: str, help_text: str) -> tuple[Any, None]:
    """`--tp 4 --tp 8` is `--tp 4,8`."""
    return Annotated[list[str] | None, taking(metavar, help_text)], None


def _flag(name: str, help_text: str) -> tuple[Any, bool]:
    return Annotated[bool, Option(name, help=help_text)], False


ModelName = Annotated[str, Argument(metavar="MODEL", help="A built-in or hub name, a file or a folder.")]
ClusterName = Annotated[str, Argument(metavar="CLUSTER", help="Such as 256xH100, a file, or hostfile+H100.")]
SeqLen = Annotated[str, taking("N", "Tokens in a sequence, such as 8192 or 8k.")]
GlobalBatch = Annotated[str, taking("N", "Sequences in a step, such as 1024, or tokens, such as 4M.")]
Output = Annotated[str | None, taking("FILE", "Store the result.", "--output", "-o")]

_SHARED: dict[str, tuple[Any, Any]] = {
    "launcher": (Annotated[str, taking("LAUNCHER", "Keep to what this launcher can run.", "--for")], ""),
    "precision": _optional("NAME", "bf16 (default), fp16, fp8 or fp32."),
    "framework": _optional(
        "NAME", "megatron (default), megatron-deepspeed, deepspeed, nanotron, fsdp, transformers, mindformers or other."
    ),
    "attention": _optional("NAME", "cudnn, flash2, flash1, fused or plain."),
    "fused_norm": (
        Annotated[bool | None, Option("--fused-norm/--unfused-norm", help="Default: the framework's.")],
        None,
    ),
    "chunked_loss": _flag("--chunked-loss", "The loss never holds all the logits."),
    "tp_overlap": _flag("--tp-overlap", "Tensor-parallel collectives overlap the products."),
    "dp": _pin("N", "Data-parallel replicas."),
    "tp": _pin("N", "Tensor-parallel size."),
    "pp": _pin("N", "Pipeline ranks."),
    "cp": _pin("N", "Context-parallel size."),
    "ep": _pin("N", "Expert-parallel size."),
    "vpp": _pin("N", "Stages per pipeline rank."),
    "expert_tp": _pin("N", "Tensor-parallel size inside an expert."),
    "micro_batch": _pin("N", "Sequences in a micro-batch."),
    "sequence_parallel": _pin("on|off", "Sequence parallelism."),
    "zero_stage": _pin("N", "0 to 3; 3 is FSDP."),
    "zero_group": _pin("N", "Ranks that ZeRO shards over (HSDP); 0 is all."),
    "recompute": _pin("MODE", "none, selective, partial or full."),
    "recompute_layers": _pin("N", "Layers recomputed in each stage (partial)."),
    "schedule": _pin("NAME", "1f1b, interleaved, zero-bubble or zb-v."),
    "calibration": _optional("FILE", "Constants from `pyplan calibrate`."),
    "margin": _optional("SHARE", "The memory to keep free, such as 5%."),
}


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options to a command, which receives them as `**options`."""
    *own, _ = signature(command).parameters.values()
    shared = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=usual)
        for name, (kind, usual) in _SHARED.items()
    ]
    command.__signature__ = Signature([*own, *shared])  # type: ignore[attr-defined]
    return command


def job_arguments(options: Mapping[str, Any], *, lists: bool) -> dict[str, Any]:
    """From the shared options, the keywords that `pyplan.plan` and `pyplan.estimate` share.

    With `lists`, a layout's option may hold several values, parted by commas.
    """
    from pyplan.io.amounts import parsed
    from pyplan.io.units import parse_share
    from pyplan.spec.space import DIMENSIONS

    arguments = {name: options[name] for name in ("calibration", "fused_norm", "chunked_loss", "tp_overlap")}
    for name in ("launcher", "precision", "framework", "attention"):
        arguments[name] = options[name] and options[name].strip().lower()
    if options["margin"] is not None:
        arguments["margin"] = parsed("margin", parse_share, options["margin"])
    for name in DIMENSIONS:
        if texts := options.get(name):
            values = [layout_value(name, part) for text in texts for part in text.split(",")]
            if not lists and len(set(values)) > 1:
                raise InputError(f"{name}: takes one value here. `pyplan plan` chooses among several.")
            arguments[name] = values if lists else values[0]
    return arguments


def layout_value(name: str, text: str) -> Any:
    """One value of a layout's field, as it is typed."""
    from pyplan.io.amounts import parsed
    from pyplan.io.units import parse_count, parse_flag

    if name in ("recompute", "schedule"):
        return text.strip().lower()
    return parsed(name, parse_flag if name == "sequence_parallel" else parse_count, text)
