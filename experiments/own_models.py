"""A manager over outside models: planted regions, scikit-learn's stacking, and the best peer."""

import time

import numpy as np
import pandas as pd
from common import arguments, timed
from planted import unlike_experts
from sklearn import ensemble, linear_model, neighbors
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from tasks import EVERYDAY, holds_classes, load

import moe

NEW_ROWS = 20_000


def with_encoding(model):
    """The model behind scaled numbers, filled blanks and one-hot labels."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    labels = OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False)
    columns = (numbers, make_column_selector(dtype_include="number"))
    return make_pipeline(make_column_transformer(columns, remainder=labels), model)


def make_linear(classify):
    penalties = np.logspace(-3, 3, 13)
    if not classify:
        return with_encoding(linear_model.RidgeCV(penalties))
    return with_encoding(linear_model.LogisticRegressionCV(Cs=penalties, scoring="neg_log_loss"))


def list_everyday_experts(classify, seed, n_neighbours=10):
    kind = "Classifier" if classify else "Regressor"
    linear = linear_model.LogisticRegression(max_iter=1_000) if classify else linear_model.RidgeCV()
    models = {
        "trees": getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=seed),
        "linear": linear,
        "neighbours": getattr(neighbors, f"KNeighbors{kind}")(n_neighbours),
    }
    return [(name, with_encoding(model)) for name, model in models.items()]


def spell_labels(x):
    labels = x.select_dtypes(exclude="number").astype(object).fillna("").astype(str)
    return x.assign(**labels)


def list_strong_experts(x, classify, seed):
    import catboost

    labels = tuple(x.select_dtypes(exclude="number"))
    boosted = catboost.CatBoostClassifier if classify else catboost.CatBoostRegressor
    trees = boosted(verbose=0, random_seed=seed, allow_writing_files=False, cat_features=labels)
    return [
        ("default", (moe.MoEClassifier if classify else moe.MoERegressor)(random_state=seed)),
        ("CatBoost", make_pipeline(FunctionTransformer(spell_labels), trees)),
        ("linear", make_linear(classify)),
    ]


def measure_error(y, prediction):
    return (log_loss if holds_classes(y) else root_mean_squared_error)(y, prediction)


def predict(model, x):
    return model.predict_proba(x) if hasattr(model, "predict_proba") else model.predict(x)


def fit_gated(experts, x, y, args):
    kind = moe.GatedClassifier if holds_classes(y) else moe.GatedRegressor
    return kind(experts, effort=args.effort, random_state=args.seed).fit(x, y)


def score_parts(model, x, y):
    """The errors of the model, of its constant weights and of each expert."""
    experts = np.moveaxis(model.predict_experts(x), 1, 0)
    predictions = {
        "gated": predict(model, x),
        "constant": np.tensordot(model.constant_weights_, experts, 1),
        **dict(zip(model.constant_weights_.index, experts, strict=True)),
    }
    return {name: measure_error(y, one) for name, one in predictions.items()}


def split_tasks(args):
    for task in args.tasks:
        x, y, [test] = load(task, args.data)
        yield task, x[~test], y[~test], x[test], y[test]


def run_planted(args):
    for shape in ("wedges", "boxes", "rings", "text"):
        for fault in ("bias", "law", "noise"):
            for seed, rows in enumerate((2_000, 5_000, 20_000), 3 * args.seed):
                x, y, region = unlike_experts(shape, fault, seed, rows + NEW_ROWS)
                model = fit_gated(list("abc"), x[:rows], y[:rows], args)
                x, y, region = x[rows:], y[rows:], region[rows:]
                oracle = measure_error(y, x[list("abc")].to_numpy()[np.arange(len(x)), region])
                errors, named = score_parts(model, x, y), np.full(len(x), -1)
                for rule in moe.inspection.rules(model.view(x)):
                    named[np.all([c.holds for c in rule.conditions], axis=0)] = rule.expert
                row = {"shape": shape, "fault": fault, "rows": rows}
                row |= {name: errors[name] / oracle for name in ("gated", "constant")}
                yield row | {"rules right": np.mean(named == region)}


def run_stacking(args):
    """Errors are given over those of scikit-learn's stacking, on shuffled folds like ours."""
    for task, x, y, new_x, new_y in split_tasks(args):
        classify = holds_classes(y)
        experts = list_everyday_experts(classify, args.seed)
        folds = (StratifiedKFold if classify else KFold)(5, shuffle=True, random_state=args.seed)
        stack = (ensemble.StackingClassifier if classify else ensemble.StackingRegressor)(
            experts, cv=folds
        )
        row = {"task": task, "stacking seconds": timed(lambda: stack.fit(x, y))}  # noqa: B023
        start = time.perf_counter()
        model = fit_gated(experts, x, y, args)
        row["gated seconds"] = time.perf_counter() - start
        rival = measure_error(new_y, predict(stack, new_x))
        errors = score_parts(model, new_x, new_y)
        row |= {name: errors[name] / rival for name in ("gated", "constant")}
        if not classify:
            central = np.abs(2 * model.predict_distribution(new_x).cdf(new_y) - 1)
            row |= {"cover68": np.mean(central < 0.68), "cover90": np.mean(central < 0.9)}
        yield row | {"gate varies": model.gate_varies_}


def run_memoriser(args):
    """The trust that one nearest neighbour gets, and what it does to the error."""
    for task, x, y, new_x, new_y in split_tasks(args):
        experts = list_everyday_experts(holds_classes(y), args.seed, n_neighbours=1)
        with_it, without = (fit_gated(some, x, y, args) for some in (experts, experts[:2]))
        errors = [measure_error(new_y, predict(model, new_x)) for model in (with_it, without)]
        trust = {"on training rows": x, "on new rows": new_x}
        row = {name: with_it.predict_gate(rows)[:, 2].mean() for name, rows in trust.items()}
        yield {"task": task, **row, "gated": errors[0] / errors[1]}


def run_strong(args):
    """Errors are given over the best peer's."""
    for task, x, y, new_x, new_y in split_tasks(args):
        model = fit_gated(list_strong_experts(x, holds_classes(y), args.seed), x, y, args)
        errors = score_parts(model, new_x, new_y)
        row = {name: error / EVERYDAY[task] for name, error in errors.items()}
        yield {"task": task, **row, "gate varies": model.gate_varies_}


PARTS = {
    "planted": run_planted,
    "stacking": run_stacking,
    "memoriser": run_memoriser,
    "strong": run_strong,
}

if __name__ == "__main__":
    parser = arguments(__doc__, data=True)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--tasks", nargs="+", default=list(EVERYDAY))
    args = parser.parse_args()
    print(f"Start-up: {timed(lambda: moe.GatedRegressor):.1f} s")
    table = pd.DataFrame(PARTS[args.part](args))
    table.to_csv(args.out / f"own-models-{args.part}-{args.seed}.csv", index=False)
    print(table.round(3).to_string(index=False))
    print(f"Gated: geometric mean {np.exp(np.log(table.gated).mean()):.3f}", end="")
    print(f", median {table.gated.median():.3f}, worst {table.gated.max():.3f}")
    print(table.filter(like="seconds").sum().round(1).to_string())
