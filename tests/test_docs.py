"""Every example in the docs runs, in order, page by page, with short training."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from moe.fitting import reconstruction, templates
from moe.fitting.recipes import Recipe

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, moe_command, monkeypatch, no_pictures, write_telescope_files):
    schedule = Recipe.schedule
    share = 1 if page.name == "own-models.md" else 0.06
    monkeypatch.setattr(
        Recipe, "schedule", lambda self, rows, effort: schedule(self, rows, share * effort)
    )
    monkeypatch.setattr("moe.fitting.posteriors._STEPS", 100)
    # The showers' fractions are checked against the truth, so their networks train in full.
    monkeypatch.setattr(templates, "_EFFORT", templates._EFFORT / 0.06)
    monkeypatch.setattr(reconstruction, "_EFFORT", reconstruction._EFFORT / 0.3)
    monkeypatch.setattr("moe.nature.spectrum._PAIRS", 25)
    names, printed = {}, {}
    if page.name == "pipeline.md":
        write_telescope_files()
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            with threadpool_limits(1):
                exec(code, names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "moe"
            printed[arguments[0]] = moe_command(*arguments)
    if page.name == "tutorial.md":
        check_tutorial(page.read_text(), printed, names)
    if page.name == "own-models.md":
        trusted, energy = names["view"].gate[:, 2], names["new"].lgE
        assert trusted[energy < 15].mean() < 0.1 and trusted[energy > 16].mean() > 0.5
    if page.name == "mixture-dense.md":
        shares = names["shares"]
        assert sorted(shares.argmax(axis=1)) == [0, 1, 2] and shares.max(axis=1).min() > 0.75
        np.testing.assert_allclose(list(names["scores"].values()), [[0.066, 1.3]] * 2, rtol=0.05)
    if page.name == "pipeline.md":
        images = names["images"]
        truth = images["hillas_intensity"] / 300
        assert np.nanmedian(images["energy_pred"] / truth) == pytest.approx(1, abs=0.1)
        assert np.mean((images["high_p_True"] > 0.5) == (truth > 1)) > 0.8
        found = pd.read_csv("separation/separation.csv")
        assert found.auc_low[found.bin_low.isna()].min() > 0.8 and found.bin_low.nunique() > 3
        assert Path("separation/roc.png").exists() and Path("separation/separation.png").exists()
    if page.name == "air-showers.md":
        fit = pd.read_csv("composition.csv")
        assert list(fit) == ["class", "fraction", "low", "high", "bin_low", "bin_high", "p_value"]
        assert fit.groupby("bin_low").fraction.sum().tolist() == pytest.approx([1, 1, 1])
        measured = pd.read_csv("measured.csv")
        true = np.array(
            [
                (measured.primary[measured.lgNe.between(low, high)] == kind).mean()
                for kind, low, high in zip(fit["class"], fit.bin_low, fit.bin_high, strict=True)
            ]
        )
        errors = np.where(true > fit.fraction, fit.high - fit.fraction, fit.fraction - fit.low)
        assert (abs(fit.fraction - true) < 3 * errors + 0.01).all()
        assert abs(fit.fraction - true).mean() < 1.5 * errors.mean() and errors.mean() < 0.1
        light = fit["class"].isin(["p", "He"]) & (fit.bin_low == 5.3)
        assert fit.fraction[light].tolist() == pytest.approx(true[light], abs=0.1)
        assert (
            Path("composition.png").exists() and len(pd.read_csv("energy/predictions.csv")) > 1_000
        )
        assert fit.p_value.min() > 0.001
        assert pd.read_csv("check/agreement.csv").source[0] == "qgsjet"
        spectrum = pd.read_csv("spectrum.csv")
        true = np.array(
            [
                (
                    measured.lgE.between(low, high) & ((measured.primary == kind) | (kind == "all"))
                ).sum()
                for kind, low, high in spectrum.iloc[:, :3].to_numpy()
            ]
        )
        assert (abs(spectrum["count"] - true) < 1.5 * (spectrum.high - spectrum.low)).all()
        assert spectrum["count"][:4].tolist() == pytest.approx(true[:4], rel=0.08)
        assert np.mean((spectrum.model_low <= true) & (true <= spectrum.model_high)) > 0.8
        assert Path("spectrum.png").exists()
        assert set(pd.read_csv("energy/resolution.csv").group) == {
            "all",
            "p",
            "He",
            "C",
            "Si",
            "Fe",
        }


def check_tutorial(text, printed, names):
    """Both the output that the page shows and the real one must hold the planted truth."""
    training, account = re.findall(r"```text\n(.*?)```", text, re.DOTALL)
    assert set(training.splitlines()) <= set(printed["train"].splitlines())
    for said in (account, printed["inspect"]):
        said = said.replace("−", "-")
        assert "into 2 regions" in said and "humidity" not in said
        rules = re.findall(r"Rule: zenith ([≤>]) ([\d.]+) ", said)
        assert [side for side, _ in rules] == ["≤", ">"]
        assert [float(edge) for _, edge in rules] == pytest.approx([38, 38], abs=0.5)
        laws = re.findall(r"signal ≈ (\S+) ([-+] \S+) × size", said)
        laws = [[float(number.replace(" ", "")) for number in law] for law in laws]
        np.testing.assert_allclose(laws, [[12, -1], [-9, 2]], rtol=0.05)
        assert float(re.search(r"The RMSD is (\S+)", said)[1]) == pytest.approx(0.5, abs=0.04)
    predicted = names["predicted"]
    assert np.mean(predicted.expert == (predicted.zenith > 38)) > 0.99
    assert predicted.signal_std.median() == pytest.approx(0.5, abs=0.06)
    assert np.mean(names["pulls"].abs() < 1) == pytest.approx(0.7, abs=0.05)
    assert predicted.in_range.mean() > 0.99 and Path("inspected/report.html").exists()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            assert not anchor or anchor in list_anchors(target), (page.name, name, anchor)
