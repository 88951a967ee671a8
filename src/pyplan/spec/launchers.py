"""What each launcher can run. The search keeps to it for `--for`, and an export checks it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from pyplan.errors import InputError
from pyplan.spec import traits
from pyplan.spec.accelerators import VENDORS
from pyplan.spec.cluster import Cluster
from pyplan.spec.job import ATTENTION_KERNELS, PRECISIONS, Job
from pyplan.spec.layout import RECOMPUTE_MODES, SCHEDULE_SHAPES
from pyplan.spec.model import Model


class Architecture(NamedTuple):
    """A kind of model that a launcher builds, by its traits."""

    name: str
    needs: tuple[str, ...] = ()
    allows: tuple[str, ...] = ()

    def misfits(self, model: Model) -> list[str]:
        found = traits.traits_of(model)
        extra, missing = found - {*self.needs, *self.allows}, set(self.needs) - found
        return sorted(extra) + [f"no {trait}" for trait in sorted(missing)]


@dataclass(frozen=True, kw_only=True)
class Launcher:
    """The defaults allow everything that pyplan can plan."""

    framework: str = "megatron"  # Whose constants predict it.
    schedules: tuple[str, ...] = tuple(SCHEDULE_SHAPES)
    takes_orders: bool = True  # It runs any order of operations, not only those of its own schedules.
    zero_stages: tuple[int, ...] = (0, 1, 2, 3)
    pipelined_zero_stages: tuple[int, ...] = (0, 1, 2, 3)
    recompute: tuple[str, ...] = RECOMPUTE_MODES
    lacks: tuple[str, ...] = ()  # Dimensions of a layout that must stay at their defaults.
    empty_end_stages: bool = True  # The embedding or the loss may have a stage to itself.
    unequal_replicas: bool = True  # Replicas may take different numbers of micro-batches.
    butterfly: bool = True  # Gradients may be averaged peer to peer, in shares, rather than round a ring.
    limits: tuple[str, ...] = ()  # Further rules, by their names in `launcher_rules`.

    architectures: tuple[Architecture, ...] = ()  # None: the user's own script builds the model.
    precisions: tuple[str, ...] = PRECISIONS
    attention: tuple[str, ...] = ATTENTION_KERNELS
    chunked_loss: bool = True
    tp_overlap: bool = True
    vendors: tuple[str, ...] = ("NVIDIA", "AMD", "Huawei")  # Whose accelerators it, or a port of it, runs on.

    def architecture(self, model: Model) -> Architecture:
        """The one that is closest to the model."""
        return min(self.architectures, key=lambda architecture: len(architecture.misfits(model)))

    def model_fault(self, model: Model) -> str:
        """Why it cannot build the model, to follow its name; empty if it can."""
        if not (self.architectures and (misfits := (nearest := self.architecture(model)).misfits(model))):
            return ""
        return f"cannot build {model.name}: unlike its {nearest.name} models, this has {'; '.join(misfits)}"

    def lasting_fault(self, model: Model, job: Job, cluster: Cluster) -> str:
        """What neither a layout nor other software would mend, to follow its name; empty if there is nothing."""
        vendors = [VENDORS.get(group.accelerator.family) for group in cluster.groups]
        if foreign := [vendor for vendor in vendors if vendor and vendor not in self.vendors]:
            return f"runs on accelerators from {' or '.join(self.vendors)}, not from {foreign[0]}"
        if self.architectures and 0 < model.learned_positions < job.seq_len:
            return f"cannot train on {job.seq_len:,} tokens with {model.learned_positions:,} learned positions"
        return ""

    def job_fault(self, job: Job) -> str:
        """Why it cannot run the job's software, to follow its name; empty if it can."""
        faults = {
            f"trains in {', '.join(self.precisions)}, not in {job.precision}": job.precision not in self.precisions,
            f"has {', '.join(self.attention)} attention, not {job.attention}": job.attention not in self.attention,
            "has no chunked loss": job.chunked_loss and not self.chunked_loss,
            "cannot overlap tensor-parallel collectives": job.tp_overlap and not self.tp_overlap,
        }
        return next((fault for fault, present in faults.items() if present), "")


ANY_LAUNCHER = Launcher()

_FLASH = ("flash2", "cudnn")
_MIXTURE = (traits.EXPERTS, traits.SHARED_EXPERTS, traits.LEADING_DENSE)
_GROUPED = (traits.TIED, traits.QK_NORM, traits.HEAD_WIDTH)
_GPT = (traits.LAYER_NORM, traits.LEARNED_POSITIONS, traits.GELU, traits.ALL_BIASES, traits.DROPOUT)
_OTHERS = (traits.SQUARED_RELU, traits.QKV_BIAS, traits.WINDOW, traits.SCATTERED_DENSE, traits.LATENT)

_MEGATRON = Launcher(
    schedules=("1f1b", "interleaved"),
    takes_orders=False,
    zero_stages=(0, 1),
    lacks=("zero_group",),
    unequal_replicas=False,
    butterfly=False,
    limits=(
        *("ring_without_window", "cp_needs_flash", "overlap_needs_sequence_parallel"),
        *("fp8_needs_zero", "fp8_needs_whole_tiles"),
    ),
    architectures=(Architecture("GPT", allows=(*_MIXTURE, *_GROUPED, *_GPT, *_OTHERS)),),
    attention=("plain", "fused", *_FLASH),
    chunked_loss=False,
)

LAUNCHERS = {
    "megatron": _MEGATRON,
    "deepspeed": Launcher(
        framework="deepspeed",
        schedules=("1f1b",),
        takes_orders=False,
        pipelined_zero_stages=(0, 1),
        recompute=("none", "full"),
        lacks=("cp", "expert_tp", "sequence_parallel", "zero_group"),
        empty_end_stages=False,
        unequal_replicas=False,
        butterfly=False,
        limits=("whole_kv_heads", "tp_and_ep_alone", "bf16_needs_zero"),
        precisions=("bf16", "fp16", "fp32"),
        tp_overlap=False,
    ),
    # FSDP is always on. In a pipeline it keeps weights and gradients whole until the step ends, which is ZeRO 1.
    "torchtitan": Launcher(
        framework="fsdp",
        zero_stages=(1, 2, 3),
        pipelined_zero_stages=(1,),
        recompute=("none", "full"),
        lacks=("expert_tp",),
        empty_end_stages=False,
        unequal_replicas=False,
        butterfly=False,
        limits=("whole_kv_heads", "no_ring", "untied_pipeline", "fsdp_mesh", "overlap_needs_sequence_parallel"),
        architectures=(
            Architecture("Llama and Qwen3", allows=(*_GROUPED, *_MIXTURE, traits.SCATTERED_DENSE)),
            Architecture("DeepSeek", needs=(traits.LATENT, traits.EXPERTS), allows=_MIXTURE),
        ),
        precisions=("bf16",),
        attention=_FLASH,
    ),
    "primus": replace(
        _MEGATRON,
        schedules=("1f1b", "interleaved", "zero-bubble"),
        limits=(*_MEGATRON.limits, "plain_split_backward", "plain_split_backward_software"),
    ),
    "mindformers": Launcher(
        framework="mindformers",
        schedules=("1f1b", "interleaved"),
        takes_orders=False,
        zero_stages=(0, 1),
        recompute=("none", "partial", "full"),
        lacks=("expert_tp", "zero_group"),
        empty_end_stages=False,
        unequal_replicas=False,
        butterfly=False,
        limits=("whole_kv_heads", "no_ring", "untied_pipeline", "full_pipeline"),
        architectures=(
            Architecture("llama", allows=(traits.TIED, traits.QKV_BIAS)),
            Architecture("qwen3", needs=(traits.QK_NORM,), allows=_GROUPED),
            Architecture("qwen3_moe", needs=(traits.QK_NORM, traits.EXPERTS), allows=_GROUPED),
            Architecture("deepseek_v3", needs=(traits.LATENT, traits.EXPERTS), allows=_MIXTURE),
        ),
        precisions=("bf16",),
        attention=_FLASH,
        chunked_loss=False,
        tp_overlap=False,
        vendors=("Huawei",),
    ),
    "torch": Launcher(framework="fsdp", butterfly=False),
}


def require_possible(name: str, model: Model, job: Job, cluster: Cluster) -> None:
    """Planning again would not help with these, whatever the layout and the software."""
    if fault := LAUNCHERS[name].model_fault(model):
        able = [other for other, launcher in LAUNCHERS.items() if not launcher.model_fault(model)]
        raise InputError(f"{name} {fault}. These can: {', '.join(able)}.")
    if fault := LAUNCHERS[name].lasting_fault(model, job, cluster):
        raise InputError(f"{name} {fault}.")


def require_supported(name: str, model: Model, job: Job, cluster: Cluster) -> None:
    """No layout would help with these, so `--for` refuses them before it searches."""
    if name:
        require_possible(name, model, job, cluster)
        if fault := LAUNCHERS[name].job_fault(job):
            raise InputError(f"{name} {fault}.")
