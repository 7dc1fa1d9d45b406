"""Whether a column holds a quantity or its logarithm."""

import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

from moe import checks
from moe.errors import InputError, argument
from moe.files import Say

# "difference" is for quantities that can be zero or negative, whose errors are not ratios.
UNITS = ("linear", "log10", "ln", "difference")

# Below this share of its typical size, a value is too near zero for a relative error.
_NEAR_ZERO = 0.01

# Names that state their base: any with log10, and the field's symbols after lg or ln. Elsewhere
# "ln" may abbreviate a loan, and "log" has no fixed base.
_QUALIFIER = r"(?i:(?:true|mc|sim|reco)[ _]?)?"
_SYMBOL = r"[ _(]?(?:E|A|N(?:e|mu|μ|h|ch)?|(?i:energy))(?:[ _/](?:[kMGTPE]?eV|true|mc|reco))?\)?"
_BASE_PATTERNS = {
    "log10": re.compile(rf"{_QUALIFIER}(?:(?i:log10)(?!\d).*|lg{_SYMBOL})"),
    "ln": re.compile(rf"{_QUALIFIER}ln{_SYMBOL}"),
}
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])")
_LOGARITHM_WORD = re.compile(r"(?:lg|ln|log)(?:2|10|1p)?e?", re.IGNORECASE)


def may_be_logarithm(name: str) -> bool:
    """Whether a word of the column name denotes a logarithm, as in lgE, log_price or E_log10."""
    words = _WORD_BOUNDARY.split(name)
    return _parse_base(name) is not None or any(map(_LOGARITHM_WORD.fullmatch, words))


def describe_unknown_base(name: str) -> str | None:
    """A message that names the remedy, if `name` suggests a logarithm without stating its base."""
    if not may_be_logarithm(name) or _parse_base(name):
        return None
    return (
        f'The name "{name}" does not say whether it is a logarithm, or to which base. Set '
        f"{argument('units')} to log10, ln or linear."
    )


def report_unknown_base(name: str, say: Say) -> None:
    """Say that `guess_units` converts nothing for a name that may denote a logarithm."""
    if message := describe_unknown_base(name):
        say(f"{message} Its values are used unconverted, and residuals are differences.")


def _parse_base(name: str) -> str | None:
    return next((base for base, pattern in _BASE_PATTERNS.items() if pattern.fullmatch(name)), None)


def guess_units(name: str, values: ArrayLike) -> str:
    """The base that the name states, or else "linear" or "difference", which convert no value."""
    if may_be_logarithm(name):
        return _parse_base(name) or "difference"
    low, typical = np.quantile(np.asarray(values, float), (0, 0.5))
    # Energies span decades upwards. Values that only trail off towards zero have no use for ratios.
    trails_off = low <= _NEAR_ZERO * typical and np.max(values) < typical / _NEAR_ZERO
    return "difference" if low <= 0 or trails_off else "linear"


def comes_near_zero(values: ArrayLike) -> bool:
    values = np.asarray(values, float)
    sizes = np.abs(values)
    return bool(sizes.min() <= _NEAR_ZERO * np.median(sizes) or values.min() < 0 < values.max())


def to_linear(values: NDArray, units: str) -> NDArray:
    """The quantity itself."""
    return 10**values if units == "log10" else np.exp(values) if units == "ln" else values


def to_lg(values: ArrayLike, units: str) -> NDArray:
    """The common logarithm of the quantity."""
    values = np.asarray(values, float)
    if checks.one_of("units", units, UNITS) in ("log10", "ln"):
        return values if units == "log10" else values / np.log(10)
    if values.min() <= 0:
        raise InputError(
            f"An energy in linear units must be positive. Check {argument('energy')} and "
            f"{argument('units')}."
        )
    return np.log10(values)
