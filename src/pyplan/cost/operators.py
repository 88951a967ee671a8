"""The time of a transformer's operators on one rank, for one micro-batch."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from pyplan.cost.activations import FP32_BYTES, MASK_BYTES, routed_tokens, score_count
from pyplan.cost.collectives import exposed
from pyplan.cost.device import Device
from pyplan.cost.parameters import Matrix, attended_keys, head_widths, layer_matrices, mlp_matrices
from pyplan.cost.quantity import Quantity, choose, divide_up
from pyplan.cost.shard import LayerRoutes, Shard, exchanges_heads
from pyplan.cost.work import Passes, Work
from pyplan.spec.frameworks import FRAMEWORKS
from pyplan.spec.model import Model

# A flash kernel's backward runs five products to the forward's two.
FLASH_BACKWARD = 2.5
# A pointwise backward reads the saved input and a gradient and writes one; the forward reads one and writes one.
POINTWISE_BACKWARD = 1.5
# A norm as separate operators (cast, square, mean, scale, cast, weight) moves 36 bytes an element in the forward and
# 92 in the backward, where one kernel moves 4 and 6.
UNFUSED_NORM_FORWARD, UNFUSED_NORM_BACKWARD, UNFUSED_NORM_KERNELS = 9, 23, 8
# Scoring, top-k, counting, sorting and unsorting.
ROUTING_KERNELS = 5


@dataclass(frozen=True)
class Operators:
    model: Model
    device: Device
    shard: Shard
    routes: LayerRoutes

    def layer(self, with_experts: bool) -> Passes:
        model, job, shard = self.model, self.device.job, self.shard
        tokens, fp8 = shard.tokens(job), job.precision == "fp8"
        products = reduce(
            Passes.plus,
            (
                self._linear(matrix, shard.own_tokens(job) if matrix.replicated else tokens, fp8=fp8)
                for matrix in layer_matrices(model, with_experts, shard.tp)
            ),
        )
        width = model.shared_ffn_hidden if with_experts else model.ffn_hidden
        parts = [
            products,
            self._attention(),
            self._norms_and_residuals(),
            self._activation(tokens, divide_up(width, shard.tp)),
            self._tensor_collectives(products, blocks=2 if width else 1),
            *([self._experts()] if with_experts else []),
        ]
        return reduce(Passes.plus, parts)

    def embedding(self, vocab: Quantity) -> Passes:
        job, hidden = self.device.job, self.model.hidden
        lookup = self._pointwise(4 * self.shard.tokens(job) * hidden * job.element_bytes, kernels=4)
        # Its gradient is a dense table, zeroed and then added to the step's.
        table = self.device.stream(vocab * hidden * (job.element_bytes + self.device.constants.accumulation_traffic))
        gradient = Passes(Work(), Work(memory_bound=table))
        return lookup.plus(gradient).plus(self._tensor_collectives(lookup, blocks=0.5))

    def head(self, vocab: Quantity) -> Passes:
        job, tokens = self.device.job, self.shard.tokens(self.device.job)
        product = self._linear(Matrix(self.model.hidden, vocab), tokens)
        logits = tokens * self.loss_width(vocab)
        half = Work(memory_bound=self.device.stream(logits * self.device.constants.loss_traffic / 2, 8))
        if FRAMEWORKS[job.framework].splits_loss:  # It reduces three small vectors over the vocabulary's shards.
            exchange = Work(tensor_parallel=self.routes.tensor.seconds(6 * tokens * FP32_BYTES, calls=6))
        else:  # The shards are gathered, and copied side by side.
            copy = self.device.stream(2 * logits * job.element_bytes) * (self.shard.tp > 1)
            exchange = Work(tensor_parallel=self.routes.tensor.seconds(logits * job.element_bytes) + copy)
        loss = self._launching(Passes(half.plus(exchange), half), kernels=12, collectives=1.5 * (self.shard.tp > 1))
        if job.chunked_loss:  # Each chunk's gradients are taken at once, so nothing can be deferred.
            product = product._replace(weights=0.0)
        return product.plus(loss).plus(self._tensor_collectives(product, blocks=0.5))

    def loss_width(self, vocab: Quantity) -> Quantity:
        """The logits of one token that a rank's loss works on, where `vocab` is its shard of the head."""
        return vocab if FRAMEWORKS[self.device.job.framework].splits_loss else vocab * self.shard.tp

    def _launching(self, passes: Passes, kernels: Quantity = 0, collectives: Quantity = 0) -> Passes:
        """`kernels` counts the forward's. The backward launches twice as many, and as many collectives."""
        constants = self.device.constants
        kernels, collectives = kernels * constants.launch_seconds, collectives * constants.collective_launch_seconds
        pace = 1 + constants.launch_jitter * (np.sqrt(self.shard.tp) - 1)
        return passes._replace(
            forward_launches=pace * (kernels + collectives), backward_launches=pace * (2 * kernels + collectives)
        )

    def _pointwise(self, size_bytes: Quantity, kernels: int) -> Passes:
        seconds = self.device.stream(size_bytes, kernels)
        return self._launching(
            Passes(Work(memory_bound=seconds), Work(memory_bound=POINTWISE_BACKWARD * seconds)), kernels
        )

    def _linear(self, matrix: Matrix, tokens: Quantity, count: Quantity = 1, *, fp8: bool = False) -> Passes:
        """`count` matrices of one shape, each applied to `tokens`."""
        device, inputs, outputs = self.device, matrix.inputs, matrix.outputs
        slowdown = device.misaligned(inputs, outputs)
        forward = slowdown * device.product(tokens, outputs, inputs, count, fp8=fp8)
        for_input = slowdown * device.product(tokens, inputs, outputs, count, fp8=fp8)
        for_weights = slowdown * device.product(inputs, outputs, tokens, count, fp8=fp8)
        accumulation = count * inputs * outputs * device.constants.accumulation_traffic / device.memory_rate
        # Casting to fp8 reads two bytes, and writes one plain and one transposed.
        cast_in, cast_out = (device.stream(4 * count * tokens * width) if fp8 else 0.0 for width in (inputs, outputs))
        # A bias's gradient sums the output's.
        bias = device.stream(count * tokens * outputs * device.job.element_bytes) if matrix.bias else 0.0
        passes = Passes(
            Work(matmul=forward, memory_bound=cast_in),
            Work(matmul=for_input + for_weights, memory_bound=accumulation + cast_out + bias),
            weights=for_weights + accumulation,
        )
        # One call starts the products of all the local experts, but each is still a kernel.
        further = (count - 1) * device.constants.expert_launch_seconds / device.constants.launch_seconds
        return self._launching(passes, kernels=(1 + further) * (1 + fp8))

    def _norms_and_residuals(self) -> Passes:
        model, job, shard, constants = self.model, self.device.job, self.shard, self.device.constants
        widths = head_widths(model, shard.tp)
        stream = shard.own_tokens(job) * model.hidden * job.element_bytes
        # Each operator reads and writes its tensor.
        heads = 2 * shard.tokens(job) * (widths.queries + widths.keys) * job.element_bytes
        norms = 2 * model.norms_per_layer * stream
        residuals = 2 * (3 + 2.5 * (model.hidden_dropout > 0)) * stream
        on_heads = heads * (model.qk_norm + (not model.learned_positions))
        traffic = constants.activation_traffic * on_heads + constants.residual_traffic * (residuals + norms)
        norm_count = model.norms_per_layer + 2 * (model.qk_norm + (model.kv_lora_rank > 0))
        fused = self._pointwise(traffic, kernels=4 + norm_count)
        if job.fused_norm:
            return fused
        normed, kernels = norms + heads * model.qk_norm, norm_count * (UNFUSED_NORM_KERNELS - 1)
        forward = self.device.stream(normed * (UNFUSED_NORM_FORWARD - 1), kernels)
        backward = self.device.stream(normed * (UNFUSED_NORM_BACKWARD - POINTWISE_BACKWARD), 2 * kernels)
        return fused.plus(self._launching(Passes(Work(memory_bound=forward), Work(memory_bound=backward)), kernels))

    def _activation(self, tokens: Quantity, width: Quantity) -> Passes:
        tensors = (3 if self.model.gated_mlp else 2) * self.device.constants.activation_traffic
        return self._pointwise(tensors * tokens * width * self.device.job.element_bytes, kernels=1)

    def _attention(self) -> Passes:
        model, job, shard = self.model, self.device.job, self.shard
        if job.keeps_scores:
            forward, backward, kernels = self._attention_with_scores()
        else:
            queries = shard.tokens(job) * (model.heads // shard.tp)
            head_width = (model.query_dim + model.value_dim) / 2
            forward = self.device.flash_attention(queries, attended_keys(model, job.seq_len), head_width)
            backward, kernels = FLASH_BACKWARD * forward, 1
        sent_forward, sent_backward = self._context_exchange(forward, backward)
        passes = Passes(
            Work(attention=forward, context_parallel=sent_forward),
            Work(
                attention=backward,
                context_parallel=sent_backward,
                recomputation=choose(shard.selective, forward + sent_forward, 0.0),
            ),
        )
        by_heads = exchanges_heads(model, shard.tp, shard.cp)
        collectives = choose(by_heads, 4 * (shard.cp > 1), shard.cp - 1)
        return self._launching(passes, kernels * choose(by_heads, 1, shard.cp), collectives)

    def _attention_with_scores(self) -> tuple[Quantity, Quantity, int]:
        """Two batched products over the whole square, with the scores streamed through memory between them."""
        model, job, shard, device = self.model, self.device.job, self.shard, self.device
        heads, queries = shard.micro_batch * (model.heads // shard.tp), job.seq_len / shard.cp
        products = device.product(queries, job.seq_len, model.query_dim, heads)
        products = products + device.product(queries, model.value_dim, job.seq_len, heads)
        element, plain, dropout = job.element_bytes, job.attention == "plain", model.attention_dropout > 0
        if plain:  # The scores are masked, cast to fp32, normalised and cast back.
            forward, backward = 4 * element + 4 * FP32_BYTES, 4 * element + 5 * FP32_BYTES
        else:  # A fused causal softmax reads only the lower triangles of its inputs.
            forward, backward = 3 * element // 2, 2 * element
        scores = score_count(model, job, shard) * device.constants.score_traffic
        kernels, dropping = 1 + 3 * plain + dropout, dropout * (2 * element + MASK_BYTES)
        there, back = (device.stream(scores * (size + dropping), kernels) for size in (forward, backward))
        return products + there, 2 * products + back, 2 + kernels

    def _context_exchange(self, forward: Quantity, backward: Quantity) -> tuple[Quantity, Quantity]:
        """What context parallelism adds to the two passes of attention."""
        model, job, shard = self.model, self.device.job, self.shard
        widths, token_bytes = head_widths(model, shard.tp), shard.tokens(job) * job.element_bytes
        # Each exchange also reorders its tensor on both sides.
        reordering = 4 * token_bytes * sum(widths) / self.device.memory_rate * (shard.cp > 1)
        exchange = self.routes.context_all_to_all.seconds(token_bytes * sum(widths), calls=4) + reordering
        ring = self.routes.context_ring.seconds(shard.cp * token_bytes * (widths.keys + widths.values))
        # Each further hop of the ring merges a partial result into the output.
        merging = (shard.cp - 1) * self.device.stream(3 * token_bytes * widths.output, kernels=3)
        overlap, by_heads = self.device.constants.sharding_overlap, exchanges_heads(model, shard.tp, shard.cp)
        return (
            choose(by_heads, exchange, exposed(ring, forward, overlap) + merging),
            choose(by_heads, exchange, exposed(2 * ring, backward, overlap) + merging),
        )

    def _tensor_collectives(self, products: Passes, blocks: float) -> Passes:
        """A block gathers its input and scatters its output, or all-reduces once, which costs the same."""
        job, shard = self.device.job, self.shard
        one_way = blocks * self.routes.tensor.seconds(shard.tokens(job) * self.model.hidden * job.element_bytes)
        forward = backward = 2 * one_way
        if job.tp_overlap:
            overlap = self.device.constants.tensor_overlap * shard.sequence_parallel
            forward = exposed(forward, products.forward.seconds, overlap)
            backward = exposed(backward, products.backward.seconds, overlap)
        calls = blocks * (shard.tp > 1) * (1 + shard.sequence_parallel)
        return self._launching(Passes(Work(tensor_parallel=forward), Work(tensor_parallel=backward)), collectives=calls)

    def _experts(self) -> Passes:
        model, job, shard, constants = self.model, self.device.job, self.shard, self.device.constants
        local, routed = model.experts // shard.ep, routed_tokens(model, job, shard)
        routed_bytes = routed * model.hidden * job.element_bytes
        # Tokens are sorted by expert and back, each a read and a write; then sent out and back.
        sorting = self._pointwise(4 * routed_bytes * constants.routing_traffic, ROUTING_KERNELS)
        sending = Work(
            expert_parallel=2 * self.routes.expert.seconds(routed_bytes / shard.expert_tp),
            tensor_parallel=2 * self.routes.expert_tensor.seconds(routed_bytes),
        )
        collectives = 3 * (shard.ep > 1) + 2 * (shard.expert_tp > 1)
        parts = [
            sorting,
            self._launching(
                Passes(sending._replace(launch=constants.routing_seconds), sending), collectives=collectives
            ),
            self._activation(routed, divide_up(model.expert_ffn_hidden, shard.expert_tp)),
        ]
        for matrix in mlp_matrices(model, model.expert_ffn_hidden, shard.expert_tp):
            parts.append(self._linear(matrix, routed / local, local, fp8=job.precision == "fp8"))
        return reduce(Passes.plus, parts)
