"""What the estimators share: preparing rows, predicting and saving."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import keras
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from moe import checks, limits
from moe.backend.forks import check_not_forked
from moe.data.arguments import gather_rows
from moe.data.columns import TableLike, check_table_units, has_names, read_units
from moe.data.derived import add_derived, check_new_names
from moe.data.encoded import Dataset
from moe.data.features import Features
from moe.data.outliers import split_outliers
from moe.data.preparation import Preparation, prepare
from moe.data.sample import Sample
from moe.data.schema import Schema, match_features
from moe.data.stream import Stream
from moe.data.suspects import recommend_logarithm
from moe.data.targets import Classes, Quantities
from moe.data.weights import ClassWeight, cancel_negative_weights, find_class_factors, weigh_classes
from moe.docstrings import with_shared_text
from moe.errors import InputError
from moe.estimators.predictor import Predictor, Table
from moe.files import PathLike, writable_folder
from moe.fitting import recipes
from moe.fitting.adaptation import Adaptation
from moe.fitting.design import Design
from moe.fitting.settings import Fitted, Settings
from moe.fitting.templates import Templates, fit_templates
from moe.fitting.unseen_labels import choose_substitutes
from moe.fitting.views import make_view
from moe.inspection import Account, GateView
from moe.inspection.leads import is_flat
from moe.io import saving
from moe.io.tables.formulas import Formulas
from moe.io.tables.options import ReadOptions
from moe.layers import Ensemble
from moe.parallel import Result, serial_algebra, using_jobs

if TYPE_CHECKING:
    from moe.fitting.watching import GateHistory, Watch

Widths: TypeAlias = Sequence[int] | Literal["auto"]
RandomState: TypeAlias = int | np.random.RandomState | None
Procedure: TypeAlias = Callable[[Settings, Dataset], Fitted]

# These say how and where a fit runs, and nothing of its result.
_RUN_PARAMS = ("logdir", "checkpoint_dir", "n_jobs")

_JUDGED_ROWS = 2_000


@with_shared_text
class Estimator(BaseEstimator):
    """A mixture fitted on a table. A committee is one whose gate is fixed.

    Attributes:
        {recipe_, seed_, was_loaded_}
        row_flags_: How the training rows were cut, grouped and weighted, by the command line's
            flags. A composition's reference is treated alike.
        templates_: What `moe train` adds to a classifier for a composition fit, or None.
        gate_history_: How the gate formed, where `logdir` is an `OpenRun`.
    """

    hidden: Widths
    backbone: Widths
    recipe: str
    effort: float
    derive: Mapping[str, str] | None
    log_target: bool | None
    class_weight: ClassWeight
    keep_outliers: bool
    n_jobs: int | None
    random_state: RandomState
    logdir: PathLike | None
    checkpoint_dir: PathLike | None
    verbose: int

    predictor_: Predictor
    findings_: dict[str, Any]
    row_flags_: dict[str, Any]
    templates_: Templates | None
    gate_history_: "GateHistory"

    def predict_gate(self, X: TableLike) -> NDArray:
        """Compute the gate, which is the weight of each expert on each row.

        Args:
            {X.predict}

        Returns:
            An array of shape (rows, experts), whose rows sum to 1.
        """
        return np.concatenate(self._map_rows(lambda x: self.predictor_.pool_rows(x).gate, X))

    def predict_experts(self, X: TableLike) -> NDArray:
        """Compute each expert's own prediction, before the gate combines them.

        Args:
            {X.predict}

        Returns:
            An array of shape (rows, experts) for one target, (rows, experts, targets) for several,
            or (rows, experts, classes) of class probabilities.
        """
        blocks = self._map_rows(lambda x: self.predictor_.pool_rows(x, True).experts, X)
        return self._decode(np.concatenate(blocks))

    def in_range(self, X: TableLike) -> NDArray:
        """Tell which rows resemble the training rows. On the others the model extrapolates.

        Args:
            {X.predict}

        Returns:
            A boolean array of shape (rows,).
        """
        return np.concatenate(self._map_rows(lambda x: self.predictor_.covers(x), X))

    def predict_frame(self, X: TableLike) -> pd.DataFrame:
        """Compute the columns that `moe predict` adds to a table.

        Args:
            {X.predict}

        Returns:
            A data frame with a row for each row of X. For a target named y it has `y_pred`, and
            then the error bar `y_std`, or the 68% interval `y_low` and `y_high` with `log_target`,
            or a probability `p_CLASS` for each class. `gate_0`, `gate_1` and so on hold the gate,
            `expert` is the leading expert or −1 if none leads, and `in_range` is as that method
            gives it. With several sources, `y_spread` is the standard deviation of their experts'
            predictions. A row is left empty if it lacks a number that every training row had.
        """
        table = self._match(X)
        with using_jobs(self.n_jobs):
            frame = pd.concat(self.predictor_.map_blocks(self.predictor_.answer_frame, table))
        return frame.set_axis(getattr(table, "index", range(len(table))))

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
            The view that every function of `moe.inspection` takes.
        """
        return self._view_table(self._match(X), y, sample_weight, sources)

    def save(self, path: PathLike) -> None:
        """Write the model and its preprocessing to one file, which `moe.load` reads.

        Args:
            path: The file's name, which ends in `.keras`.
        """
        check_is_fitted(self)
        params = self._list_params()
        if not isinstance(self.random_state, int | np.integer):
            params["random_state"] = None
        saved = saving.SavedModel(
            type(self).__name__,
            params,
            self.predictor_.schema,
            self._fitted,
            self.seed_,
            self.row_flags_,
            self.templates_,
        )
        saving.save_model(saved, Path(path))

    def export(self, path: PathLike) -> None:
        """Write the model and its preprocessing as an ONNX graph, which runs without TensorFlow.

        Exporting needs the `onnx` extra and Keras's TensorFlow backend.

        Args:
            path: The name of the ONNX file.
        """
        check_is_fitted(self)
        if keras.backend.backend() != "tensorflow":
            raise InputError(
                "Exporting needs Keras's TensorFlow backend. Save the model, and run moe export."
            )
        try:
            from moe.io.onnx import export_onnx
        except ImportError:
            raise InputError("Exporting needs the onnx extra: pip install onnx tf2onnx") from None
        export_onnx(self.predictor_.schema, self._fitted, Path(path))

    @property
    def model_(self) -> Ensemble:
        """The Keras model, which reads encoded features. Its weights must not be changed."""
        return self.predictor_.ensemble

    @property
    def features_(self) -> Features:
        """The fitted preprocessing of the features."""
        return self.predictor_.schema.features

    @property
    def target_(self) -> Quantities | Classes:
        """The fitted scaling of the targets, or the numbering of the classes."""
        return self.predictor_.schema.target

    @property
    def sources_(self) -> list[str]:
        """Each expert's source, in the order of the gate's columns. It is empty without sources."""
        return self.predictor_.schema.sources

    @property
    def n_experts_(self) -> int:
        """The number of experts, which is the number of the gate's columns."""
        return self.predictor_.pooling.n_experts

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model takes."""
        return len(self._input_names)

    @property
    def feature_names_in_(self) -> NDArray:
        """The names of the columns that the model takes, if it was fitted on named columns."""
        if not self.predictor_.schema.named:
            raise AttributeError("The model was fitted on an array, whose columns have no names.")
        return np.array(self._input_names, object)

    @property
    def nature_(self) -> pd.DataFrame:
        """The target's distribution in the training rows, and as fitted to the `measured` rows.

        It has a row for each class or bin of the target, and the shares in the columns `simulated`
        and `fitted`. Only a model fitted with `measured` has it.
        """
        return pd.DataFrame(self._get_finding("nature", "measured"))

    @property
    def agreement_(self) -> float:
        """The p-value of the test that training and `measured` rows agree at a given target.

        A small value means that no reweighting of the target makes the training rows look like the
        measured ones. Only a model fitted with `measured` has it.
        """
        return self._get_finding("agreement", "measured")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def _begin_fit(self, like: "Estimator | None" = None) -> Schema | None:
        """Forget any earlier fit, check the shared arguments, and settle the seed.

        Returns:
            The schema of `like`, a fitted model whose networks this fit takes over.
        """
        schema = like.predictor_.schema if like else None
        for name in ("predictor_", "gate_history_"):
            self.__dict__.pop(name, None)
        self.was_loaded_ = False
        check_not_forked()
        checks.one_of("recipe", self.recipe, ("auto", *recipes.RECIPES))
        checks.positive("effort", self.effort)
        checks.one_of("log_target", self.log_target, (None, False, True))
        if self.log_target if is_classifier(self) else self.class_weight is not None:
            unfit = "log_target" if is_classifier(self) else "class_weight"
            raise InputError(f"{type(self).__name__} takes no {unfit}. Drop it.")
        if like and (like.derive, bool(like.log_target)) != (self.derive, bool(self.log_target)):
            raise InputError("derive and log_target must be those of the fitted networks.")
        if self.logdir is not None:
            writable_folder(self.logdir)
        # Under the seed of `like` the rows split as they did there, so a manager gets unseen ones.
        drawn = int(check_random_state(self.random_state).randint(2**31 - 1))
        self.seed_: int = getattr(like, "seed_", drawn)
        self.row_flags_, self.templates_ = {}, None
        return schema

    def _prepare(
        self,
        X: TableLike | Stream,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        sources: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        schema: Schema | None = None,
        adaptation: Adaptation | None = None,
    ) -> tuple[Schema, Dataset]:
        """Encode the rows by this schema, or by one that is fitted on them."""
        named = is_named(X)
        if schema and not isinstance(X, Stream):
            X = schema.match(X, type(self).__name__)
        rows = self._gather(X, y, sample_weight, sources, groups, schema)
        rows = adaptation.reweight(rows) if adaptation else rows
        linear = not any(self._choose_widths(1))
        # One straight line cannot fit every region, so there the weights say which to fit.
        one_line = linear and getattr(self, "n_experts", 1) == 1
        how = Preparation(is_classifier(self), self.keep_outliers, not linear, not one_line, named)
        return self._encode(rows, replace(how, formulas=Formulas(self.derive)), schema)

    def _encode(
        self, rows: Sample | Stream, how: Preparation, schema: Schema | None = None
    ) -> tuple[Schema, Dataset]:
        is_undecided = self.log_target is None and not (how.classify or schema)
        if is_undecided and (advice := recommend_logarithm(rows.preview.y, "regression")):
            warnings.warn(f"{advice} log_target=False keeps it as it is.", stacklevel=4)
        with using_jobs(self.n_jobs):
            return prepare(rows, replace(how, log_target=bool(self.log_target)), self.seed_, schema)

    def _adapt(self, rows: Sample, measured: TableLike | Adaptation, named: bool) -> Adaptation:
        """Fit the target's distribution to the unlabelled rows, unless that has been done."""
        if isinstance(measured, Adaptation):
            return measured
        if self.class_weight is not None:
            raise InputError("class_weight and measured both set the classes' shares. Give one.")
        classify, names = is_classifier(self), list(rows.x)
        reader = f"{type(self).__name__}, for measured,"
        table = match_features(measured, names, Formulas(self.derive), named, reader)
        table = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, columns=names)
        rows = rows[rows.weights > 0]
        rows = rows if classify or self.keep_outliers else split_outliers(rows).rows
        with using_jobs(self.n_jobs):
            adaptation = Adaptation.fit(
                rows, table, classify, self.effort, self.seed_, bool(self.log_target)
            )
        if adaptation.is_doubtful:
            warnings.warn(" ".join(adaptation.describe()), stacklevel=3)
        return adaptation

    def _gather(
        self,
        X: TableLike | Stream,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        sources: ArrayLike | None,
        groups: ArrayLike | None,
        schema: Schema | None = None,
    ) -> Sample | Stream:
        """The rows with their derived features, and with the weights that they train under."""
        names = schema.features.names if schema else None
        rows = gather_rows(X, y, sample_weight, sources, groups, is_classifier(self), names)
        if formulas := schema.formulas if schema else Formulas(self.derive):
            check_new_names(formulas, () if schema else rows.preview.x, "X")
            derived = names or list(formulas.texts)
            rows = rows.mapped(lambda some: replace(some, x=add_derived(some.x, formulas, derived)))
        with using_jobs(self.n_jobs):
            rows = cancel_negative_weights(rows, is_classifier(self))
        if self.class_weight is not None:
            rows = weigh_classes(rows, find_class_factors(rows, self.class_weight))
        if np.ptp(rows.preview.weights) > 0:
            self.row_flags_ = {"unknown_weights": True}
        if units := read_units(X):
            self.row_flags_ = self.row_flags_ | {"column_units": units}
        return rows

    def _choose_widths(self, n_sharing: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The widths of the backbone and of each expert.

        By default, networks that share the work also share the size of one default network.
        """
        hidden = () if _is_auto(self.hidden) else checks.widths("hidden", self.hidden)
        if not _is_auto(self.backbone):
            return checks.widths("backbone", self.backbone), hidden
        if not _is_auto(self.hidden):
            return (), hidden
        return tuple(max(16, round(w / n_sharing**0.5)) for w in recipes.BACKBONE), hidden

    def _make_design(self, schema: Schema, n_experts: int, n_sharing: int = 1) -> Design:
        limits.check("Experts", n_experts, limits.EXPERTS, "Use fewer.")
        return Design.of(schema, n_experts, *self._choose_widths(n_sharing))

    def _run(
        self,
        procedure: Procedure,
        schema: Schema,
        rows: Dataset,
        design: Design,
        loss: str,
        adaptation: Adaptation | None = None,
    ) -> Self:
        """Run the procedure, with its progress shown and logged, and adopt what it gives."""
        folder = writable_folder(self.checkpoint_dir).resolve() if self.checkpoint_dir else None
        watch = None
        if self.logdir is not None:
            # This loads TensorBoard.
            from moe.fitting.watching import Watch

            watch = Watch(self.logdir, schema)
        bar = tqdm(desc="training", unit=" networks", disable=not self.verbose, leave=False)
        settings = Settings(
            design, loss, self.recipe, self.effort, self.seed_, watch, bar.update, folder
        )
        with bar, serial_algebra, using_jobs(self.n_jobs):
            fitted = procedure(settings, rows)
            # Networks that are taken over keep the substitutes that were chosen for them.
            substitutes = schema.substitutes or choose_substitutes(schema.features, fitted, rows)
            self._adopt(replace(schema, substitutes=substitutes), fitted)
            findings = self.findings_ | (adaptation.findings if adaptation else {})
            # Regions that were searched for are never flat.
            if self.n_experts_ > 1 and "reproducibility" not in findings:
                sample = rows.sample(_JUDGED_ROWS)
                shares = sample.weight / sample.weight.sum(dtype=float)
                findings["flat"] = is_flat(self.predictor_.pool(sample.x).gate, shares)
                self.predictor_ = replace(self.predictor_, is_flat=findings["flat"])
            self.findings_ = findings
            if watch:
                self._finish_watching(watch, rows)
        return self

    def _finish_watching(self, watch: "Watch", rows: Dataset) -> None:
        """Log the account of the gate on training rows, or leave that to the run's owner."""
        from moe.fitting.watching import OpenRun, log_gate

        if isinstance(self.logdir, OpenRun):
            self.gate_history_ = watch.history
            return
        rows = rows.sample(_JUDGED_ROWS)
        # Rows meant for the manager alone have no sources.
        sources = np.array(self.sources_)[rows.source] if rows.source.any() else None
        view = self._make_view(rows.features, rows.y, rows.weight, sources)
        view_name, rows_name = type(self).__name__, f"{len(rows):,} training rows"
        view = replace(view, were_trained_on=True, model_name=view_name, rows_name=rows_name)
        account = Account(view)
        log_gate(watch.log.run, account, self.predictor_.schema, watch.history)
        watch.log.run.trial(list_settings(self, view_name), *account.score)

    def _adopt(self, schema: Schema, fitted: Fitted) -> None:
        self.recipe_, self.findings_ = fitted.recipe, fitted.findings
        flat = fitted.findings.get("flat", False)
        self.predictor_ = Predictor(schema, fitted.ensemble, fitted.pooling, flat)

    @property
    def _fitted(self) -> Fitted:
        return Fitted(self.model_, self.predictor_.pooling, self.recipe_, self.findings_)

    @property
    def _input_names(self) -> list[str]:
        return self.predictor_.schema.inputs

    def _get_finding(self, name: str, setting: str) -> Any:
        if name not in getattr(self, "findings_", ()):
            raise AttributeError(f"Only a model fitted with {setting} has {name}_.")
        return self.findings_[name]

    def _list_params(self) -> dict[str, Any]:
        """The arguments that decide the result, for a model file and for the logs."""
        return {
            name: {str(key): one for key, one in value.items()}
            if isinstance(value, Mapping)
            else value
            for name, value in self.get_params(deep=False).items()
            if name not in _RUN_PARAMS
        }

    def _view_table(
        self,
        table: Table,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        sources: ArrayLike | None = None,
    ) -> GateView:
        target = None if y is None else self.target_.encode(y)
        weights, sources = (None if a is None else np.asarray(a) for a in (sample_weight, sources))
        with using_jobs(self.n_jobs):
            return self._make_view(table, target, weights, sources)

    def _make_view(
        self, table: Table, target: NDArray | None, weights: NDArray | None, sources: NDArray | None
    ) -> GateView:
        """The view of these rows, whose target is encoded."""
        gate, experts = self.predictor_.ask_experts(table)
        view = make_view(self.predictor_.schema, table, gate, experts, target, weights, sources)
        has_members = self.n_experts_ > 1 and isinstance(self.model_.network.experts, list)
        members = [f"network:{k + 1}" for k in range(self.n_experts_)] if has_members else None
        return replace(
            view,
            expert_names=view.expert_names or members,
            trained_apart=has_members or bool(self.features_.experts),
            is_median=self.n_experts_ > 1 and self.predictor_.pooling.median,
            reproducibility=self.findings_.get("reproducibility"),
            ask=self.predictor_.ask_experts,
        )

    def _match(self, X: TableLike) -> Table:
        self._check_input(X)
        return self.predictor_.schema.match(X, type(self).__name__)

    def _check_input(self, X: TableLike) -> None:
        """Refuse other units than in training, and warn where columns are matched by position."""
        check_is_fitted(self)
        self._check_units(X)
        names = self._input_names
        if has_names(X):
            is_positional = not self.predictor_.schema.named and _has_other_names(X, names)
            problem = "has feature names, but {} was fitted without feature names"
        else:
            is_positional = self.predictor_.schema.named and not _are_default_names(names)
            problem = "does not have valid feature names, but {} was fitted with feature names"
        if is_positional:
            message = (
                f"X {problem.format(type(self).__name__)}. Its columns are taken in the order "
            )
            warnings.warn(f"{message}of training: {checks.listing(names)}.", stacklevel=4)

    def _check_units(self, X: TableLike) -> None:
        units = self.row_flags_.get("column_units", {})
        check_table_units(X, {name: units[name] for name in units.keys() & {*self._input_names}})

    def _map_rows(self, function: Callable[[Table], Result], X: TableLike) -> list[Result]:
        table = self._match(X)
        with using_jobs(self.n_jobs):
            return self.predictor_.map_blocks(function, table)

    def _decode(self, values: NDArray) -> NDArray:
        target = self.target_
        if isinstance(target, Classes):
            return values
        values = target.to_user_units(target.decode(values))
        return values[..., 0] if target.flat else values


def restore_estimator(kind: type[Estimator], saved: saving.SavedModel) -> Estimator:
    estimator = kind(**saved.params)
    estimator.seed_, estimator.row_flags_ = saved.seed, saved.row_flags
    estimator.templates_, estimator.was_loaded_ = saved.templates, True
    estimator._adopt(saved.schema, saved.fitted)
    return estimator


def list_settings(model: Estimator, name: str) -> dict[str, Any]:
    """For HParams: the arguments that differ from their defaults, and what the fit chose."""
    usual = {key: one.default for key, one in signature(type(model)).parameters.items()}
    usual |= {"log_target": model.log_target and None, "loss": None, "rule": None}
    unlogged, own = ("verbose", "keep_outliers", "n_experts"), model._list_params().items()
    params = {k: v for k, v in own if k not in unlogged and repr(v) != repr(usual[k])}
    return params | {"method": name, "experts": model.n_experts_, "recipe": model.recipe_ or "none"}


def remember_reading(model: Estimator, row_flags: dict[str, Any], options: ReadOptions) -> None:
    """Tell a model how the command read its rows, whose derived columns it took as given."""
    schema = model.predictor_.schema
    formulas = Formulas(options.derive | schema.formulas.texts)
    schema = replace(schema, formulas=formulas, missing=options.missing)
    model.predictor_ = replace(model.predictor_, schema=schema)
    model.row_flags_ = row_flags


def fit_model_templates(model: Estimator, rows: Sample | Stream) -> Templates:
    """`fit_templates` with a fitted classifier's schema and settings."""
    return fit_templates(model.predictor_.schema, rows, model.recipe_, model.effort, model.seed_)


def is_named(X: TableLike | Stream) -> bool:
    """Whether the rows bring names for their columns."""
    return isinstance(X, Stream) or has_names(X)


def _are_default_names(names: list[str]) -> bool:
    """Whether the names only number the columns, as those of a frame or stream of arrays do."""
    return [name.removeprefix("x") for name in names] == list(map(str, range(len(names))))


def _has_other_names(X: TableLike, names: list[str]) -> bool:
    """Whether the columns of X have text for names, and lack some of `names`."""
    columns = list(getattr(X, "columns", ()))
    return any(isinstance(name, str) for name in columns) and not set(names) <= set(columns)


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"
