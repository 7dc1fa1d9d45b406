"""Regions as unions of cells, which are bounded by soft planes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Partition:
    """The regions of a gate.

    Each plane gives a row a signed distance u. A cell's logit is a sum of terms u and
    −softplus(u), and a softmax over the cells is summed within each region. That one form holds a
    tree of soft cuts, since log sigmoid(u) = u − softplus(u), and a plain linear softmax too.

    Attributes:
        planes: (planes, columns + 1): the slopes on the encoded columns, and then the intercept.
        above: (cells, planes): 1 where the cell's logit has the term u.
        cut_by: (cells, planes): 1 where it has the term −softplus(u).
        members: (regions, cells): 1 where the cell belongs to the region.
    """

    planes: NDArray
    above: NDArray
    cut_by: NDArray
    members: NDArray

    def __post_init__(self) -> None:
        # Products with these would otherwise turn the rows into double precision.
        for name in ("above", "cut_by", "members"):
            object.__setattr__(self, name, getattr(self, name).astype("float32", copy=False))

    @classmethod
    def whole(cls, n_columns: int) -> "Partition":
        """One region that holds every row."""
        return cls(np.zeros((0, n_columns + 1)), np.zeros((1, 0)), np.zeros((1, 0)), np.eye(1))

    @classmethod
    def of_softmax(cls, planes: NDArray) -> "Partition":
        """A region for each plane, in which that plane is the highest."""
        identity = np.eye(len(planes))
        return cls(planes, identity, 0 * identity, identity)

    @property
    def n_regions(self) -> int:
        return len(self.members)

    @property
    def is_cut(self) -> NDArray:
        """Which planes cut cells in two, where the others compete in a softmax."""
        return self.cut_by.sum(axis=0) > 0

    def measure(self, x: NDArray) -> NDArray:
        """The distance of each row from each plane: (planes, rows)."""
        planes = self.planes.astype(x.dtype)
        return project(x, planes[:, :-1]) + planes[:, -1:]

    def weigh_cells(self, distances: NDArray) -> tuple[NDArray, NDArray]:
        """Each cell's weight, (cells, rows), and the softplus of the distances."""
        # This is several times as fast as `np.logaddexp`.
        softplus = np.maximum(distances, np.log(1 + np.exp(distances.clip(-30, 30))))
        return softmax(self.above @ distances - self.cut_by @ softplus), softplus

    def compute_gate(self, x: NDArray) -> NDArray:
        """Each region's weight: (regions, rows)."""
        return self.members @ self.weigh_cells(self.measure(x))[0]

    def assign(self, x: NDArray) -> NDArray:
        """Each row's likeliest region."""
        return self.compute_gate(x).argmax(axis=0)

    def fill_to(self, count: int) -> "Partition":
        """With empty regions added, up to this number."""
        missing = max(0, count - self.n_regions)
        return replace(self, members=np.pad(self.members, ((0, missing), (0, 0))))

    def split(self, region: int, plane: NDArray) -> "Partition":
        """The part of a region that lies above the plane becomes a new, last region."""
        inside = self.members[region] > 0
        n_new = inside.sum()
        is_new = np.repeat([0.0, 1.0], [len(inside), n_new])
        above = np.column_stack([np.vstack([self.above, self.above[inside]]), is_new])
        cut_by = np.vstack([self.cut_by, self.cut_by[inside]])
        cut_by = np.column_stack([cut_by, np.concatenate([inside, np.ones(n_new)])])
        members = np.vstack([np.pad(self.members, ((0, 0), (0, n_new))), is_new])
        return Partition(np.vstack([self.planes, plane]), above, cut_by, members)

    def merge(self, kept: int, absorbed: int) -> "Partition":
        """Two regions become one. A cut that no longer parts any regions is dropped."""
        members = self.members.copy()
        members[kept] += members[absorbed]
        merged = replace(self, members=np.delete(members, absorbed, axis=0))
        for plane in np.flatnonzero(self.is_cut)[::-1]:
            merged = merged._drop_if_idle(plane)
        return merged

    def _drop_if_idle(self, plane: int) -> "Partition":
        cut = self.cut_by[:, plane] > 0
        upper = cut & (self.above[:, plane] > 0)
        if self.members[:, cut].any(axis=1).sum() > 1 or self.cut_by[cut, plane + 1 :].any():
            return self
        above, cut_by = (np.delete(part[~upper], plane, 1) for part in (self.above, self.cut_by))
        return Partition(np.delete(self.planes, plane, 0), above, cut_by, self.members[:, ~upper])


def project(x: NDArray, slopes: NDArray) -> NDArray:
    """`slopes @ x.T`, without reading the columns of a wide table that have no slope."""
    used = np.flatnonzero(slopes.any(axis=0))
    return slopes[:, used] @ x[:, used].T


def softmax(logits: NDArray, axis: int = 0) -> NDArray:
    """A softmax whose smallest values stay clear of subnormal numbers, which are slow."""
    weights = np.exp(np.maximum(logits - logits.max(axis=axis, keepdims=True), -30))
    return weights / weights.sum(axis=axis, keepdims=True)
