"""Composition fits on mixtures of CORSIKA showers, against counting the likeliest class."""

import numpy as np
from common import arguments
from tasks import load

import moe
from moe.evaluation import Events, composition

parser = arguments(__doc__, data=True)
parser.add_argument("--mixtures", type=int, default=200)
args = parser.parse_args()
x, y, (control,) = load("shower-primary", args.data)
model = moe.MoEClassifier(random_state=args.seed, effort=args.effort).fit(x[~control], y[~control])
probabilities, rng = model.predict_proba(x[control]), np.random.default_rng(args.seed)
true_classes = np.searchsorted(model.classes_, y[control])

fitted, counted, covered = [], [], []
for _ in range(args.mixtures):
    # Half of the control showers give the templates, and the mixture is drawn from the rest.
    half = rng.random(len(true_classes)) < 0.5
    reference = Events(probabilities[half], true=true_classes[half])
    pools = [np.flatnonzero(~half & (true_classes == k)) for k in range(len(model.classes_))]
    true = rng.dirichlet(np.ones(len(pools)))
    counts = rng.multinomial(1_000, true)
    rows = np.concatenate(
        [rng.choice(p, n, replace=False) for p, n in zip(pools, counts, strict=True)]
    )
    fit = composition(Events(probabilities[rows]), model.classes_, reference)
    tally = np.bincount(probabilities[rows].argmax(axis=1), minlength=len(pools)) / len(rows)
    fitted.append(np.abs(fit.fraction - true))
    counted.append(np.abs(tally - true))
    covered.append((fit.low <= true) & (true <= fit.high))
print(f"Mean absolute error: {np.mean(fitted):.4f} fitted, {np.mean(counted):.4f} counted")
print(f"The 68% intervals cover {np.mean(covered):.1%}")
