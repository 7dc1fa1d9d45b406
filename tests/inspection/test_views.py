"""What a user sees of gates whose truth is planted: in figures, a real browser and TensorBoard."""

import html
import io
import itertools
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit, softmax

import moe
from moe.evaluation import plots
from moe.evaluation.report import make_model_report
from moe.inspection import Account, GateView, prediction_against_truth, region_map
from moe.inspection.board import Frame, GateLog
from moe.inspection.events import RunLog
from moe.inspection.style import Picture, colours
from moe.physics.resolution import bias_resolution, bin_edges

ROWS = 1_500


def plant(features, choice, names=None):
    """A view whose gate makes this choice, among experts that are right only there."""
    n_experts = len(names) if names else choice.max() + 1
    experts = np.broadcast_to(np.arange(n_experts, dtype=float)[:, None], (ROWS, n_experts, 1))
    target = (choice + np.random.default_rng(0).normal(0, 0.1, ROWS))[:, None]
    gate = softmax(8 * np.eye(n_experts)[choice], axis=1)
    return GateView(features, gate, experts, target, "energy", expert_names=names)


def plant_cases():
    """Each case's view, and what must be said of it."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"zenith": rng.uniform(0, 60, ROWS), "size": rng.lognormal(5, 2, ROWS)})
    x["site"] = rng.choice(["north", "south", "a site with a very long name"], ROWS)
    choice = np.where(x.zenith > 35, 0, 1 + (x.site == "north"))
    logits = rng.normal(size=(ROWS, 3, 1))
    classes = replace(
        plant(x, choice),
        experts=np.dstack([expit(-logits), expit(logits)]),
        target=(rng.random(ROWS) < expit(logits[np.arange(ROWS), choice, 0])).astype(int),
        classes=["gamma", "proton"],
        target_name="particle",
    )
    rounding = softmax(1e-7 * np.outer(x.zenith, [1, 0, -1]), axis=1)
    names = ["parametrisation of 2019, refitted", "lookup_table"]
    grid = pd.DataFrame(rng.uniform(0, 4, (ROWS, 2)), columns=["core_x", "core_y"])
    wide = pd.DataFrame(rng.normal(size=(ROWS, 200))).add_prefix("channel_")
    return {
        "flat": (
            replace(classes, gate=rounding, expert_names=["epos", "qgsjet", "sibyll"]),
            "The gate is flat: every row gets nearly the same weights, epos 33%, qgsjet 33%",
        ),
        "regions": (replace(classes, units={"zenith": "deg"}), "zenith ≤ 35 and site is north"),
        "outside": (plant(x, (x["size"] > 200).to_numpy(int), names), "lookup_table (gate_1)"),
        "sixteen": (plant(grid, grid.to_numpy(int) @ [4, 1]), "into 16 regions"),
        "wide": (plant(wide, (wide.channel_77 > 0.3).to_numpy(int)), "on channel_77 (100%)."),
    }


CASES = plant_cases()


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """The folder of each case's report and run, and its account."""
    folder, accounts = tmp_path_factory.mktemp("views"), {}
    for name, (view, _) in CASES.items():
        accounts[name] = account = Account(replace(view, model_name=name))
        make_model_report(account, None, ROWS).save(folder / f"{name}.html")
        GateLog(RunLog(folder / name), view.expert_names).finish(0, account)
    return folder, accounts


def check_legible(figure):
    """No text leaves the figure, and no two tick labels of a row overprint."""
    drawn = figure.get_tightbbox().extents
    assert (drawn[:2] > -0.01).all() and (drawn[2:] < figure.get_size_inches() + 0.01).all()
    for axis in (side for ax in figure.axes for side in (ax.xaxis, ax.yaxis)):
        low, high = sorted(axis.get_view_interval())
        ticks = (t for t in axis.get_major_ticks() + axis.get_minor_ticks() if t.label1.get_text())
        labels = [t.label1 for t in ticks if low <= t.get_loc() <= high and t.label1.get_visible()]
        boxes = [label.get_window_extent() for label in labels if label.get_rotation() % 90 == 0]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("name", CASES)
def test_the_terminal_the_logs_and_the_report_say_the_same(name, shown, events, read_report):
    folder, accounts = shown
    said, page = accounts[name].describe(), read_report(folder / f"{name}.html")
    logged = events(folder / name).Tensors("gate/rules")[0].tensor_proto.string_val[0].decode()
    assert CASES[name][1] in said and CASES[name][1] in page
    assert html.unescape(re.sub(r"(?m)^ *- ", "", logged)).split() == said.split()
    for phrase in re.findall(r"(?:Weak r|R)ule: .*|[\d.]+ ± [\d.]*\d|The gate depends.*", said):
        assert phrase in page
    for picture in accounts[name].pictures.values():
        check_legible(picture.figure)
        assert picture.pdf.startswith(b"%PDF")


def test_tensorboard_opens_on_legible_verdicts(shown, first_cards):
    cards = first_cards(shown[0])
    assert all(tag == "answer/1_verdict" and run in CASES for tag, run, _, _ in cards)
    assert all(bottom < 900 and scale > 0.47 for _, _, bottom, scale in cards)


def test_a_flat_gate_has_no_findings_and_no_colours(shown):
    account = shown[1]["flat"]
    assert not moe.inspection.rules(account.view) and not account.dependence.importance.any()
    assert not re.search("faithful|depends on|leads", account.describe())
    ax = region_map(account.view).axes[0]
    assert np.ptp(ax.collections[0].get_facecolors()[:, :3]) == 0
    assert any(text.get_visible() and "flat" in text.get_text() for text in ax.texts)


def test_the_map_shows_each_row_where_it_is_in_its_experts_colour(shown):
    account = shown[1]["regions"]
    ax = account.pictures["regions"].figure.axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("zenith [deg]", "site")
    dots, sites = ax.collections[0], [label.get_text() for label in ax.get_yticklabels()]
    zenith, place = dots.get_offsets().T
    expected = np.where(zenith > 35, 0, 1 + (place.round() == sites.index("north")))
    np.testing.assert_allclose(dots.get_facecolors()[:, :3], colours(3)[expected], atol=1e-6)
    assert shown[1]["outside"].pictures["regions"].figure.axes[0].get_xscale() == "log"
    tags = shown[1]["sixteen"].pictures["regions"].figure.axes[0].texts
    assert {tag.get_text() for tag in tags if tag.get_visible()} >= set(map(str, range(16)))


def test_predictions_are_drawn_over_the_truth():
    view = CASES["outside"][0]
    ax = prediction_against_truth(view).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("true energy", "predicted energy")
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 0], view.target[:, 0])


def test_the_film_goes_from_grey_to_the_regions_on_fixed_axes(tmp_path, events):
    view = CASES["outside"][0]
    log = GateLog(RunLog(tmp_path), view.expert_names)
    for step in range(30):
        log.add_frame(Frame(step, "", softmax(np.log(view.gate) * step / 100, 1)), view.row_shares)
    log.finish(30, Account(view))
    logged = events(tmp_path)
    frames = logged.Images("answer/2_regions")
    assert len(frames) == 10 and (frames[0].step, frames[-1].step) == (0, 30)
    pixels = np.array([Image.open(io.BytesIO(one.encoded_image_string)) for one in frames], int)
    colourful = np.ptp(pixels[:, :, 100:500], axis=3).mean(axis=(1, 2))
    assert colourful[0] == 0 and (np.diff(colourful) > -0.01).all() and colourful[-1] > 10
    assert not np.ptp(pixels[:, -50:], axis=0).any()
    assert logged.Scalars("gate/usage/lookup_table")[-1].value == pytest.approx(view.usage[1])
    constant = logged.Histograms("gate/weights/lookup_table")[0].histogram_value
    assert (constant.min, constant.max) == pytest.approx((0.5, 0.5), abs=1e-5)


@pytest.mark.parametrize(("low", "high"), [(3, 4), (200, 900), (0.02, 3), (1, 1e9), (1e5, 2e6)])
def test_a_resolution_has_error_bars_and_legible_ticks_over_any_range(rng, low, high):
    true = np.geomspace(low, high, 300)
    edges = bin_edges(true, "linear")
    assert edges[0] <= low and edges[-1] >= high and len(edges) == 11
    table = bias_resolution(true, true * rng.lognormal(0, 0.2, 300), edges, units="linear")
    figure = Picture(plots.plot_bias_resolution(table, "energy", "linear")).figure
    check_legible(figure)
    bars = figure.axes[1].collections[0].get_segments()
    np.testing.assert_allclose([np.ptp(bar[:, 1]) / 2 for bar in bars], table.resolution_error)


def test_a_notebook_displays_the_account_without_restyling_its_page(shown):
    page = shown[1]["regions"]._repr_html_()
    assert "site is north" in page and page.count("<img") == 5 and "<body" not in page
    rules = re.findall(r"([^{}]+)\{[^{}]*\}", page.split("<style>")[1].split("</style>")[0])
    assert all(part.strip().startswith(".moe") for rule in rules for part in rule.split(","))
