"""Gated experts against fixed committees, on rows that none of them saw."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import checks
from moe.cluster import active_client, spread_logged
from moe.data.folds import fold_numbers
from moe.data.loading import LoadedRows
from moe.data.placeholders import describe_placeholders
from moe.data.sample import Sample
from moe.data.weights import cancel_negative_weights
from moe.docstrings import with_shared_text
from moe.estimators.base import Estimator, remember_reading
from moe.evaluation.methods import MethodSettings, train_methods
from moe.evaluation.predictions import Prediction
from moe.evaluation.scores import score_table
from moe.evaluation.splits import drop_outliers, drop_seen_rows, drop_unanswered
from moe.evaluation.summary import convergence_line, headline_method, verdict
from moe.files import Say, file_name, writable_folder
from moe.fitting.adaptation import Adaptation
from moe.io.tables.writer import write_table
from moe.parallel import in_parallel


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` and `cross_validate` return. Read `results` and `verdict` first.

    Attributes:
        models: The fitted model of each method, by name.
        control: The rows on which the methods are scored.
        predictions: Each method's predictions on those rows, by name.
        folds: With cross-validation, the fold of each control row. The models and the logs are then
            those of fold 0.
        warnings: What the reader of the results should know.
        n_trained: The number of independent rows or groups that were trained on, summed over any
            folds.
        adaptation: With `measured`, the reweighting of the training rows to the measured ones.
        units: The target's scale, if it was given. A logarithm has no relative error.
    """

    models: dict[str, Any]
    control: Sample
    predictions: dict[str, Prediction]
    folds: NDArray | None = None
    warnings: list[str] = field(default_factory=list)
    n_trained: float = np.inf
    adaptation: Adaptation | None = None
    units: str | None = None

    @cached_property
    def results(self) -> pd.DataFrame:
        """A table of scores, with a row for each `method`.

        The scores are `rmsd` and `relative_error`, or `error_rate`, `log_loss` and `auc`. Each has
        its 95% interval in columns that end in `_low` and `_high`. `difference` is the RMSD or the
        log loss minus that of the rival in `against`, which is the better committee if one ran.
        `outcome` says whether the method won, lost or tied.
        """
        return score_table(self.predictions, self.control, self.n_trained, units=self.units)

    @cached_property
    def verdict(self) -> list[str]:
        """The conclusions and any warnings, as a list of sentences."""
        method, results = headline_method(self.results), self.results
        rivals = [m for m in ("stacked", "trees") if m in self.predictions]
        pairs = [self._pair(method, rival) for rival in rivals if rival != results.against[0]]
        partial = [
            f"{name} answers {found.answered.sum():,} control rows, and is scored on those alone."
            for name, found in self.predictions.items()
            if not found.answered.all()
        ]
        lines = [*verdict(results, pairs), *partial, *self.warnings]
        if self.adaptation is None:
            return lines
        agreement, weighting = self.adaptation.describe()
        if self.adaptation.agreement.fails:
            return [agreement, *lines, weighting]
        return [*lines, agreement, weighting]

    def reweight_control(self) -> "Comparison":
        """Return a comparison whose simulated control rows are weighted to the measured ones."""
        if self.adaptation is None or not self.adaptation.shift.is_found:
            return self
        remark = "The control rows are weighted to stand for the measured ones."
        control = self.adaptation.reweight(self.control)
        return replace(self, control=control, warnings=[*self.warnings, remark])

    def _pair(self, method: str, rival: str) -> pd.DataFrame:
        pair = {name: self.predictions[name] for name in (method, rival)}
        return score_table(pair, self.control, self.n_trained, [rival])

    @property
    def unseen(self) -> Sample:
        """The control rows on which `models` did not train."""
        return self.control if self.folds is None else self.control[self.folds == 0]

    @property
    def file_names(self) -> dict[str, str]:
        """A name for each method's model and run, distinct even where case does not count."""
        names: dict[str, str] = {}
        for number, method in enumerate(self.predictions):
            name = file_name(method)
            clash = name.casefold() in map(str.casefold, names.values())
            names[method] = f"{name}-{number}" if clash else name
        return names

    def save(self, folder: Path) -> None:
        """Write results.csv, each network's model and, with cross-validation, predictions.csv.

        Args:
            folder: The folder to write to.
        """
        write_table(self.results, writable_folder(folder) / "results.csv")
        for method, name in self.file_names.items():
            if isinstance(self.models[method], Estimator):
                self.models[method].save(folder / f"{name}.keras")
        if self.folds is not None:
            write_table(self.out_of_fold(), folder / "predictions.csv")

    def out_of_fold(self) -> pd.DataFrame:
        """Each row's number from 0, its columns, its fold and every method's prediction."""
        rows = self.control
        known = [rows.x, rows.y, rows.weight, rows.sources, rows.groups, rows.notes]
        frame = pd.concat([part for part in known if part is not None], axis=1)
        columns = {"row": frame.index.to_numpy(), "held_out_in_fold": self.folds}
        columns |= {name: column.array for name, column in frame.items()}
        for method, found in self.predictions.items():
            columns[method] = found.value
            if found.probabilities is not None:
                columns |= {f"{method} p_{c}": p.to_numpy() for c, p in found.probabilities.items()}
        return pd.DataFrame(columns)


@with_shared_text
def compare(
    train: Sample, control: Sample, gate_data: Sample | None = None, **settings: Any
) -> Comparison:
    """Train mixtures, committees and baselines on the same rows, and score them on others.

    Args:
        train: The rows to train on.
        control: The rows to score on. Any that are copies of training rows are left out, unless all
            are.
        {gate_data.compare}
        **settings: Any of the keyword arguments below.

    Keyword Args:
        classify: Whether the target holds classes. By default it does not.
        n_experts: The number of experts or members, by default 4.
        expert_columns: Features that hold other models' predictions. These are then the members.
        methods: The methods to run, by name or by kind: "network", "trees", "single", "mean",
            "median", "stacked", "gated" or "joint". The last two may name a loss, as in
            "gated:cooperative". By default all of them run.
        posteriors: "langevin" and "dropout" each add a method that samples the weights.
        measured: Unlabelled rows. All methods but the members and their fixed committees are then
            trained for that population.
        {effort}
        log_target: Whether to train and score on the logarithm of the target.
        {keep_outliers}
        seed: The seed, by default 0.
        logdir: A `Path` to a folder for TensorBoard's logs.
        {verbose}

    Returns:
        The models, their scores in `results`, and the conclusions in `verdict`.

    Examples:
        >>> import moe
        >>> rows = moe.datasets.toy(125)
        >>> sample = moe.tables.Sample(rows[["x1", "x2"]], rows["M"])
        >>> train, control = moe.evaluation.split_control(sample, classify=False, seed=0)
        >>> methods = ["mean", "median"]
        >>> found = moe.evaluation.compare(train, control, n_experts=2, methods=methods)
        >>> found.results["method"].tolist()
        ['mean', 'median']
    """
    chosen = MethodSettings(**settings)
    train, outliers = _screen_rows(train, chosen)
    control, control_outliers = _screen_rows(control, chosen, train)
    gate_data, gate_outliers = _screen_rows(gate_data, chosen, train) if gate_data else (None, [])
    outliers += control_outliers + gate_outliers
    control, seen = drop_seen_rows(control, train, gate_data)
    control, unanswered = drop_unanswered(control, chosen.find_experts(train))
    comparison = _train_and_score(train, control, gate_data, chosen)
    return replace(comparison, warnings=[*outliers, *seen, *unanswered, *comparison.warnings])


def compare_on(
    loaded: LoadedRows, folds: int | None, settings: MethodSettings, say: Say
) -> Comparison:
    """Compare by folds, or else on the data set's control rows."""
    train, control = loaded.train.preview, loaded.control
    if folds:
        say(f"Training {folds} times, and scoring each row out of fold.\n")
        comparison = cross_validate(train, folds, loaded.gate_data, **vars(settings))
    else:
        assert control is not None
        say(f"Training on {len(train):,} rows, scoring on {len(control):,}.\n")
        comparison = compare(train, control, loaded.gate_data, **vars(settings))
    for model in comparison.models.values():
        if isinstance(model, Estimator):
            remember_reading(model, loaded.row_flags, loaded.options)
    return comparison


def _screen_rows(
    rows: Sample, settings: MethodSettings, reference: Sample | None = None
) -> tuple[Sample, list[str]]:
    """Apply the estimators' rule for outliers. Training rows are checked for placeholders too."""
    if settings.keep_outliers:
        return rows, []
    rows, lines = (rows, []) if settings.classify else drop_outliers(rows, reference)
    return rows, lines + ([] if reference else describe_placeholders(rows, settings.classify))


def _train_and_score(
    train: Sample, control: Sample, gate_data: Sample | None, settings: MethodSettings
) -> Comparison:
    train = cancel_negative_weights(train, settings.classify)
    gate_data = gate_data and cancel_negative_weights(gate_data, settings.classify)
    adaptation = None
    if settings.measured is not None:
        how = settings.classify, settings.effort, settings.seed, settings.log_target
        adaptation = Adaptation.fit(train, settings.measured, *how)
    models = train_methods(train, gate_data, adaptation, settings)
    found = in_parallel(lambda model: Prediction.of(model, control), models.values())
    warnings = []
    if found[0].classes and (absent := sorted(set(control.y.unique()) - set(found[0].classes))):
        warnings.append(
            f"No training row has the class {checks.listing(absent)}, so every method misses its "
            "control rows. Give more rows of it, or leave it out."
        )
    if "posterior:langevin" in models:
        warnings.append(convergence_line(models["posterior:langevin"].convergence_))
    predictions = dict(zip(models, found, strict=True))
    return Comparison(
        models, control, predictions, None, warnings, train.units.max() + 1, adaptation
    )


@with_shared_text
def cross_validate(
    rows: Sample, folds: int, gate_data: Sample | None = None, **settings: Any
) -> Comparison:
    """Compare the methods as `compare` does, but score every row by cross-validation.

    Args:
        rows: The labelled rows. Each is scored by models that were trained on the other folds.
        folds: The number of folds, at least 2.
        {gate_data.compare}
        **settings: The keyword arguments of `compare`.

    Returns:
        The scores over all rows, and the models of fold 0.
    """
    chosen = MethodSettings(**settings)
    rows, warnings = _screen_rows(rows, chosen)
    gate_data, gate_outliers = _screen_rows(gate_data, chosen, rows) if gate_data else (None, [])
    warnings += gate_outliers
    rows, unanswered = drop_unanswered(rows, chosen.find_experts(rows))
    warnings += unanswered
    fold = fold_numbers(rows, checks.count("folds", folds, 2), chosen.classify, chosen.seed)

    def score_fold(k: int, logdir: Path | None) -> Comparison:
        own = replace(chosen, logdir=None if k else logdir)
        one = _train_and_score(rows[fold != k], rows[fold == k], gate_data, own)
        return replace(one, models={}) if k else one

    if active_client():
        each = spread_logged(score_fold, range(folds), chosen.logdir)
    else:
        # One fold's methods already fill the cores.
        each = [score_fold(k, chosen.logdir) for k in range(folds)]
    models, predictions = each[0].models, [one.predictions for one in each]
    warnings += [f"Fold {k}: {warning}" for k, one in enumerate(each) for warning in one.warnings]
    order = np.argsort(np.argsort(fold, kind="stable"))
    # A source with very few rows may have no network in some fold.
    methods = [method for method in models if all(method in one for one in predictions)]
    joined = {m: Prediction.joined([one[m] for one in predictions], order) for m in methods}
    n_trained = sum(one.n_trained for one in each)
    whole = Comparison(models, rows, joined, fold, warnings, n_trained, each[0].adaptation)
    return whole.reweight_control()
