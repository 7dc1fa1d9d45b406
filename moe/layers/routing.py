"""Sparse gates: choosing k experts for each row, and grouping the rows by expert."""

from typing import Any, NamedTuple

import keras
from keras import ops

from moe import checks
from moe.backend import Tensor
from moe.parts import LOG_ZERO


@keras.saving.register_keras_serializable("moe")
class TopK(keras.layers.Layer):
    """Makes a gate sparse, by keeping each row's k largest weights and scaling them to sum to 1.

    It takes the logarithm of a gate, of shape (rows, experts). It returns the numbers of the chosen
    experts, of shape (rows, k), the sparse gate, and that gate's logarithm. Called with `counted`,
    a boolean array of shape (rows,), it leaves the other rows out of the balance loss.

    A single weight of 1 has no gradient, so at k = 1 training also chooses the runner-up. The gate
    stays one-hot, but its gradient and its logarithm are those of the pair's softmax.

    Args:
        k: How many experts each row uses.
        noise: The scale of the Gumbel noise that is added to the choice in training. At 1 the
            experts are drawn from the dense gate, without replacement.
        balance: The weight of the load-balancing loss K Σᵢ fᵢ Pᵢ. K is the number of experts, fᵢ
            the share of choices that fall on expert i, and Pᵢ its mean dense gate.
        seed: The seed of the noise.
    """

    def __init__(
        self,
        k: int,
        *,
        noise: float = 0.3,
        balance: float = 0.01,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        # The gate keeps the precision that it comes in, under any dtype policy.
        super().__init__(**{"autocast": False, **kwargs})
        self.k, self.seed = checks.count("top_k", k), seed
        self.noise = checks.not_negative("noise", noise)
        self.balance = checks.not_negative("balance", balance)
        self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        checks.top_k(self.k, input_shape[-1])

    def call(
        self, log_gate: Tensor, training: bool = False, counted: Tensor = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        n_experts, scores = log_gate.shape[-1], ops.stop_gradient(log_gate)
        if training and self.noise:
            uniform = keras.random.uniform(
                ops.shape(scores), 1e-7, 1, scores.dtype, self.seed_generator
            )
            scores = scores - self.noise * ops.log(-ops.log(uniform))
        choice = ops.top_k(scores, min(n_experts, max(self.k, 2)) if training else self.k)[1]
        chosen = ops.one_hot(choice, n_experts, dtype=log_gate.dtype)
        kept = ops.sum(chosen, axis=1) > 0
        sparse_log = ops.log_softmax(ops.where(kept, log_gate, LOG_ZERO))
        gate = ops.exp(sparse_log)
        if choice.shape[1] > self.k:
            gate = chosen[:, 0] + (gate - ops.stop_gradient(gate))
        if training and self.balance:
            load = _average_rows(ops.mean(chosen[:, : self.k], axis=1), counted)
            importance = _average_rows(ops.exp(log_gate), counted)
            self.add_loss(self.balance * n_experts * ops.sum(load * importance))
        return choice, gate, sparse_log

    def get_config(self) -> dict[str, Any]:
        names = ("k", "noise", "balance", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def make_top_k(given: Any, n_experts: int, seed: int | None) -> TopK | None:
    """The built layer for a mixture's argument `top_k`, which is a number, a layer or None."""
    if given is None:
        return None
    layer = given if isinstance(given, TopK) else TopK(given, seed=seed)
    layer.build((None, n_experts))
    return layer


def _average_rows(values: Tensor, counted: Tensor) -> Tensor:
    if counted is None:
        return ops.mean(values, axis=0)
    count = ops.maximum(ops.sum(ops.cast(counted, values.dtype)), 1)
    return ops.sum(ops.where(counted[:, None], values, 0), axis=0) / count


def group_rows(choice: Tensor, n_experts: int) -> tuple[list[Tensor], Tensor]:
    """Each expert's rows, and where each choice, (rows, k), lies when those are put end to end."""
    flat = ops.reshape(choice, (-1,))
    order, counts = ops.argsort(flat), ops.sum(ops.one_hot(flat, n_experts, dtype="int32"), axis=0)
    rows, ends = order // choice.shape[1], ops.cumsum(counts)
    each = [rows[ends[k] - counts[k] : ends[k]] for k in range(n_experts)]
    return each, ops.reshape(ops.argsort(order), (-1, choice.shape[1]))


class Blocks(NamedTuple):
    """Rows laid out in equal blocks: one for each expert in turn, and then the extra blocks.

    Attributes:
        extra_experts: (extra blocks,), the expert to which each extra block belongs.
        rows: (blocks, size), the row in each place. Spare places hold rows that nobody reads.
        places: (rows, k), where each choice lies among all the places.
    """

    extra_experts: Tensor
    rows: Tensor
    places: Tensor


def blocks_for(choice: Tensor, n_experts: int) -> Blocks:
    """Blocks whose shape depends on the batch's size alone, as XLA needs.

    A block holds an expert's average number of rows, and a busier expert takes extra blocks. There
    are enough of those for any choices, so no row is dropped.
    """
    flat = ops.reshape(choice, (-1,))
    total = ops.shape(flat)[0]
    size = (total - 1) // n_experts + 1
    n_extra = min(total, n_experts) if isinstance(total, int) else ops.minimum(total, n_experts)
    extra = ops.arange(n_extra, dtype="int32")
    counts = ops.sum(ops.one_hot(flat, n_experts, dtype="int32"), axis=0)
    needed = ops.maximum(counts - 1, 0) // size
    first_extra = ops.cumsum(needed) - needed
    extra_experts = ops.sum(ops.cast(extra[:, None] >= first_extra[1:], "int32"), axis=1)

    # Among the choices sorted by expert, where each expert's own block and each extra one starts.
    order, starts = ops.argsort(flat), ops.cumsum(counts) - counts
    extra_starts = ops.take(starts - first_extra * size, extra_experts) + (extra + 1) * size
    positions = ops.concatenate([starts, extra_starts])[:, None] + ops.arange(size, dtype="int32")
    rows = ops.take(order, ops.minimum(positions, total - 1)) // choice.shape[1]

    ranks = ops.argsort(order) - ops.take(starts, flat)
    offsets = ops.where(ranks < size, flat, n_experts + ops.take(first_extra, flat) - 1) * size
    return Blocks(extra_experts, rows, ops.reshape(offsets + ranks, (-1, choice.shape[1])))
