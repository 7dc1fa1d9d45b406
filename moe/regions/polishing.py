"""Moving the boundaries and the experts together, to lower the specialising loss."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from moe.regions.experts import Problem
from moe.regions.partition import Partition

# The penalty on a slope's size is rounded off within this distance of 0.
_ROUNDING = 0.03


@dataclass(frozen=True)
class Mixture:
    """Regions, and the coefficients of their simple experts."""

    partition: Partition
    coefficients: NDArray


@dataclass(frozen=True)
class Polish:
    """How a mixture is polished. A plane may turn and shift, but has a given sharpness.

    Attributes:
        free: (planes, columns): the slopes that may change. A plane with none stays as it is.
        sharpness: the standard deviation of the rows' distances from a plane.
        whiteners: of the experts' coefficients, as `Problem.improve` gives them.
        gain: roughly what one plane is worth, which sets the length of the first step.
        sparsity: the penalty on the sizes of a plane's standardised slopes.
    """

    free: NDArray
    sharpness: float
    whiteners: NDArray
    gain: float
    sparsity: float
    n_steps: int


def polish(problem: Problem, start: Mixture, how: Polish) -> Mixture:
    """The mixture after some steps of L-BFGS."""
    if not how.free.any():
        return start
    objective = Objective(problem, start, how)
    options = {"maxfun": how.n_steps, "ftol": 1e-5, "maxcor": 8}
    found = minimize(objective, objective.origin, jac=True, method="L-BFGS-B", options=options)
    return objective.make_mixture(found.x)


class Objective:
    """The loss and its gradient, in coordinates where it curves about equally in all directions."""

    def __init__(self, problem: Problem, start: Mixture, how: Polish) -> None:
        self.problem, self.start, self.how = problem, start, how
        partition, x = start.partition, problem.rows.x
        self.moving, self.columns = how.free.any(axis=1), np.flatnonzero(how.free.any(axis=0))
        self.free = np.pad(how.free[self.moving][:, self.columns], ((0, 0), (0, 1)), "maximum")
        self.penalties = how.sparsity * self.free
        self.penalties[:, -1] = 0

        own = x[:, self.columns]
        self.centre, self.scale = own.mean(axis=0), own.std(axis=0) + 1e-6
        self.z = np.vstack([((own - self.centre) / self.scale).T, problem.everywhere])
        covariance = np.atleast_2d(np.cov(self.z[:-1]))
        self.covariance = np.pad(covariance + 1e-6 * np.eye(len(covariance)), (0, 1))
        # The planes of a softmax share one scale, and each cut has its own.
        shared = ~partition.is_cut[self.moving]
        self.averaging = np.diag(~shared) + np.outer(shared, shared) / max(1, shared.sum())
        slopes = partition.planes[self.moving][:, self.columns]
        intercepts = partition.planes[self.moving, -1] + slopes @ self.centre
        self.first = np.column_stack([slopes * self.scale, intercepts])
        self.first /= self._find_norms(self.first)
        self.distances = partition.measure(x)

        self.stride = min(0.5 / np.sqrt(how.gain), 5)
        self.origin = np.zeros(self.free.sum() + start.coefficients.size)

    def __call__(self, vector: NDArray) -> tuple[float, NDArray]:
        problem, partition, moving = self.problem, self.start.partition, self.moving
        planes, norms, coefficients = self._unpack(vector)
        distances = self.distances[moving] = (self.how.sharpness * planes).astype("f") @ self.z
        cells, softplus = partition.weigh_cells(self.distances)
        errors, residuals = problem.compare(coefficients)
        by_cell = cells * (partition.members.T @ (errors * problem.shares))
        by_row = by_cell.sum(axis=0)
        loss, per_error, per_residual = problem.to_nats(float(by_row.sum(dtype=float)))
        sizes = np.sqrt(planes**2 + _ROUNDING**2)
        loss += np.vdot(self.penalties, sizes) + problem.penalise(coefficients)

        on_logits = by_cell - cells * by_row
        sigmoid = np.exp(np.maximum(distances - softplus[moving], -30))
        on_distances = partition.above[:, moving].T @ on_logits
        on_distances -= sigmoid * (partition.cut_by[:, moving].T @ on_logits)
        on_planes = per_error * self.how.sharpness * (on_distances @ self.z.T)
        on_planes = on_planes + self.penalties * planes / sizes
        along = self.averaging @ (on_planes * planes).sum(axis=1)
        on_planes = (on_planes - along[:, None] * (planes @ self.covariance)) / norms

        shares = partition.members @ cells * (per_residual * problem.shares)
        on_experts = (
            problem.compute_gradient(shares, residuals, coefficients) @ self.how.whiteners.mT
        )
        return loss, np.concatenate([self.stride * on_planes[self.free], on_experts.ravel()])

    def make_mixture(self, vector: NDArray) -> Mixture:
        standard, _, coefficients = self._unpack(vector)
        standard *= self.how.sharpness
        slopes, planes = standard[:, :-1] / self.scale, self.start.partition.planes.copy()
        planes[np.ix_(self.moving, self.columns)] = slopes
        planes[self.moving, -1] = standard[:, -1] - slopes @ self.centre
        return Mixture(replace(self.start.partition, planes=planes), coefficients)

    def _unpack(self, vector: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The moving planes at a sharpness of 1, their norms before that, and the coefficients."""
        turns, moves = np.split(vector, [self.free.sum()])
        planes = self.first.copy()
        planes[self.free] += self.stride * turns
        norms, coefficients = self._find_norms(planes), self.start.coefficients
        moves = moves.reshape(coefficients.shape) @ self.how.whiteners
        return planes / norms, norms, coefficients + moves

    def _find_norms(self, planes: NDArray) -> NDArray:
        return np.sqrt(self.averaging @ (planes @ self.covariance * planes).sum(axis=1))[:, None]
