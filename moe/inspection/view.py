"""What every figure, rule and diagnosis is made from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.docstrings import with_shared_text
from moe.inspection import leads
from moe.randomness import create_rng

_SHOWN_ROWS = 2_000


@dataclass(frozen=True, eq=False)
@with_shared_text
class GateView:
    """A mixture's gate and predictions on some rows, in the user's own names and units.

    Every function of `moe.inspection` takes one. Get it from an estimator's `view`, or make it from
    your own arrays, of which only `features` and `gate` are required.

    Attributes:
        features: The rows' numbers and labels, with a column for each feature.
        gate: The experts' weights, of shape (rows, experts).
        experts: The experts' predictions or class probabilities, of shape (rows, experts, units).
            They are NaN where an expert abstains.
        target: The true values, of shape (rows, units), or class numbers of shape (rows,).
        target_name: The target's name, for labels.
        classes: The classes' names, or None in regression.
        sources: The source of each row.
        weights: The weight of each row.
        expert_names: The experts' names, such as their sources. By default they go by number.
        target_names: The names of all the targets, if there are several.
        dates: The features that are dates, which `features` holds as seconds since 1970.
        reproducibility: How well each expert's region reproduces, if the fit measured that.
        inputs: All the columns that the model reads, in the form in which it takes them.
        ask: A function that returns `gate` and `experts` for other rows like `inputs`.
        trained_apart: Whether each expert was trained on its own, so that it is fair to compare the
            mixture with their mean.
        log_target: Whether the target and the experts' predictions are common logarithms.
        is_median: Whether the model is a median committee, whose gate marks the middle predictions.
        were_trained_on: Whether the model was trained on these rows.
        model_name: The model's name in headings, such as "gated:cooperative".
        rows_name: The rows' name in headings, such as "500 control rows".
        units: The physical units of those features and targets that have any, by name.
    """

    features: pd.DataFrame
    gate: NDArray
    experts: NDArray | None = None
    target: NDArray | None = None
    target_name: str = "target"
    classes: list[str] | None = None
    sources: NDArray | None = None
    weights: NDArray | None = None
    expert_names: list[str] | None = None
    target_names: list[str] | None = None
    dates: tuple[str, ...] = ()
    reproducibility: list[float] | None = None
    inputs: pd.DataFrame | None = None
    ask: Callable[[pd.DataFrame], tuple[NDArray, NDArray]] | None = None
    trained_apart: bool = True
    log_target: bool = False
    is_median: bool = False
    were_trained_on: bool = False
    model_name: str = "the model"
    rows_name: str = ""
    units: Mapping[str, str] = field(default_factory=dict)

    @property
    def n_experts(self) -> int:
        """The number of experts."""
        return self.gate.shape[1]

    @property
    def names(self) -> list[str]:
        """The experts' names."""
        return self.expert_names or [f"expert {k}" for k in range(self.n_experts)]

    @property
    def subject(self) -> str:
        """Which model this is, and on which rows."""
        return f"{self.model_name}, on {self.rows_name or f'{len(self.gate):,} rows'}"

    @cached_property
    def shown(self) -> NDArray:
        """The numbers of the rows that are drawn as dots."""
        return self.sample_rows(_SHOWN_ROWS)

    def sample_rows(self, most: int) -> NDArray:
        """Choose the numbers of some rows at random, in order. Every call gives the same.

        Args:
            most: The greatest number of rows to choose.
        """
        return np.sort(create_rng("view sample").permutation(len(self.gate))[:most])

    @cached_property
    def text_columns(self) -> list[str]:
        """The names of the features that hold labels."""
        return [name for name, kind in self.features.dtypes.items() if kind.kind not in "fiub"]

    @cached_property
    def row_shares(self) -> NDArray:
        """The rows' weights, scaled to a sum of 1."""
        weights = np.ones(len(self.gate)) if self.weights is None else self.weights
        return weights / weights.sum()

    @cached_property
    def is_constant(self) -> bool:
        """Whether the gate is nearly the same on all rows."""
        return self.is_median or leads.is_constant(self.gate, self.row_shares)

    @cached_property
    def is_flat(self) -> bool:
        """Whether the gate is constant and shared among several experts, as a committee's is."""
        return self.is_median or leads.is_flat(self.gate, self.row_shares)

    @cached_property
    def choice(self) -> NDArray:
        """Each row's leading expert, or −1 where none leads."""
        return leads.choose_experts(self.gate, self.is_flat)

    def count_leads(self, rows: NDArray | slice = slice(None)) -> NDArray:
        """Sum the shares of the rows that each expert leads, and last of those that none leads.

        Args:
            rows: An index of the rows to count. The shares are still those of all rows.
        """
        size = self.n_experts + 1
        return np.bincount(self.choice[rows] % size, self.row_shares[rows], size)

    @cached_property
    def usage(self) -> NDArray:
        """Each expert's mean gate."""
        return self.row_shares @ self.gate

    @property
    def entropy(self) -> float:
        """The mean entropy of a row's gate, in nats: 0 is a hard choice."""
        return leads.measure_entropy(self.gate, self.row_shares)

    @property
    def effective_experts(self) -> float:
        """How many equally used experts would share the work as evenly."""
        return leads.count_effective_experts(self.usage)

    @property
    def scored(self) -> bool:
        """Whether the view has the targets and the experts' predictions, which errors need."""
        return self.experts is not None and self.target is not None

    @property
    def has_rival_committee(self) -> bool:
        """Whether the gate can fairly be compared with its experts' mean on these rows."""
        return self.n_experts > 1 and self.trained_apart and not self.were_trained_on

    @property
    def error_name(self) -> str:
        """The name of what `error` measures."""
        return "log loss" if self.classes else "RMSD in log10" if self.log_target else "RMSD"

    @cached_property
    def prediction(self) -> NDArray:
        """The mixture's prediction, of shape (rows, units)."""
        assert self.experts is not None
        if self.is_median:
            return self.committees()["median"]
        return np.einsum("rk,rku->ru", self.gate, np.nan_to_num(self.experts))

    @cached_property
    def varies(self) -> NDArray:
        """For each target or class, whether its prediction varies by more than rounding."""
        return self.prediction.std(axis=0) > 1e-11 * np.abs(self.prediction).mean(axis=0).clip(
            1e-11
        )

    def row_errors(self, prediction: NDArray, rows: NDArray | slice = slice(None)) -> NDArray:
        """Compute the squared error or the log loss of each row.

        Args:
            {prediction.view, rows.view}
        """
        assert self.target is not None
        prediction, target = prediction[rows], self.target[rows]
        if self.classes is None:
            return ((prediction - target) ** 2).mean(axis=1)
        return -np.log(prediction[np.arange(len(prediction)), target] + 1e-12)

    def error(self, prediction: NDArray, rows: NDArray | slice = slice(None)) -> float:
        """Compute the RMSD or the log loss over the rows that have a prediction, or else NaN.

        Args:
            {prediction.view, rows.view}
        """
        errors = self.row_errors(prediction, rows)
        shares = self.row_shares[rows] * ~np.isnan(errors)
        if not shares.sum():
            return float("nan")
        mean = np.nansum(shares * errors) / shares.sum()
        return float(np.sqrt(mean) if self.classes is None else mean)

    def measure_errors(self, prediction: NDArray, experts: NDArray) -> list[float]:
        """Compute the `error` in each of several regions.

        Args:
            {prediction.view}
            experts: The numbers of the experts whose regions these are.
        """
        return [self.error(prediction, self.choice == k) for k in experts]

    def committees(self) -> dict[str, NDArray]:
        """What the fixed committees of these same experts predict."""
        assert self.experts is not None
        return form_committees(self.experts, self.classes is not None)


def form_committees(experts: NDArray, classify: bool) -> dict[str, NDArray]:
    """The mean and the median of (rows, experts, units), over the experts that answer."""
    median = np.nanmedian(experts, axis=1)
    if classify:
        median = (median + 1e-30) / (median + 1e-30).sum(axis=1, keepdims=True)
    return {"mean": np.nanmean(experts, axis=1), "median": median}
