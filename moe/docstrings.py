"""Text that several docstrings share, so that each argument is explained in one place.

In a docstring, a line such as `{effort, n_jobs}` stands for those entries of `SHARED`. Where one
name has several meanings, its keys end in a dot and a word, as `X.fit` and `X.predict` do.
"""

import re
import textwrap
from inspect import isfunction
from typing import Any, TypeVar

Documented = TypeVar("Documented")

_PLACEHOLDER = re.compile(r"^( *)\{([\w., ]+)\}$", re.MULTILINE)

SHARED = {
    "n_experts": """The number of experts. By default there is one for each region that the fit
        finds, or 4 where the manager trains together with the experts. "auto" chooses the number
        in both cases, and `evidence_` shows why. If `fit` is given sources, there is one expert
        for each source instead.""",
    "loss": """How the mixture is trained. "auto" first finds the regions, and then trains each
        expert in its own region by the likelihood, plus in regression the logarithm of the squared
        error. With linear experts, more than 16 experts, `top_k`, `branches`, `posterior` or
        `gate_data`, it trains experts and manager together by that same loss. "cooperative",
        "specialising" and "likelihood" train them together by the formulas of `moe.losses`.""",
    "gate": """How the experts are weighted. "softmax" lets the manager weight them row by row.
        "uniform" gives them equal weights, which shows what the manager is worth. "constant"
        gives them the best constant weights, and needs `sources` or `experts` in `fit`.""",
    "hidden": """The widths of each expert's own hidden layers, such as `(32, 32)`. By default an
        expert is one linear layer on top of the backbone. `()` gives experts that are linear in
        the features.""",
    "backbone": """The widths of the hidden layers that come before the experts and are shared by
        them. By default there are three layers of 96 units if `hidden` is "auto", and otherwise
        none. Networks that are trained separately, such as a committee's, get narrower layers, so
        that together they are about as large as one default network.""",
    "n_networks": """How many separately trained mixtures are averaged under the one gate. With a
        posterior, it is how many are sampled from. By default the fit chooses, and uses one with
        `top_k` or `branches`. With `gate_data` there is always one.""",
    "top_k": """If it is set, each row uses only this many experts, those with the largest gates,
        and the others are not computed.""",
    "branches": """Above 1, the gate has two levels. It first chooses among this many equal groups
        of consecutive experts, and then within each group.""",
    "manager_features": """The columns that the manager may read, by name or position. By default
        it reads all of them.""",
    "expert_features": """The columns that the experts may read, by name or position. By default
        they read all of them.""",
    "posterior": """If it is set, predictions are averaged over samples of the networks' weights.
        "langevin" draws them by Langevin dynamics, and "dropout" by Monte Carlo dropout.""",
    "n_samples": """How many samples the posterior has. By default it has 48, or 400 with linear
        experts.""",
    "step_size": """The step of the Langevin sampler. Lower it if a chain diverges.""",
    "prior_scale": """A factor on the standard deviation of the Gaussian prior that the Langevin
        sampler puts on the weights. A larger one constrains them less.""",
    "dropout": """The share of hidden units that are dropped at random in training. By default it
        is 0.1 with `posterior="dropout"`, and otherwise 0.""",
    "n_members": """The number of networks. If `fit` is given sources, there is one network for
        each source instead.""",
    "rule": """Whether to take the "mean" or the "median" of the members' predictions.""",
    "estimators": """The experts, as a list of (name, expert) pairs. An expert is a scikit-learn
        estimator or pipeline, a trained Keras model, a saved moe model or its path, a function of
        X, or the name of a column of X that holds predictions. An expert abstains from a row by
        predicting NaN.""",
    "cv": """The number of cross-validation folds, or a scikit-learn splitter. Estimators are cloned
        and trained for each fold, so that the manager learns from out-of-fold predictions, and are
        then trained on all rows. With "prefit" they are used as they are. All other kinds of
        expert are always used as they are, and must not have been trained on these rows.""",
    "loss.gated": """The loss that the manager minimises: "cooperative", "specialising" or
        "likelihood". In classification "auto" is the likelihood. In regression it is the
        cooperative loss, unless the likelihood predicts as well.""",
    "gate.gated": """With "softmax" the manager weights the experts row by row. With "constant" they
        keep the best constant weights.""",
    "manager_features.gated": """The columns that the manager reads beside the experts'
        predictions, by name or position. By default it reads all of them.""",
    "recipe": """The preset of learning rate, weight decay and initial weights: "smooth" for noisy
        tables, "selective" for many irrelevant features, "plain" for most tables, "exact" for
        little noise, "detailed" for fine structure, or "linear" for nearly linear tables, which
        only a mixture that finds regions has. "auto" compares them on held-out rows.""",
    "effort": """A factor on the number of training steps. Use less than 1 for a quick look.""",
    "derive": """Formulas for further features, such as `{"area": "length * width"}`. The model
        keeps them, so later rows need only the columns that X had.""",
    "derive.gated": """Formulas for further columns, such as `{"area": "length * width"}`. The
        manager reads them, and they may also be named as experts.""",
    "log_target": """For a regressor, whether to train on the logarithm of the target. Predictions
        are still in the target's own units. By default it does not, and a warning recommends it
        if the target is positive and spans several decades.""",
    "log_target.gated": """For a regressor, whether to combine the logarithms of the experts'
        predictions. An expert then abstains where its prediction is not positive.""",
    "class_weight": """For a classifier, weights for whole classes. "balanced" gives every class the
        same total weight, and a dict multiplies the weights of each class that it names.""",
    "keep_outliers": """For a regressor, whether to train on one or two targets that lie far
        beyond all others, such as a stray 9999. By default those rows are left out, with a warning.
        True also turns off the warning about repeated placeholders.""",
    "n_jobs": """How many networks are trained, or blocks of rows predicted, at once on the CPU. By
        default there is one for each core that the process may use, and -2 leaves one free.""",
    "n_jobs.gated": """How many managers are trained at once, by default one for each core. If it
        is set, an estimator's folds are trained in parallel threads too.""",
    "random_state": """The seed. The same seed and the same rows give the same model.""",
    "random_state.gated": """The seed of the folds, of the manager, and of any estimator that has
        no seed of its own.""",
    "logdir": """A folder for TensorBoard's logs. If it already holds logs, a new folder is made
        inside it.""",
    "checkpoint_dir": """A folder for checkpoints. An interrupted fit resumes from them when it is
        run again with the same rows, settings and `random_state`.""",
    "verbose": """1 shows a progress bar, and 0 shows none.""",
    "X.fit": """The features, of shape (rows, features), as an array or a data frame. They need no
        scaling, and may hold text and missing values. It may also be a `moe.tables.Stream`, which
        holds y and the other arrays too.""",
    "X.predict": """The features, of shape (rows, features), with the columns that `fit` was
        given.""",
    "y": """The target of each row. It has shape (rows,), or (rows, targets) in a regression with
        several targets. Class labels may be numbers or text.""",
    "sample_weight": """The weight of each row, of shape (rows,). Only their ratios matter.""",
    "groups": """A label that related rows share, such as those of one reused shower, of shape
        (rows,). A group is never split between training and validation.""",
    "y.view": """The true targets, if errors are to be shown.""",
    "sources.view": """The source of each row, if the gate is to be shown by source.""",
    "recipe_": """The name of the recipe that did best on held-out rows.""",
    "seed_": """The seed that the fit drew from `random_state`.""",
    "was_loaded_": """Whether the model came from a file, and has not been fitted since.""",
    "target.loss": """The true values t, of shape (rows, units).""",
    "outputs.loss": """The experts' predictions yᵢ, of shape (rows, experts, units).""",
    "gate.loss": """The experts' weights pᵢ, of shape (rows, experts). Each row sums to 1.""",
    "weights": """The weight of each row, of shape (rows,). By default all rows count equally.""",
    "view": """A model's gate and predictions on some rows, as an estimator's `view` returns.""",
    "view.scored": """A model's gate and predictions on rows with known targets, as an estimator's
        `view(X, y)` returns.""",
    "prediction.view": """The predictions for all rows of the view, of shape (rows, units).""",
    "rows.view": """An index of the rows to use. By default it uses all.""",
    "true": """The true value of each row, of shape (rows,).""",
    "estimate": """The estimated value of each row, of shape (rows,).""",
    "members": """The members' predictions, of shape (rows, members) or (rows, members, units), as
        `predict_experts` returns.""",
    "target.members": """The true values, of shape (rows,) or (rows, units). Classes must be one-hot
        rows.""",
    "gate_data.compare": """Further labelled rows, on which the managers are trained.""",
    "paths": """A file's name or a glob, or a list of these.""",
    "options": """How to read the files, where that cannot be detected.""",
    "columns": """The columns to read. By default it reads all.""",
    "uses": """Which columns are labels or the target, which helps to decide their types.""",
}


def fill_in(docstring: str) -> str:
    """The docstring with each placeholder replaced by the entries that it names."""

    def write_entries(placeholder: re.Match[str]) -> str:
        indent, keys = placeholder[1], placeholder[2].split(", ")
        entries = (f"{key.partition('.')[0]}: {' '.join(SHARED[key].split())}" for key in keys)
        return "\n".join(
            textwrap.fill(entry, 92, initial_indent=indent, subsequent_indent=indent + "    ")
            for entry in entries
        )

    return _PLACEHOLDER.sub(write_entries, docstring)


def with_shared_text(documented: Documented) -> Documented:
    """Fill in the docstring of a function, or those of a class and of its methods."""
    owners: list[Any] = [documented, *filter(isfunction, vars(documented).values())]
    for owner in owners:
        # Under `python -OO` there are no docstrings.
        if owner.__doc__:
            owner.__doc__ = fill_in(owner.__doc__)
    return documented
