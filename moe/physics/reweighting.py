"""Weighting labelled rows from the spectrum of their simulation to another."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from moe.data.outliers import Labelled
from moe.data.sample import Sample
from moe.errors import InputError, argument
from moe.files import Say
from moe.io.tables.names import column_named
from moe.physics.spectra import Spectrum, spectrum_weights
from moe.physics.units import describe_unknown_base, guess_units, to_lg


def reweight_rows(
    rows: Labelled, reweight: str, energy: str | None, units: str | None, say: Say
) -> Labelled:
    """The rows with the weights that turn one spectrum into another, all on one scale.

    Args:
        reweight: the simulated and the wanted spectrum, as in "2:2.7".
        energy: a column of the rows' notes. By default the target is the energy.
    """
    simulated, colon, wanted = reweight.partition(":")
    if not colon:
        raise InputError(
            f"{argument('reweight')} takes two spectra, simulated and wanted, as in 2:2.7."
        )
    spectra, preview = list(map(Spectrum.parse, (simulated, wanted))), rows.preview
    energies = _get_energies(preview, energy)
    if not units and (message := describe_unknown_base(str(energies.name))):
        raise InputError(message)
    units = units or guess_units(str(energies.name), energies)
    lg_energy = to_lg(energies, units)
    factors = spectrum_weights(lg_energy, *spectra)
    pivot, weights = factors.argmax(), factors * preview.weights
    worth = len(rows) * weights.mean() ** 2 / (weights**2).mean()
    say(f"Reweighted by {energies.name} ({units}): {len(rows):,} rows count as {worth:,.0f}")

    def reweight_chunk(chunk: Sample) -> Sample:
        with_pivot = np.append(to_lg(_get_energies(chunk, energy), units), lg_energy[pivot])
        own = spectrum_weights(with_pivot, *spectra)
        own = own[:-1] * (factors[pivot] / own[-1]) * chunk.weights
        return replace(chunk, weight=pd.Series(own, chunk.y.index, name="spectrum_weight"))

    return cast(Labelled, rows.mapped(reweight_chunk))


def _get_energies(rows: Sample, name: str | None) -> pd.Series:
    energies = rows.y
    if name and rows.notes is not None:
        energies = rows.notes[column_named(name, list(rows.notes), "Each file")]
    if energies.dtype.kind not in "iuf" or not np.isfinite(energies).all():
        raise InputError(
            f'"{energies.name}" is no energy in every row. Name one with {argument("energy")}.'
        )
    return energies
