"""The toy problem of Vardanyan and Chilingaryan: estimate M from five draws of N(M, 1)."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from moe import checks

FEATURES = ("x1", "x2", "x3", "x4", "x5")
TARGET = "M"
SOURCES = ("exponential", "gaussian", "power")

# In the control set each source holds the range between two of these.
_EDGES = (0.0, 1.7, 3.3, 5.0)


def toy(rows: int = 30_000, *, kind: str = "train", seed: int = 0) -> pd.DataFrame:
    """Generate the toy problem, in which M is estimated from five draws of N(M, 1).

    M comes from one of three sources: an exponential, a Gaussian or a power-law distribution.

    Args:
        rows: The number of rows.
        kind: "train" takes the three sources in equal numbers. "control" draws equally from them,
            and keeps only the rows whose M lies in their source's own part of the range 0 to 5.
        seed: The seed. The two kinds are independent even under one seed.

    Returns:
        A data frame with the features `x1` to `x5`, the target `M`, and the `source` of M.

    Examples:
        >>> import moe
        >>> list(moe.datasets.toy(10))
        ['x1', 'x2', 'x3', 'x4', 'x5', 'M', 'source']
    """
    checks.count("rows", rows)
    control = checks.one_of("kind", kind, ("train", "control")) == "control"
    rng = np.random.default_rng([checks.count("seed", seed, 0), control])
    if control:
        # About 70% of the draws are kept.
        source = rng.integers(3, size=2 * rows + 100)
        m = _draw(source, rng)
        kept = np.flatnonzero((region(m) == source) & (m >= _EDGES[0]) & (m <= _EDGES[-1]))[:rows]
        source, m = source[kept], m[kept]
    else:
        source = np.arange(rows) % 3
        m = _draw(source, rng)
    frame = pd.DataFrame(rng.normal(m[:, None], 1.0, (rows, len(FEATURES))), columns=FEATURES)
    return frame.assign(**{TARGET: m, "source": pd.Index(SOURCES).take(source)})


def region(m: ArrayLike) -> NDArray:
    """Which source holds each M in the control set, as an index into `SOURCES`. For scoring."""
    return np.searchsorted(_EDGES[1:-1], m)


def bayes_estimate(x: ArrayLike, prior: str = "control") -> NDArray:
    """The mean of M given x, which no estimator beats on rows drawn from that prior.

    Args:
        prior: one of `SOURCES`, "pooled" for all three together, or "control".
    """
    checks.one_of("prior", prior, (*SOURCES, "pooled", "control"))
    m = np.arange(-3, 8, 0.005) + 0.0025
    inside = (m > _EDGES[0]) & (m < _EDGES[-1])
    densities = np.array(
        [
            inside * np.exp(-m) / (1 - np.exp(-5)),
            np.exp(-0.5 * (m - 2.5) ** 2) / np.sqrt(2 * np.pi),
            inside * 3 * m**2 / 125,
        ]
    )
    priors = dict(zip(SOURCES, densities, strict=True))
    priors |= {"pooled": densities.sum(axis=0), "control": inside * np.choose(region(m), densities)}
    # The mean of x is sufficient, so one curve serves every row.
    means = np.linspace(-4, 9, 1_301)
    posterior = priors[prior] * np.exp(-0.5 * len(FEATURES) * (means[:, None] - m) ** 2)
    return np.interp(np.mean(np.asarray(x), axis=1), means, posterior @ m / posterior.sum(axis=1))


def _draw(source: NDArray, rng: np.random.Generator) -> NDArray:
    u = rng.random(len(source))
    exponential = -np.log1p(-u * (1 - np.exp(-5)))
    return np.choose(source, [exponential, rng.normal(2.5, 1.0, len(source)), 5 * np.cbrt(u)])
