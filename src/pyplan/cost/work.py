"""The seconds of one pass through a part of the model, by what they are spent on."""

from typing import NamedTuple

import numpy as np

from pyplan.cost.quantity import Quantity


class Work(NamedTuple):
    """Communication counts only as far as computation does not hide it."""

    matmul: Quantity = 0.0
    attention: Quantity = 0.0
    memory_bound: Quantity = 0.0
    tensor_parallel: Quantity = 0.0
    context_parallel: Quantity = 0.0
    expert_parallel: Quantity = 0.0
    launch: Quantity = 0.0  # The device waits for the host.
    recomputation: Quantity = 0.0

    @property
    def seconds(self) -> Quantity:
        return sum(self)

    def plus(self, other: "Work") -> "Work":
        return Work(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class Passes(NamedTuple):
    """`weights` is the share of `backward` that computes the weights' gradients, and that a schedule may defer."""

    forward: Work
    backward: Work
    weights: Quantity = 0.0
    # The host's seconds to launch each pass.
    forward_launches: Quantity = 0.0
    backward_launches: Quantity = 0.0

    def plus(self, other: "Passes") -> "Passes":
        return Passes(
            self.forward.plus(other.forward),
            self.backward.plus(other.backward),
            self.weights + other.weights,
            self.forward_launches + other.forward_launches,
            self.backward_launches + other.backward_launches,
        )

    def recomputed(self, share: Quantity) -> "Passes":
        """Deferring the weights' backward would keep the very activations that recomputation drops."""
        return self._replace(
            backward=self.backward.plus(Work(recomputation=share * self.forward.seconds)),
            weights=0.0,
            backward_launches=self.backward_launches + self.forward_launches,
        )

    def launched(self) -> "Passes":
        """With the device's waits for the host.

        Kernels queue, so the slower of the two sets the pace. Where they are close the queue sometimes runs dry:
        a 16-norm rounds the corner of the maximum. Square roots, unlike powers, round alike on every machine.
        """
        device, host = self.forward.seconds + self.backward.seconds, self.forward_launches + self.backward_launches
        norm = host / device
        for _ in range(4):
            norm = norm * norm
        norm = np.sqrt(np.sqrt(np.sqrt(np.sqrt(1 + norm))))
        waits = device * (norm - 1) / host
        return self._replace(
            forward=self.forward.plus(Work(launch=waits * self.forward_launches)),
            backward=self.backward.plus(Work(launch=waits * self.backward_launches)),
        )
