"""Running networks forwards, on any number of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from moe.backend import Tensor, load_adapter
from moe.backend.programs import Program
from moe.data.encoded import Dataset, Fold
from moe.layers import Network

_FEW_ROWS, _TILE_ROWS, _LONG_TILE_ROWS, _GRAPH_ROWS = 16, 256, 2_048, 4_096
# Rows left over after the last full vector of a processor would be rounded differently.
_VECTOR_ROWS = 32


@dataclass(frozen=True)
class Components:
    """What each expert of each network says of each row.

    Attributes:
        log_gate: (rows, networks, experts).
        outputs: (rows, networks, experts, units); class probabilities in a classifier.
        sigma: shaped like `outputs` in a regressor, and None in a classifier.
    """

    log_gate: Tensor
    outputs: Tensor
    sigma: Tensor | None = None

    @property
    def classify(self) -> bool:
        return self.sigma is None

    @property
    def predictions(self) -> NDArray:
        """Each network's own prediction: (rows, networks, units)."""
        return np.einsum("rnk,rnku->rnu", np.exp(self.log_gate), self.outputs, dtype=float)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Components":
        return Components(*(None if part is None else change(part) for part in vars(self).values()))

    def __getitem__(self, index: slice | tuple[slice | NDArray, ...]) -> "Components":
        return self.map(lambda part: part[index])

    @staticmethod
    def concatenate(each: Sequence["Components"], axis: int = 0) -> "Components":
        """Join rows, or on axis 1 networks."""
        if len(each) == 1:
            return each[0]
        fields = zip(*(vars(one).values() for one in each), strict=True)
        return Components(*(None if f[0] is None else np.concatenate(f, axis) for f in fields))


class Forward:
    """The forward pass of an architecture, for any weights.

    Args:
        every_expert: under `top_k`, whether the experts with no weight are computed too.
    """

    def __init__(self, network: Network, every_expert: bool = True) -> None:
        self._sparse = network.top_k is not None and not every_expert
        function = partial(network.call_stack, every_expert=not self._sparse)
        key = f"{'sparse' if self._sparse else 'dense'} forward {network.describe_architecture()}"
        self._compiled, self._graph = Program(function, key), Program(function, key, any_rows=True)
        self._needs_fixed_shapes = load_adapter().needs_fixed_shapes()
        self._long_tiles = self._sparse or load_adapter().has_gpu()

    def __call__(self, stack: Tensor, x: NDArray) -> Components:
        """The components of the networks whose vectors of weights are the rows of `stack`."""
        tile = self._choose_tile(len(stack), len(x))
        program, step = (self._compiled, tile) if tile else (self._graph, _GRAPH_ROWS)
        found = []
        for start in range(0, len(x), step):
            batch = padded = x[start : start + step]
            if spare := -len(batch) % (tile or _VECTOR_ROWS):
                padded = np.zeros((len(batch) + spare, x.shape[1]), x.dtype)
                padded[: len(batch)] = batch
            found.append(Components(**program(stack, padded)).map(np.asarray)[: len(batch)])
        return Components.concatenate(found)

    def _choose_tile(self, n_networks: int, n_rows: int) -> int | None:
        """How many rows a compiled program takes, or None where none is compiled."""
        # A lone, dense network would need a million rows to repay its compiling.
        if n_networks == 1 and not (self._sparse or self._needs_fixed_shapes):
            return None
        if n_rows <= 4 * _FEW_ROWS:
            return 1 if n_rows == 1 else _FEW_ROWS
        # A short tile stays in a CPU's cache. A sparse gate's blocks, and a GPU, need a long one.
        return _LONG_TILE_ROWS if self._long_tiles else _TILE_ROWS


def run_networks(networks: Sequence[Network], x: NDArray) -> Components:
    """The components of networks of one architecture, by the program that validated them."""
    forward = Forward(networks[0])
    each = [forward(network.get_vector()[None], x) for network in networks]
    return Components.concatenate(each, axis=1).map(lambda part: part.astype(float))


def run_out_of_fold(by_fold: list[list[Network]], folds: list[Fold]) -> tuple[Components, Dataset]:
    """All the held-out rows, each answered by the networks of its own fold alone."""
    held = [held for _, held in folds]
    found = [run_networks(networks, own.x) for networks, own in zip(by_fold, held, strict=True)]
    return Components.concatenate(found), Dataset.concatenate(held)
