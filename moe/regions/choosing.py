"""Choosing as many regions as reproduce on other rows and lower the error on unseen ones."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import adjusted_rand_score

from moe.data.encoded import Dataset
from moe.parallel import in_parallel
from moe.randomness import create_rng
from moe.regions.experts import LEAST_ERROR
from moe.regions.groundwork import Groundwork
from moe.regions.partition import Partition
from moe.regions.polishing import Mixture
from moe.regions.rows import Inputs, Rows
from moe.regions.search import Search
from moe.regions.styles import SHARP, SOFT, Style

MOST_REGIONS = 16

_REPEATS, _HELD_OUT_SHARE = 3, 0.2
_STANDARD_ERRORS = 2.5
_FEWEST_ROWS, _MOST_ROWS, _COMPARED_ROWS = 10, 30_000, 4_000
_MOST_CELLS, _MOST_UNITS = 2 * 10**7, 12

# Sharp regions are given up if the first repeat agrees less than this for every number of them.
_LEAST_FIRST_AGREEMENT = 0.8

# Each region must hold this share of the rows, and have this Jaccard index with its repeats.
_LEAST_SHARE, _LEAST_OVERLAP = 0.025, 0.5

# A region must always explain this share of what all of them do.
_LEAST_PRICE = 0.015

# Gains are shares of the error of one region plus this, so that an exact model leaves none.
_NO_ERROR = {False: 10 * LEAST_ERROR, True: 0.2}

# Up to this share of the rows is left out for an encoded value beyond four standard deviations.
_MOST_FAR, _FAR = 0.01, 3.3

# A soft boundary is found better, but the model's own gate is this many times as sharp.
_HARDENING = 4


@dataclass(frozen=True)
class Regions:
    """The chosen regions, the largest first.

    Attributes:
        reproducibility: each region's Jaccard index with its best match in the repeated searches.
            It is empty where no rows were split.
        evidence: a table of the numbers that were tried, as columns.
        stages: the regions after each split and each sharpening, with a caption.
    """

    partition: Partition
    reproducibility: list[float]
    evidence: dict[str, list]
    stages: list[tuple[str, Partition]]


@dataclass(frozen=True)
class _Trial:
    """One style's regions for each number of them, and how they did in the repeated searches.

    Attributes:
        choices: (searches, numbers, rows): each row's region. The main search is the first.
        gains: the share of one region's error on held-out rows that each number removes.
    """

    style: Style
    partitions: list[Partition]
    choices: NDArray
    agreement: NDArray
    gains: NDArray
    standard_errors: NDArray

    def measure_overlaps(self, count: int) -> NDArray:
        """The reproducibility of each of this many regions."""
        main, *repeats = self.choices[:, count - 1]
        return np.mean([_match(main, other, count) for other in repeats], axis=0)

    def has_sliver(self, count: int) -> bool:
        """Whether a region is tiny or does not reproduce, which hardly lowers the agreement."""
        main = self.choices[0, count - 1]
        least_share = np.bincount(main, minlength=count).min() / len(main)
        return least_share < _LEAST_SHARE or self.measure_overlaps(count).min() < _LEAST_OVERLAP

    @property
    def count(self) -> int:
        """The number that gains most beyond its price, among those that reproduce."""
        style, counts = self.style, np.arange(1, len(self.gains) + 1)
        shares = np.maximum((counts > 2) * style.price / (counts**2 - counts).clip(1), _LEAST_PRICE)
        prices = np.cumsum(np.maximum(shares * self.gains.max(), style.least_gain))
        is_real = self.gains > _STANDARD_ERRORS * self.standard_errors
        reproduces = self.agreement >= np.where(counts == 2, *style.least_agreement)
        reproduces &= [not self.has_sliver(int(k)) for k in counts]
        is_eligible = (counts == 1) | (is_real & reproduces)
        return int(counts[np.where(is_eligible, self.gains - prices, -np.inf).argmax()])


def find_regions(
    inputs: Inputs, dataset: Dataset, n_classes: int | None, count: int | None, seed: int
) -> Regions:
    """Sharp regimes if there are any, and otherwise the zones of a smooth law.

    Args:
        count: how many regions there must be. Any that the rows cannot fill stay empty.
    """
    n_columns = dataset.columns.x.shape[1]
    if count == 1 or len(dataset) < _FEWEST_ROWS:
        whole = Partition.whole(n_columns).fill_to(count or 1)
        evidence: dict[str, list] = {"n_experts": [whole.n_regions], "chosen": [True]}
        return Regions(whole, [], evidence, [])
    most = np.clip(_MOST_CELLS // n_columns, _COMPARED_ROWS, _MOST_ROWS)
    sample = dataset[create_rng("region search", seed).permutation(len(dataset))[:most]]
    sample = _drop_far_rows(sample)
    rows = Rows.of(sample, n_classes).reduce_target(_MOST_UNITS)
    folds = sample.make_folds(_REPEATS, _HELD_OUT_SHARE)
    searches = _Searches(inputs, rows, [np.isin(sample.index, f[1].index) for f in folds], seed)
    trials = [searches.try_style(SHARP, count or 1)]
    if trials[0].count == 1:
        trials.append(searches.try_style(SOFT, count or 1))
    trial = trials[-1]
    k = min(count or trial.count, len(trial.partitions)) - 1
    partition = trial.partitions[k]
    if trial.style is SOFT:
        factors = np.geomspace(1, _HARDENING, 4)[1:].tolist()
        sharper = [replace(partition, planes=factor * partition.planes) for factor in factors]
    else:
        # More rows place a boundary more exactly.
        sharpest = np.clip(len(rows) / (100 if rows.classify else 5), SHARP.sharpness, 3_000)
        steps = np.geomspace(SHARP.sharpness, sharpest, 4).tolist()
        sharper = Search(SHARP, searches.groundwork[0], len(rows)).sharpen(partition, steps)
    stages = [(f"the search, at {p.n_regions} regions", p) for p in trial.partitions[1 : k + 1]]
    stages += [(f"sharpening, {n} of {len(sharper)}", p) for n, p in enumerate(sharper, 1)]
    partition = sharper[-1]
    order = np.argsort(-partition.compute_gate(rows.x) @ rows.weights, kind="stable")
    partition = replace(partition, members=partition.members[order]).fill_to(count or 1)
    overlaps = np.pad(trial.measure_overlaps(k + 1)[order], (0, partition.n_regions - k - 1))
    reproducibility = overlaps.tolist() if k else []
    return Regions(partition, reproducibility, _tabulate(trials, trial, k + 1), stages if k else [])


def _drop_far_rows(rows: Dataset) -> Dataset:
    """Without the few farthest rows. One wild cell would flatten a line that is fitted to it."""
    distances = np.abs(rows.x).max(axis=1)
    return rows[distances <= max(_FAR, np.quantile(distances, 1 - _MOST_FAR, method="lower"))]


class _Searches:
    """The main search, of all the rows, and one more without each of the held-out sets."""

    def __init__(self, inputs: Inputs, rows: Rows, held_out: list[NDArray], seed: int) -> None:
        self.inputs, self.rows, self.held_out, self.seed = inputs, rows, held_out, seed
        self.groundwork: dict[int, Groundwork] = {}

    def try_style(self, style: Style, count: int) -> _Trial:
        """Search twice, and then more often if the two have found much the same."""
        search = partial(self._search, style, count)
        found = in_parallel(search, range(2))
        trial = self._compare(style, found)
        is_hopeful = (trial.agreement >= _LEAST_FIRST_AGREEMENT) & (trial.gains > 0)
        if style is SHARP and not is_hopeful.any():
            return trial
        return self._compare(style, found + in_parallel(search, range(2, len(self.held_out) + 1)))

    def _search(self, style: Style, count: int, number: int) -> tuple[Search, list[Mixture]]:
        rows = self.rows
        if number not in self.groundwork:
            if number:
                # Rows that are all of one group serve on both sides.
                held = self.held_out[number - 1]
                others = np.flatnonzero(held if held.all() else ~held)
                rows = rows[create_rng("region search", self.seed, number).permutation(others)]
            self.groundwork[number] = Groundwork(self.inputs, rows)
        most = style.most_rows * (6 if rows.classify else 4) // max(4, len(rows.target))
        search = Search(style, self.groundwork[number], most)
        return search, search.run(count)

    def _compare(self, style: Style, found: list[tuple[Search, list[Mixture]]]) -> _Trial:
        """A search that stopped earlier than the main one stands by its last mixture."""
        rows, length = self.rows, len(found[0][1])
        paths = [(path + path[-1:] * length)[:length] for _, path in found]
        compared = rows.x[:_COMPARED_ROWS]
        choices = np.array([[one.partition.assign(compared) for one in path] for path in paths])
        agreement = np.mean([list(map(adjusted_rand_score, choices[0], c)) for c in choices[1:]], 0)
        repeats = list(zip(found[1:], paths[1:], self.held_out, strict=False))
        errors = np.hstack([s.compute_errors(path, rows[held]) for (s, _), path, held in repeats])
        weights = np.concatenate([rows.weights[held] for *_, held in repeats])
        shares = weights / weights.sum()
        gains = (errors[0] - errors) / (errors[0] @ shares + _NO_ERROR[rows.classify])
        standard_errors = np.sqrt((gains - (gains @ shares)[:, None]) ** 2 @ shares**2)
        partitions = [one.partition for one in paths[0]]
        return _Trial(style, partitions, choices, agreement, gains @ shares, standard_errors)


def _match(chosen: NDArray, other: NDArray, n_regions: int) -> NDArray:
    """Each region's Jaccard index with the most similar region of another search."""
    both = np.zeros((n_regions, other.max() + 1))
    np.add.at(both, (chosen, other), 1)
    return (both / (both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both).clip(1)).max(axis=1)


def _tabulate(trials: list[_Trial], chosen: _Trial, count: int) -> dict[str, list]:
    lines = [
        (trial.style.name, k, *map(float, figures), trial is chosen and k == count)
        for trial in trials
        for k, figures in enumerate(
            zip(trial.gains, trial.standard_errors, trial.agreement, strict=True), 1
        )
    ]
    names = ("boundaries", "n_experts", "gain", "standard_error", "agreement", "chosen")
    return dict(zip(names, map(list, zip(*lines, strict=True)), strict=True))
