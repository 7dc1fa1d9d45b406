"""A parametrisation of KASCADE-like air showers. It is no substitute for CORSIKA.

docs/air-showers.md says which constants are published and which are ours.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import digamma, polygamma

from moe import checks
from moe.errors import InputError
from moe.physics.spectra import Spectrum

FEATURES = ("lgNe", "lgNmu", "Ze", "Age", "Nh")
TRUTH = ("lgE", "primary", "source")
PRIMARIES = {"p": 1, "He": 4, "C": 12, "Si": 28, "Fe": 56}
SOURCES = ("epos", "qgsjet", "sibyll")
USUAL_CUTS = "Ze < 30 and lgNe > 4.8 and lgNmu > 3.6 and 0.2 < Age < 1.48"

# Rows follow SOURCES. Depths are in g/cm², at 1 PeV, for protons and for iron.
_XMAX_MEAN = np.array([[584, 474], [573, 473], [564, 464]])
_XMAX_WIDTH = np.array([[80, 27], [70, 26], [82, 39]])
_XMAX_PER_DECADE = np.array([58, 54, 56])
# The Gumbel shape is k0 + k1 (lg E − 19), each a quadratic in ln A.
_SHAPE_K0 = np.array([[0.563, 0.711, 0.058], [0.673, 0.694, -0.007], [0.683, 0.278, 0.012]])
_SHAPE_K1 = np.array([[0.039, 0.067, -0.004], [0.060, -0.019, 0.017], [0.008, 0.051, 0.003]])
_LG_MUONS = np.array([4.04, 4.00, 3.96])
_MUON_SLOPE = np.array([0.91, 0.905, 0.90])
_MUON_SCATTER = (0.062, 0.035)
_MUON_XMAX_CORRELATION = -0.3

_VERTICAL_DEPTH = 1_022
_PROFILE_LENGTH = 70
_MUON_ATTENUATION = 820
_EV_PER_PARTICLE = 1.4e9
_REFERENCE_SECANT = 1.025


def eas(
    rows: int = 30_000,
    *,
    spectrum: Spectrum | float = 2.0,
    lg_energy: tuple[float, float] = (14.0, 17.0),
    composition: Mapping[str, float] | None = None,
    sources: Sequence[str] = SOURCES,
    max_zenith: float = 40.0,
    kind: str = "train",
    seed: int = 0,
) -> pd.DataFrame:
    """Generate extensive air showers, as an array like KASCADE would measure them.

    The showers come from a parametrisation, which is no substitute for a CORSIKA simulation.

    Args:
        rows: The number of showers.
        spectrum: The energy spectrum, as a `Spectrum` or as the index of a power law.
        lg_energy: The range of lg(E/eV), within 13 to 19.
        composition: The relative shares of the primaries "p", "He", "C", "Si" and "Fe". By default
            they are equal.
        sources: The variants of the hadronic model, which are drawn in equal shares.
        max_zenith: The largest zenith angle in degrees, up to 60. Directions are isotropic, as seen
            by a flat array.
        kind: "train" and "control" give independent draws from the same distribution.
        seed: The seed.

    Returns:
        A data frame with a row for each shower. The measured columns are `lgNe` and `lgNmu`, the
        common logarithms of the numbers of electrons and muons, the zenith angle `Ze` in degrees,
        the shower's `Age`, and the number of hadrons `Nh`. The true ones are `lgE`, which is
        lg(E/eV), `primary` and `source`.

    Examples:
        >>> import moe
        >>> moe.datasets.eas(10, spectrum=2.7, composition={"p": 3, "Fe": 1}).shape
        (10, 8)
    """
    checks.count("rows", rows)
    if not 13 <= lg_energy[0] <= lg_energy[1] <= 19:
        raise InputError(f"lg_energy must be a rising range within 13 to 19, not {lg_energy}.")
    if not 0 <= max_zenith <= 60:
        raise InputError(f"max_zenith must lie between 0 and 60 degrees, not {max_zenith}.")
    control = checks.one_of("kind", kind, ("train", "control")) == "control"
    rng = np.random.default_rng([checks.count("seed", seed, 0), control])
    variants = [SOURCES.index(checks.one_of("source", name, SOURCES)) for name in sources]
    source = rng.choice(variants, rows)
    primary = rng.choice(len(PRIMARIES), rows, p=_shares(composition))
    spectrum = spectrum if isinstance(spectrum, Spectrum) else Spectrum(spectrum)
    lg_e = spectrum.draw(rows, *lg_energy, rng)
    sin_squared = rng.random(rows) * np.sin(np.radians(max_zenith)) ** 2
    depth = _VERTICAL_DEPTH / np.sqrt(1 - sin_squared)

    ln_a = np.log(list(PRIMARIES.values()))
    heaviness = (ln_a / ln_a[-1])[primary]
    lateness = _lateness(source, primary, ln_a, rng)
    mean, width = (_interpolate(table[source].T, heaviness) for table in (_XMAX_MEAN, _XMAX_WIDTH))
    xmax = np.maximum(mean + _XMAX_PER_DECADE[source] * (lg_e - 15) + width * lateness, 150)

    # Gaisser and Hillas's profile, from the top of the atmosphere.
    ln_profile = (xmax * np.log(depth / xmax) + xmax - depth) / _PROFILE_LENGTH
    lg_ne = lg_e - np.log10(_EV_PER_PARTICLE) + ln_profile / np.log(10)

    slope, rho = _MUON_SLOPE[source], _MUON_XMAX_CORRELATION
    lg_nmu = _LG_MUONS[source] + slope * (lg_e - 15) + (1 - slope) * ln_a[primary] / np.log(10)
    lg_nmu -= (depth - _REFERENCE_SECANT * _VERTICAL_DEPTH) / _MUON_ATTENUATION / np.log(10)
    fluctuation = rho * lateness + np.sqrt(1 - rho**2) * rng.standard_normal(rows)
    lg_nmu += _interpolate(_MUON_SCATTER, heaviness) * fluctuation

    age = 3 * depth / (depth + 2 * xmax) - 0.4
    hadrons = 25 * 10 ** (0.9 * (lg_ne - 5) + 0.15 * rng.standard_normal(rows))

    def measured(values: NDArray, floor: float, counted: NDArray) -> NDArray:
        """With a fixed error, and one that falls with the number of particles counted."""
        return values + np.sqrt(floor**2 + 0.19 / (1 + counted)) * rng.standard_normal(rows)

    electrons_counted = 0.01 * 10**lg_ne
    return pd.DataFrame(
        {
            "lgNe": measured(lg_ne, 0.02, electrons_counted),
            "lgNmu": measured(lg_nmu, 0.02, 0.015 * 10**lg_nmu),
            "Ze": np.abs(np.degrees(np.arcsin(np.sqrt(sin_squared))) + rng.normal(0, 0.2, rows)),
            "Age": measured(age, 0.04, electrons_counted / 2),
            "Nh": rng.poisson(hadrons),
            "lgE": lg_e,
            "primary": pd.Index(list(PRIMARIES)).take(primary),
            "source": pd.Index(SOURCES).take(source),
        }
    )


def kascade_terms(lg_ne: ArrayLike, lg_nmu: ArrayLike, zenith: ArrayLike) -> NDArray:
    """The six terms of KASCADE's energy formula, as columns, so that it can be refitted."""
    slant = 1 / np.cos(np.radians(np.asarray(zenith))) - _REFERENCE_SECANT
    n, m = np.asarray(lg_ne) + 2.8104 * slant, np.asarray(lg_nmu) + 0.53956 * slant
    return np.column_stack([np.ones_like(n), n, m, n**2, m**2, n * m])


def kascade_energy(lg_ne: ArrayLike, lg_nmu: ArrayLike, zenith: ArrayLike) -> NDArray:
    """Estimate the energy of showers by KASCADE's public formula.

    Args:
        lg_ne: The common logarithm of each shower's number of electrons, of shape (rows,).
        lg_nmu: The common logarithm of its number of muons.
        zenith: Its zenith angle, in degrees.

    Returns:
        lg(E/eV), of shape (rows,).
    """
    coefficients = [10.93499, 0.25788, 0.66704, 0.07507, 0.09277, -0.16131]
    return kascade_terms(lg_ne, lg_nmu, zenith) @ coefficients


def _interpolate(ends: Sequence, heaviness: NDArray) -> NDArray:
    """Linear in ln A, from the proton's value to iron's."""
    return ends[0] + (ends[1] - ends[0]) * heaviness


def _lateness(
    source: NDArray, primary: NDArray, ln_a: NDArray, rng: np.random.Generator
) -> NDArray:
    """Generalised Gumbel draws of mean 0 and variance 1, with their shape at 1 PeV."""
    shapes = (_SHAPE_K0 + _SHAPE_K1 * (15 - 19)) @ ln_a ** np.c_[:3]
    draws = np.log(rng.standard_gamma(shapes[source, primary]) + 1e-300)
    widths = np.sqrt(polygamma(1, shapes))
    return (digamma(shapes)[source, primary] - draws) / widths[source, primary]


def _shares(composition: Mapping[str, float] | None) -> NDArray:
    for name in composition or ():
        checks.one_of("A primary", name, list(PRIMARIES))
    shares = np.array([composition.get(name, 0.0) if composition else 1.0 for name in PRIMARIES])
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.any()):
        raise InputError("The shares in composition must not be negative, nor all zero.")
    return shares / shares.sum()
