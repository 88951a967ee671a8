"""The bytes that one layer holds for one micro-batch, tensor by tensor (after Korthikanti et al., 2022)."""

from typing import NamedTuple

from pyplan.cost.constants import Constants
from pyplan.cost.parameters import head_widths, layer_matrices, mlp_matrices
from pyplan.cost.quantity import Quantity, choose, divide_up, larger, smaller
from pyplan.cost.shard import Shard
from pyplan.spec.frameworks import FRAMEWORKS
from pyplan.spec.job import Job
from pyplan.spec.model import Model

FP32_BYTES = 4
MASK_BYTES = 1


class Activations(NamedTuple):
    saved: Quantity  # From the forward to the backward.
    deferred: Quantity  # From the backward for the input to that for the weights, where a schedule parts them.
    working: Quantity  # Only while the layer's backward runs.


def boundary_bytes(model: Model, job: Job, shard: Shard) -> Quantity:
    """A layer's input: what a stage sends on, and all that a recomputed layer keeps."""
    return shard.own_tokens(job) * model.hidden * job.element_bytes


def staging_bytes(model: Model, job: Job, shard: Shard) -> Quantity:
    """Transformer Engine keeps a buffer for each collective that it overlaps: six gathers and four scatters."""
    overlapped = job.tp_overlap * shard.sequence_parallel * shard.tokens(job) * model.hidden
    return overlapped * (6 * _product_input_bytes(job) + 4 * job.element_bytes)


def score_count(model: Model, job: Job, shard: Shard) -> Quantity:
    return shard.tokens(job) * (model.heads // shard.tp) * job.seq_len if job.keeps_scores else 0


def routed_tokens(model: Model, job: Job, shard: Shard) -> Quantity:
    """The tokens that reach one rank's experts when the router spreads them evenly."""
    return shard.own_tokens(job) * model.top_k * shard.expert_tp


def layer_activations(model: Model, job: Job, shard: Shard, with_experts: bool, constants: Constants) -> Activations:
    element, tokens = job.element_bytes, shard.tokens(job)
    width = model.shared_ffn_hidden if with_experts else model.ffn_hidden
    mlp = tokens * _mlp_bytes(model, job, divide_up(width, shard.tp))
    deferred = tokens * sum(matrix.inputs + matrix.outputs for matrix in layer_matrices(model, with_experts, shard.tp))
    if with_experts:
        routed, expert_width = routed_tokens(model, job, shard), divide_up(model.expert_ffn_hidden, shard.expert_tp)
        copies = constants.routed_copies * model.hidden * element
        mlp = mlp + routed * (_mlp_bytes(model, job, expert_width) + copies)
        mlp = mlp + shard.own_tokens(job) * model.experts * FP32_BYTES
        experts = mlp_matrices(model, model.expert_ffn_hidden, shard.expert_tp)
        deferred = deferred + routed * sum(matrix.inputs + matrix.outputs for matrix in experts)
    scores = score_count(model, job, shard)
    kept_scores = scores * _score_bytes(model, job)
    saved = (
        _residual_bytes(model, job, shard) + _attention_bytes(model, job, shard) + mlp
    ) * constants.activation_copies
    saved = saved + choose(shard.selective, 0, kept_scores)
    # The backward holds the gradients of its widest tensors: the MLP's, or two of the scores' size.
    score_gradients = 2 * scores * (FP32_BYTES if job.attention == "plain" else element)
    working = larger(mlp, score_gradients + choose(shard.selective, kept_scores, 0))
    return Activations(saved, smaller(deferred * element, saved), working + 2 * tokens * model.hidden * element)


def _product_input_bytes(job: Job) -> int:
    return 1 if job.precision == "fp8" else job.element_bytes


def _norm_bytes(job: Job) -> int:
    """Per element. A norm written as separate operators keeps its input in fp32, and the normalised value too."""
    return job.element_bytes + (0 if job.fused_norm else FP32_BYTES)


def _residual_bytes(model: Model, job: Job, shard: Shard) -> Quantity:
    """The inputs of the norms and of the two blocks' first products, and the dropout masks."""
    own = model.norms_per_layer * _norm_bytes(job) + 2 * MASK_BYTES * (model.hidden_dropout > 0)
    gathered = FRAMEWORKS[job.framework].keeps_gathered_inputs
    inputs = 2 * _product_input_bytes(job) * (shard.tokens(job) if gathered else shard.own_tokens(job))
    return model.hidden * (own * shard.own_tokens(job) + inputs)


def _attention_bytes(model: Model, job: Job, shard: Shard) -> Quantity:
    """Queries, keys, values and the output, and the inputs of the norms and products that lead to them."""
    widths = head_widths(model, shard.tp)
    # Without a flash kernel, grouped keys and values are repeated for each head that reads them.
    heads = 2 * (widths.queries + widths.output) if job.keeps_scores else sum(widths)
    normed = (widths.queries + widths.keys) * model.qk_norm * _norm_bytes(job)
    latent = (model.q_lora_rank + model.kv_lora_rank) * (_norm_bytes(job) + job.element_bytes)
    return shard.tokens(job) * (heads * job.element_bytes + normed) + shard.own_tokens(job) * latent


def _score_bytes(model: Model, job: Job) -> int:
    """Per score: the softmax's output; and after dropout or a cast from fp32, the next product's input."""
    softmax = FP32_BYTES if job.attention == "plain" else job.element_bytes
    dropout = model.attention_dropout > 0
    return softmax + dropout * MASK_BYTES + job.element_bytes * (dropout or softmax != job.element_bytes)


def _mlp_bytes(model: Model, job: Job, width: Quantity) -> Quantity:
    """Per token: the activation's inputs, an unfused gate's output, and the second product's input."""
    inner = (2 if FRAMEWORKS[job.framework].fuses_gating else 3) if model.gated_mlp else 1
    return width * (inner * job.element_bytes + _product_input_bytes(job))
