"""Gated experts as scikit-learn estimators."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from moe import checks, limits
from moe.data.columns import TableLike, check_table_units, read_units
from moe.data.encoded import Dataset
from moe.data.schema import Schema
from moe.data.stream import Stream
from moe.data.targets import Quantities
from moe.data.weights import ClassWeight
from moe.docstrings import with_shared_text
from moe.errors import InputError
from moe.estimators.base import Estimator, RandomState, Widths, is_named
from moe.estimators.coefficients import tabulate_coefficients
from moe.estimators.committees import Committee
from moe.estimators.tasks import Classifier, Regressor
from moe.files import PathLike
from moe.fitting import recipes
from moe.fitting.adaptation import Adaptation
from moe.fitting.convergence import Convergence
from moe.fitting.design import Design
from moe.fitting.frozen import Members, fit_constant_weights, fit_manager, fit_members
from moe.fitting.mixture import fit_mixture
from moe.fitting.posteriors import Sampling
from moe.fitting.regional import fit_regions_first
from moe.fitting.settings import Fitted, Settings
from moe.fitting.stages import fine_tune
from moe.layers import RegionalNetwork
from moe.regions.choosing import MOST_REGIONS
from moe.training.langevin import STEP_SIZE


@with_shared_text
class GatedExperts(Estimator):
    """What `MoERegressor` and `MoEClassifier` share. Their docstrings explain the arguments."""

    def __init__(
        self,
        n_experts: int | Literal["auto"] | None = None,
        *,
        loss: str = "auto",
        gate: str = "softmax",
        hidden: Widths = "auto",
        backbone: Widths = "auto",
        n_networks: int | Literal["auto"] = "auto",
        top_k: int | None = None,
        branches: int = 1,
        manager_features: Iterable[str | int] | None = None,
        expert_features: Iterable[str | int] | None = None,
        posterior: str | None = None,
        n_samples: int | Literal["auto"] = "auto",
        step_size: float = STEP_SIZE,
        prior_scale: float = 1.0,
        dropout: float | None = None,
        recipe: str = "auto",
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
        self.n_experts = n_experts
        self.loss = loss
        self.gate = gate
        self.hidden = hidden
        self.backbone = backbone
        self.n_networks = n_networks
        self.top_k = top_k
        self.branches = branches
        self.manager_features = manager_features
        self.expert_features = expert_features
        self.posterior = posterior
        self.n_samples = n_samples
        self.step_size = step_size
        self.prior_scale = prior_scale
        self.dropout = dropout
        self.recipe = recipe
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
        sources: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        gate_data: tuple[TableLike, ...] | None = None,
        experts: Committee | None = None,
        measured: TableLike | Adaptation | None = None,
    ) -> Self:
        """Train the experts and the manager.

        Args:
            {X.fit, y, sample_weight}
            sources: The source of each row, such as the simulation that made it, of shape (rows,).
                One expert is then trained on each source, in sorted order, and frozen. The manager
                is trained afterwards, on rows that the experts did not train on.
            {groups}
            gate_data: Labelled rows that train the manager alone, as (X, y) or (X, y,
                sample_weight, groups).
            experts: A committee that was fitted on the same rows. Its members become the experts,
                and are not trained further.
            measured: Unlabelled rows like X, from the population that the model will be applied to.
                The fit estimates their distribution of the target, and reweights the training rows
                to it. With `sources` or `experts`, only the manager's rows are reweighted.

        Returns:
            The estimator itself.
        """
        loss = checks.loss_name(self.loss)
        checks.one_of("gate", self.gate, ("softmax", "uniform", "constant"))
        asked = "auto" if self.n_experts is None else self.n_experts
        n_experts = checks.count_or_auto("n_experts", asked)
        n_networks = checks.count_or_auto("n_networks", self.n_networks)
        own_sources = X.preview.sources if isinstance(X, Stream) else sources
        staged = any(given is not None for given in (own_sources, gate_data, experts))
        sampling = self._check_sampling(loss, staged)
        if self.gate == "uniform" and (staged or self.top_k or self.branches != 1):
            raise InputError(
                'gate="uniform" has no manager, so it takes no top_k, branches or gate_data. Use '
                "a committee for sources."
            )
        if experts is not None and not isinstance(experts, Committee):
            raise InputError(
                "experts= takes a fitted committee. For a manager over models of your own, use "
                'moe.GatedRegressor or moe.GatedClassifier([("name", model), ...]).'
            )
        has_members = experts or own_sources is not None
        if self.gate == "constant" and (not has_members or self.top_k or self.branches != 1):
            raise InputError('gate="constant" needs sources or experts, and no top_k or branches.')
        if experts and self.expert_features is not None:
            raise InputError("The committee's members are trained. Drop expert_features.")
        if measured is not None and gate_data is not None:
            raise InputError("gate_data and measured both say what the manager is for. Give one.")
        members = Members.of(experts._fitted) if experts else None
        known = self._begin_fit(experts)
        for other in (measured, gate_data and gate_data[0]):
            check_table_units(other, read_units(X))
        given, adaptation = (X, y, sample_weight, sources, groups), None
        if measured is not None:
            adaptation = self._adapt(self._gather(*given).preview, measured, is_named(X))
        schema, rows = self._prepare(*given, known, None if has_members else adaptation)
        gate_rows = None if gate_data is None else self._prepare_gate_data(schema, *gate_data)
        if members and gate_rows is None:
            members.check_same_rows(rows)

        if members or schema.sources:
            n_members = len(members.networks if members else schema.sources)
            design = self._make_design(schema, 1, max(1, len(schema.sources)))

            reweighted = adaptation is not None and adaptation.shift.is_found
            adapted = self._prepare(*given, schema, adaptation)[1] if reweighted else rows

            def procedure(settings: Settings, rows: Dataset) -> Fitted:
                trained = members or fit_members(settings, rows, n_members, by_source=True)
                if self.gate == "constant":
                    return fit_constant_weights(settings, adapted, trained, gate_rows)
                return fit_manager(settings, adapted, trained, gate_rows, reweighted)

            return self._run(
                procedure, schema, rows, self._add_gate(design, schema, n_members), loss, adaptation
            )

        design = self._add_gate(self._make_design(schema, n_experts or 1), schema, n_experts)
        if self._finds_regions(loss, design) and gate_rows is None:
            fit_regional = partial(
                fit_regions_first, features=schema.features, count=n_experts, n_networks=n_networks
            )
            return self._run(fit_regional, schema, rows, design, loss, adaptation)

        if self.n_experts is None:
            n_experts = recipes.N_EXPERTS
        if gate_rows is not None or (n_networks is None and (self.top_k or self.branches != 1)):
            n_networks = 1
        design = self._add_gate(self._make_design(schema, n_experts or 1), schema, n_experts)
        fit_joint = partial(
            fit_mixture,
            choose_experts=n_experts is None,
            n_networks=n_networks,
            sampling=sampling,
            gate_rows=gate_rows,
        )
        return self._run(fit_joint, schema, rows, design, loss, adaptation)

    @property
    def evidence_(self) -> pd.DataFrame:
        """A table of how each number of experts did, if the fit chose that number."""
        table = pd.DataFrame(self._get_finding("evidence", 'n_experts="auto"'))
        if isinstance(self.target_, Quantities) and "log_loss" in table:
            table["log_loss"] += np.log(self.target_.scale).sum()
        return table

    @property
    def convergence_(self) -> Convergence:
        """Whether the chains of `posterior="langevin"` converged, as a dict.

        `agree` is the verdict, or None if there are too few samples to tell. `r_hat` and
        `worst_r_hat` are the median and the largest split R̂ over the rows that were checked.
        """
        return self._get_finding("convergence", 'posterior="langevin"')

    def tuned(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fine-tune a copy of the model on further rows. The model needs `n_networks=1`.

        Args:
            {X.predict, y, sample_weight, groups}
            **params: Arguments of the estimator to change in the copy, such as `effort`.

        Returns:
            The copy, with all its weights trained further. This model stays as it is.
        """
        check_is_fitted(self)
        if self.model_.size > 1:
            raise InputError("Only a model with n_networks=1 and no posterior can be tuned.")
        self._check_units(X)
        twin = copy.copy(self).set_params(**params)
        if isinstance(self.model_.network, RegionalNetwork) and twin.loss != "auto":
            raise InputError(f'To tune with loss="{twin.loss}", fit with that loss too.')
        schema, rows = twin._prepare(X, y, sample_weight, None, groups, twin._begin_fit(self))

        def procedure(settings: Settings, rows: Dataset) -> Fitted:
            fitted = fine_tune(settings, rows, copy.copy(self.model_.network), recipes.FINE_TUNING)
            return fitted.inherit_from(self._fitted)

        design = twin._make_design(schema, self.n_experts_)
        return twin._run(procedure, schema, rows, design, checks.loss_name(twin.loss))

    def coefficients(self) -> pd.DataFrame:
        """Tabulate the linear experts of `hidden=()`, in the data's own units.

        Returns:
            A data frame with a row for each expert, or for each expert and target or class. Its
            columns are the intercept and the slope of each feature. For classes these give the
            logits, and with a posterior they are its mean.
        """
        check_is_fitted(self)
        if self.features_.compress:
            raise InputError("Only linear experts have coefficients. Fit with hidden=().")
        return tabulate_coefficients(self.predictor_)

    @property
    def coef_(self) -> NDArray:
        """The slopes of linear experts, of shape (experts, features).

        With several targets or classes the shape is (experts, outputs, features).
        """
        return self._select_coefficients(slice(1, None))

    @property
    def intercept_(self) -> NDArray:
        """The intercepts of linear experts, of shape (experts,) or (experts, outputs)."""
        return self._select_coefficients(0)

    def _finds_regions(self, loss: str, design: Design) -> bool:
        """Whether the regions come first. Each of these settings needs a manager that trains."""
        plain_gate = design.gate == "softmax" and not design.top_k and design.branches == 1
        usual = loss == "auto" and self.posterior is None and not design.linear
        return plain_gate and usual and design.n_experts <= MOST_REGIONS

    def _select_coefficients(self, columns: int | slice) -> NDArray:
        if not hasattr(self, "model_") or self.features_.compress:
            raise AttributeError("Only a model fitted with hidden=() has coefficients.")
        table = self.coefficients().to_numpy()
        if len(table) > self.n_experts_:
            table = table.reshape(self.n_experts_, -1, table.shape[-1])
        return table[..., columns]

    def _prepare_gate_data(
        self,
        schema: Schema,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Dataset:
        # A copy prepares them, since `row_flags_` describes the training rows alone.
        return copy.copy(self)._prepare(X, y, sample_weight, None, groups, schema)[1]

    def _check_sampling(self, loss: str, staged: bool) -> Sampling | None:
        if self.posterior is None:
            return None
        n_samples = checks.count_or_auto("n_samples", self.n_samples)
        sampling = Sampling(self.posterior, n_samples, self.step_size, self.prior_scale)
        if loss not in ("auto", "likelihood"):
            raise InputError(f'A posterior needs a likelihood, which loss="{loss}" is not.')
        if staged:
            raise InputError(
                "A posterior samples experts and manager together. Drop posterior, or else "
                "sources and gate_data."
            )
        if self.posterior == "langevin" and (self.dropout or self.top_k):
            raise InputError(
                'posterior="langevin" takes no dropout or top_k, which add noise of their own.'
            )
        return sampling

    def _add_gate(self, design: Design, schema: Schema, n_experts: int | None) -> Design:
        """The design with this estimator's gate and dropout."""
        sampled = self.posterior == "dropout"
        dropout = (
            0.1 * sampled if self.dropout is None else checks.fraction("dropout", self.dropout)
        )
        if sampled and not dropout:
            raise InputError('posterior="dropout" needs dropout above 0, such as dropout=0.1.')
        if dropout and len(design.backbone) < 2 and not design.hidden:
            raise InputError(
                "dropout acts on hidden layers: it needs some in hidden, or two in backbone."
            )
        top_k = (
            None if self.top_k is None else checks.top_k(self.top_k, n_experts or limits.EXPERTS)
        )
        return replace(
            design,
            gate=self.gate,
            top_k=top_k,
            branches=checks.branches(self.branches, n_experts or 0),
            dropout=dropout,
            expert_columns=schema.features.find_columns("expert_features", self.expert_features),
            manager_columns=schema.features.find_columns("manager_features", self.manager_features),
        )


@with_shared_text
class MoERegressor(GatedExperts, Regressor):
    """A mixture of experts for regression, with an error bar for each prediction.

    Each expert is a model for one region of the feature space. A small network, the manager, gives
    each expert a weight on each row. These weights are the gate, and the prediction is the weighted
    sum of the experts' predictions. It follows scikit-learn's conventions, and the defaults need no
    tuning or scaling of the features.

    Args:
        {n_experts, loss, gate, hidden, backbone, n_networks, top_k, branches, manager_features}
        {expert_features, posterior, n_samples, step_size, prior_scale, dropout, recipe, effort}
        {derive, log_target, class_weight, keep_outliers, n_jobs, random_state, logdir}
        {checkpoint_dir, verbose}

    Attributes:
        {recipe_, seed_, was_loaded_}

    Examples:
        >>> import moe
        >>> rows = moe.datasets.toy(100)
        >>> X, y = rows[["x1", "x2"]], rows["M"]
        >>> model = moe.MoERegressor(n_experts=2, random_state=0).fit(X, y)
        >>> model.predict(X).shape, model.predict_gate(X).shape
        ((100,), (100, 2))
        >>> error_bars = model.predict_distribution(X).std()
        >>> account = moe.inspection.describe_regions(model.view(X, y))
        >>> model.save("model.keras")  # moe.load reads it
    """


@with_shared_text
class MoEClassifier(GatedExperts, Classifier):
    """A mixture of experts for classification, with calibrated probabilities.

    Each expert is a classifier for one region of the feature space. A small network, the manager,
    gives each expert a weight on each row. These weights are the gate, and the prediction is the
    weighted sum of the experts' class probabilities. It follows scikit-learn's conventions, and the
    defaults need no tuning or scaling of the features.

    Args:
        {n_experts, loss, gate, hidden, backbone, n_networks, top_k, branches, manager_features}
        {expert_features, posterior, n_samples, step_size, prior_scale, dropout, recipe, effort}
        {derive, log_target, class_weight, keep_outliers, n_jobs, random_state, logdir}
        {checkpoint_dir, verbose}

    Attributes:
        {recipe_, seed_, was_loaded_}

    Examples:
        >>> import moe
        >>> showers = moe.datasets.eas(100, composition={"p": 1, "Fe": 1})
        >>> X, y = showers[["lgNe", "lgNmu"]], showers["primary"]
        >>> model = moe.MoEClassifier(random_state=0).fit(X, y)
        >>> model.classes_.tolist(), model.predict_proba(X).shape
        (['Fe', 'p'], (100, 2))
    """
