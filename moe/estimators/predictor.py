"""All that a trained model says of each row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from moe.backend import Tensor, load_adapter
from moe.data.columns import take_rows
from moe.data.features import Cells
from moe.data.schema import Schema
from moe.data.targets import Classes
from moe.errors import InputError
from moe.estimators.distribution import make_distribution
from moe.fitting.components import Forward
from moe.fitting.pooling import Pooled, Pooling
from moe.fitting.unseen_labels import SUBSTITUTE_COUNT, LabelMarginalizer
from moe.inspection.leads import choose_experts
from moe.layers import Ensemble
from moe.parallel import Result, in_parallel
from moe.randomness import create_rng

Table: TypeAlias = pd.DataFrame | NDArray

_BLOCK_ROWS, _BLOCK_OUTPUTS = 8_192, 2**21
_GUESSES = 16


@dataclass(frozen=True)
class Predictor:
    """The schema that encodes rows, the networks that read them, and the pooling of the answers."""

    schema: Schema
    ensemble: Ensemble
    pooling: Pooling
    # Whether the gate was nearly the same on all training rows, so that no expert leads.
    is_flat: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles leave the compiled programs behind."""
        return Predictor, (self.schema, self.ensemble, self.pooling, self.is_flat)

    @cached_property
    def _stack(self) -> Tensor:
        return load_adapter().place(np.asarray(self.ensemble.get_stack()))

    @cached_property
    def _forward(self) -> dict[bool, Forward]:
        return {every: Forward(self.ensemble.network, every) for every in (False, True)}

    @cached_property
    def _marginalizer(self) -> LabelMarginalizer:
        return LabelMarginalizer(self.schema.features, self.schema.substitutes)

    @property
    def outputs_a_row(self) -> int:
        components = self.pooling.n_experts * self.pooling.n_components
        return self.ensemble.size * components * self.schema.target.units

    @property
    def block_rows(self) -> int:
        """How many rows are predicted at a time."""
        most = _BLOCK_OUTPUTS // self.outputs_a_row
        # Long blocks are computed in tiles of 256 rows, and those of up to 64 rows in short ones.
        return min(_BLOCK_ROWS, most // 256 * 256) or min(64, max(1, most))

    def map_blocks(self, function: Callable[[Table], Result], table: Table) -> list[Result]:
        """`function` of consecutive blocks of rows, side by side and in bounded memory."""
        step = self.block_rows
        return in_parallel(
            lambda k: function(take_rows(table, slice(k, k + step))), range(0, len(table), step)
        )

    def pool(self, encoded: NDArray, every_expert: bool = False) -> Pooled:
        """The networks' pooled answers on encoded rows, in standardised units.

        Args:
            every_expert: under `top_k`, whether the experts with no weight are computed too.
        """
        pooled = self._run_networks(encoded, every_expert)
        if self.schema.substitutes:
            self._marginalize_unseen_labels(pooled, encoded, every_expert)
        if not np.isfinite(pooled.prediction).all():
            raise InputError(
                "X holds values so far beyond the training range that predictions overflow."
            )
        return pooled.blank_out(self.schema.features.find_abstentions(encoded))

    def pool_rows(self, x: Table, every_expert: bool = False) -> Pooled:
        return self.pool(self._read(x)[1], every_expert)

    def ask_experts(self, table: Table) -> tuple[NDArray, NDArray]:
        """The gate and every expert's answer, in the units of training, for any number of rows."""

        def ask(x: Table) -> tuple[NDArray, NDArray]:
            pooled = self.pool_rows(x, every_expert=True)
            return pooled.gate, self.schema.target.decode(pooled.experts)

        gates, experts = zip(*self.map_blocks(ask, table), strict=True)
        return np.concatenate(gates), np.concatenate(experts)

    def pool_with_blanks(self, x: Table) -> Pooled:
        """`pool_rows`, with σ widened by what a number that no training row lacked might be."""
        cells, encoded = self._read(x)
        pooled = self.pool(encoded)
        blank = self.schema.features.find_unexpected_blanks(cells.numbers)
        rows = np.flatnonzero(blank.any(axis=1))
        if not len(rows):
            return pooled
        # Encoded numbers are standardised, so a normal's quantiles stand in for each of them.
        quantiles = ndtri((np.arange(_GUESSES) + 0.5) / _GUESSES)
        guesses = create_rng("imputation").permuted(np.tile(quantiles, (blank.shape[1], 1)), axis=1)
        variance = np.zeros_like(pooled.prediction)
        for guess in guesses.T:
            filled = encoded[rows]
            np.copyto(filled[:, : len(guess)], guess, where=blank[rows])
            shift = self.pool(filled).prediction - pooled.prediction[rows]
            variance[rows] += shift**2 / _GUESSES
        return replace(pooled, sigmas=np.sqrt(pooled.sigmas**2 + variance[:, None, None]))

    def covers(self, x: Table) -> NDArray:
        return self.schema.covers(*self._read(x))

    def answer(self, x: Table) -> tuple[dict[str, NDArray], NDArray]:
        """The columns of `predict_frame`, and which rows lack what an answer needs."""
        features, target = self.schema.features, self.schema.target
        cells, encoded = self._read(x)
        pooled = self.pool(encoded)
        if isinstance(target, Classes):
            likeliest = pooled.prediction.argmax(axis=1)
            columns = {f"{target.names[0]}_pred": target.classes[likeliest]}
            columns |= {
                f"p_{c}": p for c, p in zip(target.labels, pooled.prediction.T, strict=True)
            }
            spreads = pooled.experts[np.arange(len(x)), :, likeliest].std(axis=1)[:, None]
        else:
            parts = {"pred": target.to_user_units(target.decode(pooled.prediction))}
            if target.log:
                found = make_distribution(target, pooled.weights, pooled.outputs, pooled.sigmas)
                parts["low"], parts["high"] = np.reshape(found.interval(), (2, len(x), -1))
            else:
                parts["std"] = pooled.std() * target.scale
            columns = {
                f"{name}_{part}": values[:, k]
                for k, name in enumerate(target.names)
                for part, values in parts.items()
            }
            spreads = target.to_user_units(target.decode(pooled.experts)).std(axis=1)
        columns |= {f"gate_{k}": gate for k, gate in enumerate(pooled.gate.T)}
        columns["expert"] = choose_experts(pooled.gate, self.is_flat)
        columns["in_range"] = self.schema.covers(cells, encoded)
        if len(self.schema.sources) > 1:
            columns |= {f"{n}_spread": s for n, s in zip(target.names, spreads.T, strict=True)}
        return columns, features.find_unanswerable(cells.numbers)

    def answer_frame(self, x: Table) -> pd.DataFrame:
        """`answer` as a frame, left empty where the model would have to make up a feature."""
        columns, blank = self.answer(x)
        frame = pd.DataFrame(columns)
        if not blank.any():
            return frame
        whole_numbers = frame.select_dtypes("integer").columns
        answers = frame.astype(dict.fromkeys(whole_numbers, "Int64"))[~blank].reindex(frame.index)
        return answers.assign(in_range=frame.in_range)

    def _run_networks(self, encoded: NDArray, every_expert: bool) -> Pooled:
        components = self._forward[every_expert](self._stack, encoded)
        # With the rows adjacent in memory, sums over the short axes run several times as fast.
        return self.pooling(components.map(lambda part: part.astype(float, "F")))

    def _marginalize_unseen_labels(
        self, pooled: Pooled, encoded: NDArray, every_expert: bool
    ) -> None:
        """Overwrite the rows of `pooled` that have an unseen label."""
        marginalizer, step = self._marginalizer, max(1, self.block_rows // SUBSTITUTE_COUNT)
        unseen = marginalizer.find_unseen(encoded)
        affected = np.flatnonzero(unseen.any(axis=1))
        for start in range(0, len(affected), step):
            rows = affected[start : start + step]
            copies = marginalizer.substitute(encoded[rows], unseen[rows])
            averaged = marginalizer.average(self._run_networks(copies, every_expert), unseen[rows])
            for name, part in vars(averaged).items():
                if part is not None:
                    getattr(pooled, name)[rows] = part

    def _read(self, x: Table) -> tuple[Cells, NDArray]:
        """A block of rows as parsed cells, and as the networks read them."""
        cells = self.schema.features.parse(x)
        return cells, self.schema.features.encode_cells(cells)
