"""A greedy search for the best regions, for each number of them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from moe.parallel import stop_if_cancelled
from moe.regions.cuts import PRICE_OF_A_SLOPE, Region, find_cut
from moe.regions.experts import Problem, predict_gain
from moe.regions.groundwork import Groundwork
from moe.regions.partition import Partition, project
from moe.regions.polishing import Mixture, Polish, polish
from moe.regions.rows import Rows
from moe.regions.styles import Style

_LEAST_ROWS, _LEAST_SHARE = 20, 0.05
_LABEL_SHARPNESS = 32.0

# The search stops at a region that adds less than this share of all that was gained, beyond what
# each of its coefficients gains by chance, in nats over all rows.
_NEGLIGIBLE, _BY_CHANCE = 0.02, 0.25

# A plane loses the slopes that are smaller than this share of its largest.
_SMALL_SLOPE = 0.1


class Search:
    """Regions are split one at a time, and then merged again, which repairs early mistakes."""

    def __init__(self, style: Style, groundwork: Groundwork, most_rows: int) -> None:
        self.style, self.groundwork, self.numbers = style, groundwork, groundwork.numbers
        self.problem = groundwork.pose(most_rows, style.n_bends)
        self.x = self.problem.rows.x
        self._start()

    def run(self, count: int = 1) -> list[Mixture]:
        """The mixtures of 1, 2, 3, ... regions: at least `count`, if the rows can be cut so."""
        path, scores, cuts = [self._whole], [self._first_score], []
        least = min(max(_LEAST_ROWS, _LEAST_SHARE * len(self.x)), len(self.x) / (4 * count))
        by_chance = _BY_CHANCE * self._whole.coefficients.size * self.problem.precision
        while len(path) < max(count, self.style.most_regions):
            if not (grown := self._split(path[-1], max(2, round(least)))):
                break
            cuts.append(grown.partition.planes[-1, :-1])
            path.append(self._try_softmax(grown))
            scores.append(self._score(path[-1]))
            negligible = by_chance + _NEGLIGIBLE * (scores[0] - scores[-1])
            if len(path) > max(2, count) and scores[-2] - scores[-1] < negligible:
                break
        if self.style.n_bends and len(path) > 1:
            path = self._revise_terms(path, np.array(cuts))
        for k in range(len(path) - 2, 0, -1):
            path[k] = min(path[k], self._merge(path[k + 1]), key=self._score_with_price)
        return path

    def compute_errors(self, path: list[Mixture], rows: Rows) -> NDArray:
        """Each row's error under its likeliest expert: (mixtures, rows)."""
        problem = Problem(rows, self.problem.terms, self.groundwork.predict_trend(rows))
        errors = [
            problem.compare(one.coefficients)[0][one.partition.assign(rows.x), np.arange(len(rows))]
            for one in path
        ]
        return self.groundwork.damp(np.array(errors))

    def sharpen(self, partition: Partition, sharpnesses: list[float]) -> list[Partition]:
        """Polish at each sharpness in turn, with no penalty on the slopes that are left."""
        free = partition.planes[:, :-1] != 0
        free[:, self.groundwork.inputs.first_label :] = False
        mixture = Mixture(partition, self.problem.fit(partition.compute_gate(self.x)))
        stages = []
        for sharpness in sharpnesses:
            mixture, how = self._plan_polish(mixture, free)
            mixture = polish(self.problem, mixture, replace(how, sharpness=sharpness, sparsity=0))
            stages.append(mixture.partition)
        return stages

    def _start(self) -> None:
        whole = Partition.whole(self.x.shape[1])
        self._whole = Mixture(whole, self.problem.fit(self.problem.everywhere))
        self._first_score = self._score(self._whole)

    def _score(self, mixture: Mixture) -> float:
        return self.problem.score(mixture.partition.compute_gate(self.x), mixture.coefficients)

    def _score_with_price(self, mixture: Mixture) -> float:
        n_slopes = np.count_nonzero(mixture.partition.planes[:, self.numbers])
        return self._score(mixture) + PRICE_OF_A_SLOPE * self.problem.precision * n_slopes

    def _split(self, mixture: Mixture, least: int) -> Mixture | None:
        problem, partition, coefficients = self.problem, mixture.partition, mixture.coefficients
        is_inside = partition.assign(self.x) == np.arange(partition.n_regions)[:, None]
        pulls, curvatures = problem.linearise(is_inside, coefficients)
        cuts = {}
        for k, inside in enumerate(is_inside):
            terms = problem.values[: problem.terms.n_straight, inside]
            own = pulls[k][:, inside], curvatures[k, inside]
            region = Region(self.x[inside], terms, *own, problem.precision)
            if cut := find_cut(region, self.numbers, self.groundwork.labels, least):
                cuts[k] = cut
        if not cuts:
            return None
        k = max(cuts, key=lambda k: cuts[k].gain)
        plane, sharpness = cuts[k].plane, _LABEL_SHARPNESS
        if plane[self.numbers].any():
            sharpness = self.style.sharpness / project(self.x, plane[None, :-1]).std()
        coefficients = np.concatenate([coefficients, coefficients[[k]]])
        return self._polish(Mixture(partition.split(k, sharpness * plane), coefficients))

    def _merge(self, mixture: Mixture) -> Mixture:
        """Join the two regions that lose least by sharing an expert."""
        problem, partition = self.problem, mixture.partition
        hessians, slopes = problem.approximate(partition.compute_gate(self.x), mixture.coefficients)
        apart = predict_gain(problem.add_prior(hessians), slopes)
        a, b = np.triu_indices(partition.n_regions, 1)
        hessians, slopes = problem.add_prior(hessians[a] + hessians[b]), slopes[a] + slopes[b]
        pair = (apart[a] + apart[b] - predict_gain(hessians, slopes)).argmin()
        coefficients = np.delete(mixture.coefficients, b[pair], axis=0)
        coefficients[a[pair]] = np.linalg.solve(hessians[pair], slopes[pair].T).T
        merged = Mixture(partition.merge(a[pair], b[pair]), coefficients)
        return self._try_softmax(self._polish(merged))

    def _try_softmax(self, mixture: Mixture) -> Mixture:
        """Where slanted cuts meet, a plain softmax may draw the regions better."""
        partition = mixture.partition
        slanted = (np.count_nonzero(partition.planes[:, self.numbers], axis=1) > 1).any()
        if partition.n_regions > 2 and partition.is_cut.any() and slanted:
            flat = _imitate_with_softmax(partition, self.x, self.numbers, self.style.sharpness)
            if np.mean(flat.assign(self.x) == partition.assign(self.x)) > 0.7:
                rival = self._polish(replace(mixture, partition=flat))
                return min(mixture, rival, key=self._score_with_price)
        return mixture

    def _plan_polish(self, mixture: Mixture, free: NDArray) -> tuple[Mixture, Polish]:
        """The mixture with its experts refitted, and how to polish it."""
        stop_if_cancelled()
        problem, style, gate = self.problem, self.style, mixture.partition.compute_gate(self.x)
        coefficients, whiteners = problem.improve(gate, mixture.coefficients)
        gain = max(self._first_score - problem.score(gate, coefficients), 1e-3) / (len(gate) - 1)
        # The second term is the size of the noise in a slope's gradient.
        sparsity = style.sparsity * gain + np.sqrt(gain * problem.precision)
        how = Polish(free, style.sharpness, whiteners, gain, sparsity, style.n_steps)
        return replace(mixture, coefficients=coefficients), how

    def _polish(self, mixture: Mixture) -> Mixture:
        """Let every plane that reads a number read them all, and then drop its small slopes."""
        planes, numbers = mixture.partition.planes, self.numbers
        free = np.zeros((len(planes), self.x.shape[1]), bool)
        free[:, numbers] = planes[:, numbers].any(axis=1, keepdims=True)
        mixture = polish(self.problem, *self._plan_polish(mixture, free))

        planes, own = mixture.partition.planes.copy(), self.x[:, numbers]
        sizes = np.abs(planes[:, numbers]) * own.std(axis=0)
        is_small = sizes < _SMALL_SLOPE * sizes.max(axis=1, keepdims=True, initial=0)
        planes[:, -1] += (planes[:, numbers] * is_small) @ own.mean(axis=0)
        planes[:, numbers] *= ~is_small
        return replace(mixture, partition=replace(mixture.partition, planes=planes))

    def _revise_terms(self, path: list[Mixture], cuts: NDArray) -> list[Mixture]:
        """Refit the mixtures with more bends, and a narrow prior on the terms that are of no use.

        Experts may now bend across each slanted cut, so a cut that follows a bend gains nothing.
        """
        slanted = cuts[np.count_nonzero(cuts[:, self.numbers], axis=1) > 1]
        problem = replace(self.problem, terms=self.problem.terms.add_bends(self.x, slanted))
        spare = (0, 0), (0, 0), (0, len(problem.values) - len(self.problem.values))
        starts = [np.pad(one.coefficients, spare) for one in path]
        gates = [one.partition.compute_gate(self.x) for one in path]
        factors = problem.estimate_widths(gates[-1], starts[-1], problem.terms.groups)
        self.problem = replace(problem, terms=problem.terms.widen(factors))
        self._start()
        refitted = [
            Mixture(one.partition, self.problem.fit(gate, start / factors.clip(1), rounds=1))
            for one, gate, start in list(zip(path, gates, starts, strict=True))[1:]
        ]
        return [self._whole, *refitted[:-1], self._polish(refitted[-1])]


def _imitate_with_softmax(
    partition: Partition, x: NDArray, numbers: NDArray, sharpness: float
) -> Partition:
    """A linear softmax with about the same regions, by linear discriminant analysis."""
    gate, own = partition.compute_gate(x), x[:, numbers]
    centre, covariance = own.mean(axis=0), np.cov(own.T)
    means = gate @ (own - centre) / (gate.sum(axis=1, keepdims=True) + 1)
    slopes = np.linalg.solve(covariance + 0.05 * np.diag(np.diag(covariance)), means.T).T
    planes = np.zeros((len(gate), x.shape[1] + 1))
    planes[:, numbers] = slopes
    planes[:, -1] = np.log(gate.mean(axis=1) + 1e-3) / 2 - np.vecdot(slopes, means / 2 + centre)
    planes -= planes.mean(axis=0)
    spread = np.sqrt(project(x, planes[:, :-1]).var(axis=1).mean()) + 1e-9
    return Partition.of_softmax(sharpness * planes / spread)
