import numpy as np
import pytest
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

from moe.datasets import Spectrum, eas, kascade_energy, spectrum_weights
from moe.datasets.air_showers import USUAL_CUTS
from moe.tables import read_table


@pytest.fixture(scope="module")
def at_1_pev():
    return eas(150_000, lg_energy=(15, 15), max_zenith=18)


def test_kascades_formula_returns_the_true_energy(at_1_pev):
    offsets = kascade_energy(at_1_pev.lgNe, at_1_pev.lgNmu, at_1_pev.Ze) - 15
    assert abs(offsets.mean()) < 0.1


def test_our_copy_of_the_formula_is_kascades(public_data):
    events = read_table(public_data / "kascade" / "events.csv")
    np.testing.assert_allclose(
        kascade_energy(events.lgNe, events.lgNmu, events.Ze), events.lgE, atol=3e-4
    )


def test_muons_follow_the_superposition_model(at_1_pev):
    muons = at_1_pev.groupby("primary").lgNmu.mean()
    assert muons["p"] == pytest.approx(4.0, abs=0.01)
    assert muons["Fe"] - muons["p"] == pytest.approx(1.75 * (1 - 0.905), abs=0.01)
    protons = eas(100_000, spectrum=1, composition={"p": 1})
    assert 0.90 < np.polyfit(protons.lgE, protons.lgNmu, 1)[0] < 0.91


def test_heavier_showers_are_older_and_steadier(at_1_pev):
    by_mass = at_1_pev.groupby("primary").agg({"lgNe": ["mean", "std"], "Age": "mean"})
    steps = by_mass.loc[["p", "He", "C", "Si", "Fe"]].diff().dropna().to_numpy()
    assert (np.sign(steps) == [-1, -1, 1]).all()


def test_five_groups_are_told_apart_about_as_well_as_in_kascade():
    showers = eas(300_000).query(USUAL_CUTS)
    x = showers[["lgNe", "lgNmu", "Ze", "Age"]].assign(hadrons=np.log1p(showers.Nh))
    model = QuadraticDiscriminantAnalysis(tol=1e-9).fit(x[::2], showers.primary[::2])
    assert 0.4 < model.score(x[1::2], showers.primary[1::2]) < 0.6


def test_the_spectrum_and_composition_are_as_asked():
    showers = eas(
        400_000, spectrum=Spectrum(2, 15, 3), composition={"He": 3, "Fe": 1}, sources=["epos"]
    )
    counts = np.histogram(showers.lgE, [14, 14.5, 15, 15.25, 15.5])[0]
    assert np.log10(counts[[0, 2]] / counts[[1, 3]]) == pytest.approx([0.5, 0.5], abs=0.03)
    assert showers.primary.value_counts(normalize=True).to_dict() == pytest.approx(
        {"He": 0.75, "Fe": 0.25}, abs=0.01
    )
    assert set(showers.source) == {"epos"} and eas(9, seed=3).equals(eas(9, seed=3))


def test_reweighting_gives_the_wanted_spectrum():
    simulated, wanted = eas(200_000).lgE, eas(200_000, spectrum=2.7, seed=1).lgE
    weights = spectrum_weights(simulated, 2, 2.7)
    assert np.average(simulated, weights=weights) == pytest.approx(wanted.mean(), abs=0.003)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--composition Au=1", "must be one of p, He"),
        ("--spectrum -2.7", "index 2.7"),
        ("--lg-energy 3,5", "13 to 19"),
    ],
)
def test_impossible_physics_is_named(moe_command, flags, message):
    assert message in moe_command("simulate", "eas", "--out", "x.csv", *flags.split(), fails=True)
