"""Energy spectra: drawing from one, and reweighting from one to another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from moe.errors import InputError


@dataclass(frozen=True)
class Spectrum:
    """An energy spectrum dN/dE ∝ E^−index, which may change its slope at a knee.

    Args:
        index: The spectral index, between 0 and 10. E^−2.7 has the index 2.7.
        knee: The value of lg E at which the slope changes, if it does.
        index_above: The spectral index above the knee.
    """

    index: float
    knee: float | None = None
    index_above: float | None = None

    def __post_init__(self) -> None:
        if (self.knee is None) != (self.index_above is None):
            raise InputError("A spectrum's knee and index_above go together.")
        if not np.isfinite(self.knee or 0):
            raise InputError(f"A spectrum's knee is a value of lg E, not {self.knee}.")
        if not 0 <= self.index < 10 or not 0 <= (self.index_above or 0) < 10:
            raise InputError("A spectral index lies between 0 and 10: E^-2.7 has the index 2.7.")

    @classmethod
    def parse(cls, text: str) -> "Spectrum":
        """Read a spectrum as the command line takes it.

        Args:
            text: An index, as in "2.7", or "2.7,15.6,3.1" for a knee at lg E = 15.6.
        """
        try:
            numbers = [float(word) for word in text.split(",")]
        except ValueError:
            numbers = []
        if len(numbers) not in (1, 3):
            raise InputError(
                f'"{text}" is not a spectrum. Write INDEX or INDEX,KNEE,INDEX, as in 2.7,15.6,3.1.'
            )
        return cls(*numbers)

    def lg_density(self, lg_energy: ArrayLike) -> NDArray:
        """Compute lg(dN/dlgE), up to a constant.

        Args:
            lg_energy: Values of lg E. The result has their shape.
        """
        lg_energy = np.asarray(lg_energy, float)
        density = (1 - self.index) * lg_energy
        if self.knee is None or self.index_above is None:
            return density
        return density + (self.index - self.index_above) * np.maximum(lg_energy - self.knee, 0)

    def draw(self, rows: int, low: float, high: float, rng: np.random.Generator) -> NDArray:
        """Draw random values of lg E, as an array of shape (rows,).

        Args:
            rows: How many values to draw.
            low: The least lg E.
            high: The greatest lg E.
            rng: The generator of random numbers.
        """
        edges = np.linspace(low, high, 2_001)
        density = self.lg_density((edges[1:] + edges[:-1]) / 2)
        cumulative = np.cumsum([0, *10 ** (density - density.max())])
        return np.interp(rng.random(rows), cumulative / cumulative[-1], edges)


def spectrum_weights(
    lg_energy: ArrayLike, simulated: Spectrum | float, wanted: Spectrum | float
) -> NDArray:
    """Compute the event weights that turn a simulated spectrum into another one.

    Args:
        lg_energy: The true lg E of each event, of shape (rows,).
        simulated: The spectrum that the events were drawn from, or its index.
        wanted: The spectrum that they should follow, or its index.

    Returns:
        Weights of shape (rows,), with a mean of 1.

    Examples:
        >>> import moe
        >>> moe.datasets.spectrum_weights([15, 16], simulated=2, wanted=3).round(2)
        array([1.82, 0.18])
    """
    simulated, wanted = (s if isinstance(s, Spectrum) else Spectrum(s) for s in (simulated, wanted))
    lg_weights = wanted.lg_density(lg_energy) - simulated.lg_density(lg_energy)
    weights = 10 ** (lg_weights - lg_weights.max())
    return weights / weights.mean()
