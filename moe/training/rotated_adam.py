"""The estimators' optimizer."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from moe.backend import Tensor
from moe.layers.flat import flatten, unflatten
from moe.training.optimizer import JointOptimizer
from moe.training.steps import State

_BETA_1, _BETA_2, _BETA_COVARIANCE = 0.9, 0.95, 0.99
_WARM_UP = 0.05
_AVERAGED = 0.08
_WIDEST_ROTATED = 256


class RotatedAdam(JointOptimizer):
    """AdamW in the eigenbasis of each kernel's gradients, on the input side (one-sided SOAP).

    Correlated inputs slow plain Adam down, and the rotation undoes that: call `rotate` now and
    then. Gradients are clipped to norm 1, and the rate warms up and then falls linearly to zero.

    Args:
        n_steps: the length of the schedule.
        rates, decays: each trainable variable's peak learning rate and weight decay.
        rotated: if false it is plain AdamW, which compiles and steps faster.

    Attributes:
        average: of the weights as one vector, over a fixed share of the steps so far.
    """

    def __init__(
        self, n_steps: int, rates: Sequence[float], decays: Sequence[float], rotated: bool = True
    ) -> None:
        super().__init__(learning_rate=1.0, name="rotated_adam")
        self.widest = _WIDEST_ROTATED if rotated else 0
        self.n_steps = self.add_state("n_steps", n_steps)
        self.rates, self.decays = self.add_state("rates", rates), self.add_state("decays", decays)

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        # The moments of all variables lie in one vector: XLA then compiles one kernel for them,
        # where it would otherwise spend seconds on one for each shape.
        zeros = np.zeros(sum(np.prod(variable.shape, dtype=int) for variable in variables))
        self.mean, self.square, self.average = (
            self.add_state(name, zeros) for name in ("mean", "square", "average")
        )
        self.rotations = {
            str(index): [
                self.add_state("basis", np.eye(variable.shape[-2])),
                self.add_state("covariance", np.zeros((variable.shape[-2],) * 2)),
            ]
            for index, variable in enumerate(variables)
            if "kernel" in variable.name and 1 < variable.shape[-2] <= self.widest
        }

    def rotate(self, state: State) -> None:
        """Turn each basis to the recent gradients. NumPy does this far faster than XLA."""
        means, squares = (unflatten(state[v], self.targets) for v in (self.mean, self.square))
        for key, (basis, covariance) in self.rotations.items():
            index = int(key)
            if np.isfinite(state[covariance]).all():
                new = np.linalg.eigh(state[covariance])[1]
                turn = new.T @ state[basis]
                means[index] = turn @ means[index].reshape(len(turn), -1)
                squares[index] = turn**2 @ squares[index].reshape(len(turn), -1)
                state[basis] = new
        state[self.mean], state[self.square] = flatten(means), flatten(squares)

    def update(self, gradients: list[Tensor]) -> list[Tensor]:
        turned = list(gradients)
        for key, (basis, _) in self.rotations.items():
            turned[int(key)] = ops.matmul(ops.transpose(basis), _put_inputs_first(turned[int(key)]))
        flat = flatten(turned, ops)
        clipping = ops.rsqrt(ops.maximum(ops.sum(ops.square(flat)), 1.0))
        self.mean.assign(_BETA_1 * self.mean + (1 - _BETA_1) * clipping * flat)
        self.square.assign(_BETA_2 * self.square + (1 - _BETA_2) * ops.square(clipping * flat))

        step = ops.cast(self.iterations + 1, "float32")
        done = (step - 0.5) / self.n_steps
        rates = ops.unstack(self.rates * ops.minimum(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)))
        moves = self.mean * ops.rsqrt(self.square + 1e-16) * ops.sqrt(1 - ops.power(_BETA_2, step))
        moves = unflatten(moves, turned, ops)
        for key, (basis, covariance) in self.rotations.items():
            index = int(key)
            gradient = _put_inputs_first(gradients[index])
            outer = ops.square(clipping) * ops.matmul(gradient, ops.transpose(gradient))
            covariance.assign(_BETA_COVARIANCE * covariance + outer)
            moves[index] = _restore_shape(ops.matmul(basis, moves[index]), gradients[index].shape)
        # Given a variable, older Keras on JAX would compile its present value into the program.
        each = zip(self.targets, moves, rates, ops.unstack(self.decays.value), strict=True)
        weights = [weight - rate * (move + decay * weight) for weight, move, rate, decay in each]
        share = 1 / (1 + _AVERAGED * (step - 1))
        self.average.assign((1 - share) * self.average + share * flatten(weights, ops))
        return weights


def _put_inputs_first(kernel: Tensor) -> Tensor:
    """A kernel as (inputs, outputs); a stack of experts' kernels shares one basis."""
    if len(kernel.shape) == 2:
        return kernel
    return ops.reshape(ops.swapaxes(kernel, 0, 1), (kernel.shape[1], -1))


def _restore_shape(kernel: Tensor, shape: Sequence[int]) -> Tensor:
    """The inverse of `_put_inputs_first`."""
    if len(shape) == 2:
        return kernel
    return ops.swapaxes(ops.reshape(kernel, (shape[1], shape[0], shape[2])), 0, 1)
