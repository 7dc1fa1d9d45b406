"""A manager over the models that a user already has, by the conventions of stacking."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import Bunch, Tags, column_or_1d, get_tags
from sklearn.utils.validation import check_is_fitted

from moe import checks
from moe.data.columns import TableLike, check_table_units, read_units
from moe.data.derived import add_derived
from moe.data.expert_columns import ExpertColumns, find_answered, find_expert_columns
from moe.data.preparation import Preparation, screen_rows
from moe.data.sample import Sample
from moe.data.schema import match_table
from moe.data.stream import Stream
from moe.data.weights import ClassWeight
from moe.docstrings import with_shared_text
from moe.errors import InputError
from moe.estimators.base import Estimator, RandomState, is_named
from moe.estimators.cross_fitting import CrossFitting
from moe.estimators.panel import Panel, is_column, is_cross_fitted, list_pairs, name_experts
from moe.estimators.tasks import Classifier, Regressor
from moe.files import PathLike
from moe.fitting import recipes
from moe.fitting.adaptation import Adaptation
from moe.fitting.columns import fit_over_columns
from moe.fitting.design import Design
from moe.inspection import GateView
from moe.io.tables.formulas import Formulas


@with_shared_text
class Gated(Estimator):
    """What the two gated estimators share. Their docstrings explain the arguments."""

    hidden = backbone = recipe = "auto"

    # There is none where every expert is a column.
    _panel: Panel | None = None

    def __init__(
        self,
        estimators: Sequence[tuple[str, Any] | str],
        *,
        cv: Any = 5,
        loss: str = "auto",
        gate: str = "softmax",
        manager_features: Iterable[str | int] | None = None,
        effort: float = 1.0,
        derive: Mapping[str, str] | None = None,
        log_target: bool | None = None,
        class_weight: ClassWeight = None,
        keep_outliers: bool = False,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        logdir: PathLike | None = None,
        checkpoint_dir: PathLike | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimators = estimators
        self.cv = cv
        self.loss = loss
        self.gate = gate
        self.manager_features = manager_features
        self.effort = effort
        self.derive = derive
        self.log_target = log_target
        self.class_weight = class_weight
        self.keep_outliers = keep_outliers
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.logdir = logdir
        self.checkpoint_dir = checkpoint_dir
        self.verbose = verbose

    def fit(
        self,
        X: TableLike | Stream,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        measured: TableLike | Adaptation | None = None,
    ) -> Self:
        """Cross-fit those experts that are estimators, and then train the manager.

        Args:
            X: The features, of shape (rows, features), as an array or a data frame. Every expert
                gets them as they are. If all experts are columns, it may be a `moe.tables.Stream`.
            {y, sample_weight, groups}
            measured: Unlabelled rows like X, from the population that the model will be applied to.
                The manager's training rows are reweighted to that population.

        Returns:
            The estimator itself.
        """
        self._begin_fit()
        check_table_units(measured, read_units(X))
        classify, loss = is_classifier(self), checks.loss_name(self.loss)
        checks.one_of("gate", self.gate, ("softmax", "constant"))
        experts = name_experts(self.estimators, self.get_params(deep=False))
        is_column_vector = np.asarray(y).shape[1:] == (1,)
        if is_column_vector and not get_tags(self).target_tags.multi_output:
            y = column_or_1d(y, warn=True)
        given = self._gather(X, y, sample_weight, None, groups)
        rows = screen_rows(given, classify, self.keep_outliers)
        columns = {
            name: find_expert_columns(expert, rows.preview, classify)
            for name, expert in experts.items()
            if is_column(expert)
        }
        adaptation = None if measured is None else self._adapt(rows.preview, measured, is_named(X))
        self._panel = None
        if outside := {name: expert for name, expert in experts.items() if name not in columns}:
            if isinstance(X, Stream) or isinstance(given, Stream) or isinstance(rows, Stream):
                raise InputError("With a Stream, every expert must be a column of predictions.")
            predictions = {name for own in columns.values() for name in own}
            training = CrossFitting(
                X, given, rows, predictions, classify, self.cv, self.seed_, self.n_jobs
            )
            self._panel, rows = Panel.fit(outside, training)
            columns |= self._panel.columns
        columns = {name: columns[name] for name in experts}
        formulas = Formulas(self.derive)
        if self.log_target:
            rows, columns, formulas = _take_logarithms(rows, columns, formulas)
        rows = rows.mapped(lambda some: replace(some[find_answered(columns, some.x)], sources=None))
        rows = adaptation.reweight(rows) if adaptation else rows
        how = Preparation(classify, keep_outliers=True, named=is_named(X), experts=columns)
        schema, encoded = self._encode(rows, replace(how, formulas=formulas))
        design = replace(
            Design.of(schema, len(columns), recipes.COLUMNS_TRUNK, ()),
            gate=self.gate,
            manager_columns=schema.features.find_columns("manager_features", self.manager_features),
        )
        fit = partial(fit_over_columns, schema=schema, decisive=loss == "auto" and not classify)
        if loss == "auto":
            loss = "likelihood" if classify else "cooperative"
        return self._run(fit, schema, encoded, design, loss, adaptation)

    def view(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        sources: ArrayLike | None = None,
    ) -> GateView:
        """Collect the gate and the predictions on some rows, for `moe.inspection`.

        Args:
            {X.predict, y.view, sample_weight, sources.view}

        Returns:
            A view of those rows that at least one expert answers.
        """
        table = self._match(X)
        answered = find_answered(self.features_.experts, table)
        if not answered.any():
            raise InputError("Every expert abstains from all these rows.")
        known = (c if c is None else np.asarray(c)[answered] for c in (y, sample_weight, sources))
        view = self._view_table(table[answered], *known)
        if self._panel is None:
            return view
        return replace(view, inputs=self._panel.select(table[answered]), ask=self._ask_experts)

    def save(self, path: PathLike) -> None:
        """Write the model to one file, which `moe.load` reads. Every expert must be a column.

        Use `joblib.dump` to keep a model that has other kinds of expert.

        Args:
            path: The file's name, which ends in `.keras`.
        """
        self._refuse_outside_experts()
        super().save(path)

    def export(self, path: PathLike) -> None:
        """Write the model as an ONNX graph. Every expert must be a column.

        Args:
            path: The name of the ONNX file.
        """
        self._refuse_outside_experts()
        super().export(path)

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted experts that predict for new rows, by name."""
        check_is_fitted(self)
        outside = {one.name: one.model for one in self._panel.experts} if self._panel else {}
        return Bunch(**(name_experts(self.estimators) | outside))

    @property
    def estimators_(self) -> list[Any]:
        """The fitted experts that predict for new rows, in the order of the gate's columns."""
        return list(self.named_estimators_.values())

    @property
    def constant_weights_(self) -> pd.Series:
        """The best constant weight of each expert, by name. They sum to 1."""
        weights = np.exp(self.model_.network.log_weights.numpy(), dtype=float)
        return pd.Series(weights / weights.sum(), list(self.features_.experts))

    @property
    def gate_varies_(self) -> bool:
        """Whether the manager improved on the constant weights, and so departs from them."""
        return self.findings_["gate_varies"]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """List the estimator's arguments.

        Args:
            deep: Whether to list each expert and its arguments too, as in `trees__max_depth`.

        Returns:
            The arguments' values, by name.
        """
        params = super().get_params(deep)
        for name, expert in list_pairs(self.estimators) if deep else ():
            params.setdefault(name, expert)
            if hasattr(expert, "get_params"):
                params |= {f"{name}__{key}": value for key, value in expert.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change some of the estimator's arguments.

        Args:
            **params: New values, by the names of `get_params`. An expert's name replaces that
                expert, and the value "drop" leaves it out.

        Returns:
            The estimator itself.
        """
        self.estimators = params.pop("estimators", self.estimators)
        pairs = list_pairs(self.estimators)
        if any(name in params for name, _ in pairs):
            self.estimators = [(name, params.pop(name, expert)) for name, expert in pairs]
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        """It takes blanks, or several targets, if all the estimators among its experts do."""
        tags, pairs = super().__sklearn_tags__(), list_pairs(self.estimators)
        for own in (get_tags(one) for _, one in pairs if isinstance(one, BaseEstimator)):
            tags.input_tags.allow_nan &= own.input_tags.allow_nan
            tags.target_tags.multi_output &= own.target_tags.multi_output
        return tags

    def __sklearn_clone__(self) -> Self:
        """Experts that are taken as they are keep their training."""
        pairs = list_pairs(self.estimators)
        kept = {name for name, expert in pairs if not is_cross_fitted(expert, self.cv)}
        if not kept:
            return super().__sklearn_clone__()
        twin = clone(copy.copy(self).set_params(estimators=[]))
        twin.estimators = [(n, expert if n in kept else clone(expert)) for n, expert in pairs]
        return twin

    @property
    def _input_names(self) -> list[str]:
        return self._panel.names if self._panel else super()._input_names

    def _list_params(self) -> dict[str, Any]:
        experts = list_pairs(self.estimators)
        named = [[name, e if is_column(e) else type(e).__name__] for name, e in experts]
        return super()._list_params() | {
            "estimators": named,
            "cv": 5 if not self._panel else self.cv,
        }

    def _match(self, X: TableLike) -> pd.DataFrame:
        self._check_input(X)
        names, schema = self._input_names, self.predictor_.schema
        table = match_table(X, names, schema.named, type(self).__name__)
        table = schema.mask_missing(table) if schema.missing else table
        if self._panel:
            table = self._panel.add_predictions(table)
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, columns=names)
        return add_derived(frame, schema.formulas, schema.features.names)

    def _ask_experts(self, X: TableLike) -> tuple[NDArray, NDArray]:
        return self.predictor_.ask_experts(self._match(X))

    def _refuse_outside_experts(self) -> None:
        if self._panel:
            names = checks.listing(f'"{expert.name}"' for expert in self._panel.experts)
            raise InputError(
                f"A model file holds no pickle, so it cannot hold the experts {names}. Give their "
                "predictions as columns of X, or keep this estimator with joblib.dump."
            )


def _take_logarithms(
    rows: Sample | Stream, experts: ExpertColumns, formulas: Formulas
) -> tuple[Sample | Stream, ExpertColumns, Formulas]:
    """The rows and the experts with a derived logarithm in the place of each prediction."""
    logs = {name: f"log10({name})" for own in experts.values() for name in own}
    formulas = Formulas(formulas.texts | {new: f"log10(`{old}`)" for old, new in logs.items()})
    names = [logs.get(name, name) for name in rows.preview.x]
    rows = rows.mapped(lambda some: replace(some, x=add_derived(some.x, formulas, names)[names]))
    return rows, {name: [logs[one] for one in own] for name, own in experts.items()}, formulas


@with_shared_text
class GatedRegressor(Gated, Regressor):
    """A manager that learns which of your own regressors to trust where, with error bars.

    The manager starts from the best constant weights, and departs from them only if that improves
    the predictions on held-out rows.

    Args:
        {estimators, cv, loss.gated, gate.gated, manager_features.gated, effort, derive.gated}
        {log_target.gated, class_weight, keep_outliers, n_jobs.gated, random_state.gated, logdir}
        {checkpoint_dir, verbose}

    Attributes:
        {seed_, was_loaded_}

    Examples:
        >>> import moe
        >>> from sklearn.linear_model import Ridge
        >>> from sklearn.neighbors import KNeighborsRegressor
        >>> rows = moe.datasets.toy(100)
        >>> X, y = rows[["x1", "x2"]], rows["M"]
        >>> experts = [("linear", Ridge()), ("neighbours", KNeighborsRegressor())]
        >>> model = moe.GatedRegressor(experts, random_state=0).fit(X, y)
        >>> model.predict(X).shape, model.predict_gate(X).shape
        ((100,), (100, 2))
    """


@with_shared_text
class GatedClassifier(Gated, Classifier):
    """A manager that learns which of your own classifiers to trust where.

    The manager starts from the best constant weights, and departs from them only if that improves
    the predictions on held-out rows.

    Args:
        {estimators, cv, loss.gated, gate.gated, manager_features.gated, effort, derive.gated}
        {log_target.gated, class_weight, keep_outliers, n_jobs.gated, random_state.gated, logdir}
        {checkpoint_dir, verbose}

    Attributes:
        {seed_, was_loaded_}
    """
