"""A model as four kinds of part (embedding, dense layer, expert layer, head), and a stage as a sum of them."""

from typing import NamedTuple

import numpy as np

from pyplan.cost.activations import boundary_bytes, layer_activations, staging_bytes
from pyplan.cost.device import Device
from pyplan.cost.operators import Operators
from pyplan.cost.parameters import (
    embedding_parameters,
    expert_parameters,
    layer_parameters,
    norm_parameters,
    vocab_shard,
)
from pyplan.cost.quantity import Quantity, larger, smaller, weighted_sum
from pyplan.cost.shard import LayerRoutes, Shard
from pyplan.cost.work import Passes, Work
from pyplan.spec.frameworks import FRAMEWORKS
from pyplan.spec.model import Model

# A chunked loss holds the logits of this many tokens at a time.
LOSS_CHUNK_TOKENS = 2048


class Load(NamedTuple):
    """What adds up over the parts on a rank. Seconds and activations are those of one micro-batch."""

    forward: Quantity
    backward: Quantity  # For the input and for the weights.
    deferrable: Quantity  # The latter's share.
    saved: Quantity
    deferred: Quantity
    parameters: Quantity
    expert_parameters: Quantity
    parts: Quantity = 1

    @property
    def seconds(self) -> Quantity:
        return self.forward + self.backward


class Counts(NamedTuple):
    """The parts of a stage or a rank. The recomputed layers are not among the plain ones."""

    embedding: Quantity
    head: Quantity
    dense: Quantity
    expert: Quantity
    recomputed_dense: Quantity
    recomputed_expert: Quantity


class Extremes(NamedTuple):
    """What does not add up, because a rank holds it for one part at a time."""

    boundary: Quantity  # Bytes of a layer's input.
    logits: Quantity  # Bytes. They are among the head's saved activations.
    working: Quantity  # Bytes during a layer's backward.
    recomputed: Quantity  # Bytes more if that layer is recomputed.
    staging: Quantity  # Bytes through which overlapped tensor-parallel collectives pass.
    layer_parameters: Quantity  # Of the largest layer.
    table_parameters: Quantity  # Of the vocabulary's table.


class Parts(NamedTuple):
    """The load and the itemised work of each kind of part, in the order of `Counts`."""

    loads: tuple[Load, ...]
    work: tuple[Work, ...]
    extremes: Extremes

    @classmethod
    def stacked(cls, ranks: list["Parts"]) -> "Parts":
        """Parts whose figures are arrays over the pipeline ranks."""
        loads, work, extremes = (np.array(field, dtype=float) for field in zip(*ranks, strict=True))
        return cls(
            tuple(Load(*part) for part in np.moveaxis(loads, 0, -1)),
            tuple(Work(*part) for part in np.moveaxis(work, 0, -1)),
            Extremes(*extremes.T),
        )

    def load(self, counts: Counts, shares_table: Quantity) -> Load:
        """`shares_table` is 1 where a tied embedding and head lie on one rank, which then holds their table once."""
        total = weighted_sum(_present(counts, self.loads))
        return total._replace(parameters=total.parameters - shares_table * self.extremes.table_parameters)

    def itemised(self, counts: Counts) -> Work:
        return weighted_sum(zip(counts, self.work, strict=True))


def _present(counts: Counts, loads: tuple[Load, ...]) -> list[tuple[Quantity, Load]]:
    terms = list(zip(counts, loads, strict=True))
    return [(count, load) for count, load in terms if not (isinstance(count, int) and count == 0)] or terms


def model_parts(model: Model, device: Device, shard: Shard, routes: LayerRoutes) -> Parts:
    job, constants = device.job, device.constants
    operators = Operators(model, device, shard, routes)
    vocab = vocab_shard(model, shard.tp, FRAMEWORKS[job.framework].vocab_multiple)
    boundary, table = boundary_bytes(model, job, shard), vocab * model.hidden
    loss_tokens = smaller(shard.tokens(job), LOSS_CHUNK_TOKENS) if job.chunked_loss else shard.tokens(job)
    logits = loss_tokens * operators.loss_width(vocab) * constants.logit_bytes
    # The head's deferred backward needs the logits' gradient.
    head_deferred = boundary + (0 if job.chunked_loss else loss_tokens * vocab * job.element_bytes)
    embedding = _part(operators.embedding(vocab), boundary, 0.0, embedding_parameters(model, vocab))
    head = _part(operators.head(vocab), 2 * boundary + logits, head_deferred, table + norm_parameters(model))

    plain, recomputed, working, refilled, largest = {}, {}, 0.0, 0.0, 0
    for with_experts in set(model.has_experts):
        passes, held = operators.layer(with_experts), layer_activations(model, job, shard, with_experts, constants)
        own = layer_parameters(model, with_experts, shard.tp)
        routed = with_experts * (model.experts // shard.ep) * expert_parameters(model, shard.expert_tp)
        plain[with_experts] = _part(passes, held.saved, held.deferred, own, routed)
        again, items = _part(passes.recomputed(constants.recomputed_share), boundary, 0.0, own, routed)
        forward = plain[with_experts][0].forward  # The first forward is the same with or without a second.
        recomputed[with_experts] = again._replace(forward=forward, backward=again.seconds - forward), items
        working, refilled = larger(working, held.working), larger(refilled, held.saved)
        largest = larger(largest, own + routed)

    # A kind of layer that the model lacks is never counted, so the other kind may stand in its place.
    kinds = [with_experts if with_experts in plain else not with_experts for with_experts in (False, True)]
    loads, work = zip(embedding, head, *(plain[k] for k in kinds), *(recomputed[k] for k in kinds), strict=True)
    return Parts(
        loads, work, Extremes(boundary, logits, working, refilled, staging_bytes(model, job, shard), largest, table)
    )


def _part(
    passes: Passes, saved: Quantity, deferred: Quantity, parameters: Quantity, routed: Quantity = 0
) -> tuple[Load, Work]:
    passes = passes.launched()
    load = Load(passes.forward.seconds, passes.backward.seconds, passes.weights, saved, deferred, parameters, routed)
    return load, passes.forward.plus(passes.backward)
