"""`unfold`, `check`, `--measured` and `fit(measured=)`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import moe
from moe.errors import InputError
from moe.nature import spectrum

QUICK = {"recipe": "smooth", "n_networks": 1, "effort": 0.2, "random_state": 0}


def draw(seed, rows, slope, heavy=0.5, offset=0.0):
    """Events whose size and muons tell the energy, in GeV, and whether they are heavy."""
    rng = np.random.default_rng(seed)
    lg_e = -np.log1p(-rng.random(rows) * (1 - np.exp(-2 * slope))) / slope
    is_heavy = rng.random(rows) < heavy
    size, muons = rng.normal([lg_e, lg_e + 0.25 * is_heavy + offset], 0.07)
    kind = np.where(is_heavy, "=heavy", "light")
    return pd.DataFrame({"size": size, "muons": muons, "E": 10 ** (3 + lg_e), "kind": kind})


@pytest.fixture
def nature(tmp_path, monkeypatch):
    monkeypatch.setattr(spectrum, "_PAIRS", 25)
    sources = {"right": draw(0, 8_000, 2), "wrong": draw(1, 8_000, 2, offset=0.1)}
    simulated = pd.concat(sources, names=["model", None]).reset_index(level=0)
    # These showers left no muons, and count as lost.
    simulated.loc[simulated.index % 10 == 0, "muons"] = -np.inf
    simulated.to_csv(tmp_path / "simulated.csv", index=False)
    events = draw(2, 20_000, 3.5, heavy=0.2)
    events.loc[events.index % 10 > 0, ["size", "muons"]].to_csv(
        tmp_path / "measured.csv", index=False
    )
    return events


FLAGS = "simulated.csv --measured measured.csv --target E --by kind --effort 0.2"


def test_unfold_gives_the_counts_before_the_cuts_a_band_and_the_flux(moe_command, nature):
    edges = [1e3, 2e3, 4e3, 1e4, 1e5, 1e6]
    flags = f"{FLAGS} --source model --where muons>0.1 --exposure 50 --out out.csv --plot out.svg"
    printed = moe_command("unfold", *flags.split(), "--bins", ",".join(map(str, edges)))
    assert "The counts are from right" in printed and '"wrong" fails' in printed
    table = moe.tables.read_table("out.csv")
    assert list(table)[:8] == [
        "class",
        "bin_low",
        "bin_high",
        "count",
        "low",
        "high",
        "model_low",
        "model_high",
    ]
    assert table["class"].unique().tolist() == ["all", "=heavy", "light"]
    assert "'=heavy" in Path("out.csv").read_text()
    parts = (nature, nature[nature.kind != "light"], nature[nature.kind == "light"])
    table["truth"] = np.concatenate([np.histogram(part.E, edges)[0] for part in parts])
    outside, table = table[table.bin_low == 1e5], table[table.bin_low < 1e5]
    assert outside["count"].isna().all() and (outside.note == spectrum.OUTSIDE).all()
    assert (abs(table["count"] - table.truth) < 1.5 * (table.high - table.low)).all()
    assert ((table.high - table.low) < 0.4 * table.truth).all()
    assert (table.model_low <= table.low).all() and (table.model_high > 1.1 * table.high).any()
    np.testing.assert_allclose(table.flux * 50 * (table.bin_high - table.bin_low), table["count"])
    errors = np.sqrt(np.diag(pd.read_csv("out.covariance.csv").iloc[:, 3:]))[table.index]
    np.testing.assert_allclose(errors, (table.high - table.low) / 2, rtol=0.4)


def test_check_prefers_the_right_source(moe_command, nature):
    moe_command("check", *FLAGS.split(), "--source", "model", "--out", "out")
    table = pd.read_csv("out/agreement.csv")
    assert table.source.tolist() == ["right", "wrong"] and "muons" in table.differs_in[1]
    assert table.p_value[0] > 0.01 > 1e-6 > table.p_value[1]
    assert Path("out/report.html").read_text().count("<img") == 2


def test_check_takes_a_target_of_classes(moe_command, nature):
    draw(5, 5_000, 2, heavy=0.1).to_csv("measured.csv", index=False)
    flags = "--target kind --source model --features size,muons --effort 0.2 --out out"
    moe_command("check", "simulated.csv", "--measured", "measured.csv", *flags.split())
    assert (pd.read_csv("out/agreement.csv").p_value > 0.01).tolist() == [True, False]


def test_a_failure_comes_before_the_results(moe_command, nature, no_pictures):
    draw(3, 5_000, 3.5, offset=-0.2).to_csv("measured.csv", index=False)
    flags = "--target kind --features size,muons --source model --effort 0.1"
    printed = moe_command(
        *f"compare simulated.csv {flags} --measured measured.csv --methods trees --out out".split()
    )
    assert printed.index("fails the check") < printed.index("log loss")
    page = Path("out/report.html").read_text()
    assert page.index("fails the check") < page.index("trees has") and "as fitted to" in page

    moe_command(*f"train simulated.csv {flags} --out model.keras".split())
    printed = moe_command("composition", "model.keras", "measured.csv", "--out", "bad.csv")
    assert printed.index("The fit is bad") < printed.index("fraction")
    draw(4, 5_000, 2, heavy=0.3).to_csv("measured.csv", index=False)
    moe_command("composition", "model.keras", "measured.csv", "--out", "band.csv")
    heavy = pd.read_csv("band.csv").iloc[0]
    assert heavy.model_low < heavy.low < heavy.high < 0.25
    assert heavy.model_high == pytest.approx(0.31, abs=0.03)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--bins 1e3,1e4 --where E>2e3", "which measured events do not have"),
        ("--bins 1e3,1e4 --features size,model", 'measured.csv has no column "model"'),
        ("--bins 1e7,1e8", "No simulated E lies within"),
        ("", "--bins"),
        ("--bins 1e3,1e4 --by muons", "past the limit"),
        ("--bins 1e3,1e4 --measured simulated.csv", "must differ"),
        ("--bins 1e3,1e4 --target kind --by model", "holds labels"),
        ("--bins 1e3,1e4 --out measured.csv", "is an input"),
    ],
)
def test_bad_input_gets_one_line(moe_command, nature, flags, message):
    assert message in moe_command(*f"unfold {FLAGS} --out out.csv {flags}".split(), fails=True)


def test_unfold_refuses_to_miss_events_or_to_guess(moe_command, nature):
    command = f"unfold {FLAGS} --bins 1e3,1e4 --out out.csv".split()
    nature.assign(muons=nature.muons.where(nature.index % 5 > 0)).to_csv("measured.csv")
    assert "4,000 of 20,000 rows" in moe_command(*command, fails=True)
    events = pd.read_csv("simulated.csv")
    events.assign(E=events.E.sample(frac=1).to_numpy()).to_csv("simulated.csv", index=False)
    nature.to_csv("measured.csv")
    assert "explain only 0%" in moe_command(*command, fails=True)


def test_a_regressor_is_adapted_to_unlabelled_rows(tmp_path):
    """With x = t + noise and t ~ N(m, 1), the best estimate is (x + m) / 2."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=6_000)
    x, measured = (t[:, None] + rng.normal(size=(6_000, 2)) * 2**0.5 for t in (y, y + 0.8))
    moe.MoERegressor(1, **QUICK).fit(x, y, measured=measured).save(tmp_path / "model.keras")
    model = moe.load(tmp_path / "model.keras")
    assert np.mean(model.predict(measured) - measured.mean(axis=1) / 2) == pytest.approx(
        0.4, abs=0.07
    )
    assert model.agreement_ > 0.01 and model.nature_.fitted.sum() == pytest.approx(1)
    with pytest.warns(UserWarning, match="fails the check"):
        moe.MoERegressor(1, **QUICK).fit(x, y, measured=x + np.array([0.5, -0.5]))
    with pytest.raises(InputError, match="expecting 2 features"):
        moe.MoERegressor().fit(x, y, measured=x[:, :1])


def test_weak_features_do_not_magnify_a_fault():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6_000, 2))
    y, model = 0.3 * x[:, 0] + rng.normal(size=6_000), moe.MoERegressor(1, **QUICK)
    with pytest.warns(UserWarning, match="keep their weights"):
        model.fit(x, y, measured=x + 0.3)
    assert model.nature_.fitted.equals(model.nature_.simulated)
    with pytest.warns(UserWarning, match="differ through y alone"):
        model.fit(x, y, measured=x + np.array([0.2, 0]))


def test_a_classifier_takes_the_shares_of_unlabelled_rows():
    rows, events = draw(0, 4_000, 2), draw(1, 4_000, 2, heavy=0.1)
    model = moe.MoEClassifier(1, **QUICK).fit(rows[["size", "muons"]], rows.kind, measured=events)
    assert model.nature_.fitted.tolist() == pytest.approx([0.1, 0.9], abs=0.025)
    assert model.predict_proba(events)[:, 0].mean() == pytest.approx(0.1, abs=0.025)
