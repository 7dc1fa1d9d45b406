"""The rows on which the gates of a Keras model are shown, as tables of named features."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.backend import Tree
from moe.errors import InputError
from moe.randomness import create_rng
from moe.training.batches import map_arrays

_MOST_ROWS, _MOST_CELLS, _MOST_FEATURES = 2_000, 2**21, 1_000


@dataclass(frozen=True)
class Examples:
    """Arrays, or lists or dicts of them, with the rows in random order.

    Attributes:
        keys: those of a dict of inputs, in the user's order, which `feature_names` follow.
    """

    x: Tree
    y: Tree
    sources: NDArray | None
    feature_names: list[str] | None
    keys: list[str]

    @classmethod
    def sample(cls, x: Any, y: Any, sources: Any, names: Sequence[str] | None) -> "Examples":
        names = getattr(x, "columns", None) if names is None else names
        keys = list(x) if isinstance(x, dict) else []
        x, y = (part if part is None else map_arrays(np.asarray, part) for part in (x, y))
        first, *others = arrays = keras.tree.flatten(x)
        if first.dtype == object and not first.ndim:
            raise InputError(f"x_val must be arrays, not a {type(first.item()).__name__}.")
        sources = None if sources is None else np.asarray(sources)
        for name, given in (("x_val", others), ("y_val", y), ("sources", sources)):
            for array in (one for one in keras.tree.flatten(given) if one is not None):
                if len(array) != len(first):
                    raise InputError(f"{name} has {len(array)} rows, but x_val has {len(first)}.")
        cells = sum(array[0].size for array in arrays)
        channels = sum(array.shape[-1] if array.ndim > 2 else 1 for array in arrays)
        if names is not None and len(names) not in (cells, channels):
            raise InputError(f"feature_names has {len(names)} names for {cells} features.")
        whole = cls(x, y, sources, None if names is None else list(map(str, names)), keys)
        most = int(np.clip(_MOST_CELLS // cells, 64, _MOST_ROWS))
        return whole[create_rng("callback sample").permutation(len(first))[:most]]

    def __len__(self) -> int:
        return len(keras.tree.flatten(self.x)[0])

    def __getitem__(self, rows: NDArray | slice) -> "Examples":
        x, y, sources = keras.tree.map_structure(
            lambda array: array if array is None else array[rows], (self.x, self.y, self.sources)
        )
        return replace(self, x=x, y=y, sources=sources)

    def tabulate(self, places: tuple[NDArray, ...], positions: tuple[int, ...]) -> pd.DataFrame:
        """The inputs at these places.

        Args:
            places: the numbers of the rows, and then those along each further axis of a gate.
            positions: the lengths of those axes. An input that has them gives its values at each
                place, and any other its whole row.
        """
        parts: list[NDArray] = []
        names: list[str] = []
        is_truncated = False
        inputs = keras.tree.flatten_with_path(self.x)
        if self.keys:
            inputs = sorted(inputs, key=lambda one: self.keys.index(one[0][0]))
        for path, array in inputs:
            has_positions = array.shape[1 : 1 + len(positions)] == positions
            if has_positions:
                part = array[places].reshape(len(places[0]), -1)
            else:
                # Beside many positions, an image's pixels would only repeat themselves.
                part = array.reshape(len(array), -1)[:, :_MOST_FEATURES][places[0]]
                is_truncated |= array[0].size > _MOST_FEATURES
            stem = str(path[-1]) if path and isinstance(path[-1], str) else ""
            own = [stem] if part.shape[1] == 1 else [f"{stem}_{k}" for k in range(part.shape[1])]
            names += own if stem else [f"x{len(names) + k}" for k in range(part.shape[1])]
            parts.append(part)
        if self.feature_names is not None and len(self.feature_names) == len(names):
            names = self.feature_names
        elif self.feature_names is not None:
            warnings.warn(
                f"GatingBoard ignores the {len(self.feature_names)} feature_names for a gate with "
                f"{len(names)} features.",
                stacklevel=2,
            )
        if is_truncated or len(names) > _MOST_FEATURES:
            warnings.warn(
                f"GatingBoard analyzes only the first {_MOST_FEATURES:,} features of x_val.",
                stacklevel=2,
            )
        table = pd.DataFrame(np.hstack(parts), columns=names).iloc[:, :_MOST_FEATURES]
        axes = (
            ["position"]
            if len(positions) == 1
            else [f"axis {k + 1}" for k in range(len(positions))]
        )
        return table.assign(
            **{a: p for a, p in zip(axes, places[1:], strict=True) if a not in table}
        )
