"""A predictive distribution over any number of rows, in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moe.data.columns import take_rows
from moe.data.targets import Quantities
from moe.estimators.distribution import MixtureDistribution, make_distribution
from moe.estimators.predictor import Predictor, Table
from moe.parallel import in_parallel, using_jobs
from moe.randomness import resolve_rng

# A row has a Gaussian for each component of each region of each network. Beyond this many bytes
# of them, the rows themselves are kept, and their Gaussians are worked out again when needed.
_MOST_KEPT_BYTES = 2**28


@dataclass(frozen=True)
class _Block:
    """Consecutive rows, with their distribution if it is kept, and otherwise their features."""

    places: slice
    kept: MixtureDistribution | None
    features: Table | None


@dataclass(eq=False, repr=False)
class BlockedDistribution(MixtureDistribution):
    """A `MixtureDistribution` whose methods work through the rows block by block."""

    predictor: Predictor
    blocks: list[_Block]
    n_jobs: int | None
    in_log10: bool = False

    def __post_init__(self) -> None:
        target = self.predictor.schema.target
        assert isinstance(target, Quantities)
        self._flat, self._shape = target.flat, (self.blocks[-1].places.stop, target.units)

    @classmethod
    def of(cls, predictor: Predictor, table: Table, n_jobs: int | None) -> "BlockedDistribution":
        n_kept = _MOST_KEPT_BYTES // (3 * np.dtype(float).itemsize * predictor.outputs_a_row)

        def make_block(start: int) -> _Block:
            places = slice(start, min(start + predictor.block_rows, len(table)))
            rows = take_rows(table, places)
            if start < n_kept:
                return _Block(places, _predict(predictor, rows), None)
            return _Block(places, None, rows.copy())

        with using_jobs(n_jobs):
            blocks = in_parallel(make_block, range(0, len(table), predictor.block_rows))
        return cls(predictor, blocks, n_jobs)

    def __getattr__(self, name: str) -> NDArray:
        """`weights`, `means` and `sigmas` are put together only if they are asked for."""
        if name not in ("weights", "means", "sigmas"):
            raise AttributeError(name)
        return np.concatenate(self._map(lambda one, _: getattr(one, name)))

    def take_log10(self) -> "BlockedDistribution":
        """With `log_target`, the distribution of the common logarithm."""
        return replace(self, in_log10=True)

    def mean(self) -> NDArray:
        return np.concatenate(self._map(lambda one, _: one.mean()))

    def var(self) -> NDArray:
        return np.concatenate(self._map(lambda one, _: one.var()))

    def model_var(self) -> NDArray:
        return np.concatenate(self._map(lambda one, _: one.model_var()))

    def sample(self, n: int = 1, random_state: int | np.random.Generator | None = None) -> NDArray:
        rng = resolve_rng("predictive draws", random_state)
        samples = [self._open(block).sample(n, rng) for block in self.blocks]
        return np.concatenate(samples, axis=1)

    def _compute_logpdf(self, y: NDArray) -> NDArray:
        return self._evaluate("_compute_logpdf", y)

    def _compute_cdf(self, y: NDArray) -> NDArray:
        return self._evaluate("_compute_cdf", y)

    def _compute_ppf(self, q: NDArray) -> NDArray:
        return self._evaluate("_compute_ppf", q)

    def _compute_crps(self, y: NDArray) -> NDArray:
        return self._evaluate("_compute_crps", y)

    def _open(self, block: _Block) -> MixtureDistribution:
        found: Any = block.kept or _predict(self.predictor, block.features)
        return found.take_log10() if self.in_log10 else found

    def _map(self, function: Callable[[MixtureDistribution, slice], NDArray]) -> list[NDArray]:
        with using_jobs(self.n_jobs):
            return in_parallel(lambda one: function(self._open(one), one.places), self.blocks)

    def _evaluate(self, method: str, values: NDArray) -> NDArray:
        def evaluate(one: MixtureDistribution, places: slice) -> NDArray:
            # A lone row is broadcast against any number of values.
            return getattr(one, method)(values if self._shape[0] == 1 else values[..., places, :])

        return np.concatenate(self._map(evaluate), axis=-2)


def _predict(predictor: Predictor, rows: Any) -> MixtureDistribution:
    pooled, target = predictor.pool_with_blanks(rows), predictor.schema.target
    assert isinstance(target, Quantities)
    return make_distribution(target, pooled.weights, pooled.outputs, pooled.sigmas)
