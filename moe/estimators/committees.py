"""Committees of networks with a fixed rule: the baselines."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from numpy.typing import ArrayLike

from moe import checks, limits
from moe.data.columns import TableLike
from moe.data.encoded import Dataset
from moe.data.stream import Stream
from moe.data.weights import ClassWeight
from moe.docstrings import with_shared_text
from moe.estimators.base import Estimator, RandomState, Widths
from moe.estimators.tasks import Classifier, Regressor
from moe.files import PathLike
from moe.fitting.frozen import Members, fit_committee, fit_members
from moe.fitting.pooling import Pooling
from moe.fitting.settings import Fitted, Settings
from moe.layers import Ensemble


@with_shared_text
class Committee(Estimator):
    """What the two committees share. Their docstrings explain the arguments."""

    def __init__(
        self,
        n_members: int = 5,
        *,
        rule: str = "mean",
        hidden: Widths = "auto",
        backbone: Widths = "auto",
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
        self.n_members = n_members
        self.rule = rule
        self.hidden = hidden
        self.backbone = backbone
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
        experts: "Committee | None" = None,
    ) -> Self:
        """Train the members, each on its own.

        Args:
            {X.fit, y, sample_weight}
            sources: The source of each row, such as the simulation that made it, of shape (rows,).
                One member is then trained on each source, in sorted order.
            {groups}
            experts: A committee that was fitted on the same rows. Its members are reused without
                training, for instance to try another rule.

        Returns:
            The estimator itself.
        """
        checks.one_of("rule", self.rule, ("mean", "median"))
        limits.check(
            "n_members", checks.count("n_members", self.n_members), limits.EXPERTS, "Use fewer."
        )
        members = Members.of(experts._fitted) if experts else None
        known = self._begin_fit(experts)
        schema, rows = self._prepare(X, y, sample_weight, sources, groups, known)
        if members:
            members.check_same_rows(rows)
        n_members = len(schema.sources) or self.n_members

        def procedure(settings: Settings, rows: Dataset) -> Fitted:
            trained = members or fit_members(settings, rows, n_members, bool(schema.sources))
            return fit_committee(settings, rows, trained, self.rule)

        return self._run(procedure, schema, rows, self._make_design(schema, 1, n_members), "auto")

    def member(self, k: int) -> Self:
        """Take one member out of the committee.

        Args:
            k: The member's number, counted from 0.

        Returns:
            A fitted committee that has only this member.
        """
        member = copy.copy(self).set_params(n_members=1)
        schema = replace(self.predictor_.schema, sources=self.sources_[k : k + 1])
        ensemble = Ensemble.of(Members.of(self._fitted).networks[k])
        member._adopt(schema, Fitted(ensemble, Pooling.of([1.0], 1), self.recipe_))
        return member


@with_shared_text
class CommitteeRegressor(Committee, Regressor):
    """A committee for regression: the mean or the median of separately trained networks.

    It has no manager, so it is the baseline that a mixture of experts has to beat.

    Args:
        {n_members, rule, hidden, backbone, recipe, effort, derive, log_target, class_weight}
        {keep_outliers, n_jobs, random_state, logdir, checkpoint_dir, verbose}

    Attributes:
        {recipe_, seed_, was_loaded_}

    Examples:
        >>> import moe
        >>> rows = moe.datasets.toy(100)
        >>> X, y = rows[["x1", "x2"]], rows["M"]
        >>> committee = moe.CommitteeRegressor(n_members=2, random_state=0).fit(X, y)
        >>> committee.predict(X).shape, committee.predict_experts(X).shape
        ((100,), (100, 2))
    """


@with_shared_text
class CommitteeClassifier(Committee, Classifier):
    """A committee for classification: the mean or the median of separately trained networks.

    It has no manager, so it is the baseline that a mixture of experts has to beat.

    Args:
        {n_members, rule, hidden, backbone, recipe, effort, derive, log_target, class_weight}
        {keep_outliers, n_jobs, random_state, logdir, checkpoint_dir, verbose}

    Attributes:
        {recipe_, seed_, was_loaded_}
    """
