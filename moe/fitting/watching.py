"""Following an estimator's fit in TensorBoard.

Errors are logged as they come. The gate's history is kept as weights and replayed at the end, on
the rows of the account, so that its curves and its film agree with all else that is said.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from moe.data.encoded import Dataset
from moe.data.schema import Schema
from moe.files import PathLike
from moe.fitting.calibration import compute_errors
from moe.fitting.components import Components, Forward
from moe.fitting.pooling import Pooled, Pooling
from moe.inspection import Account
from moe.inspection.board import Frame, GateLog, is_due, unused_folder
from moe.inspection.events import RunLog
from moe.layers import Network
from moe.regions.partition import Partition

_SCORED_ROWS = 1_000


@dataclass(frozen=True)
class OpenRun:
    """As an estimator's `logdir`: a run's folder, to which the caller will add the account."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)


@dataclass
class GateHistory:
    """The stages of any search for regions, and then one network's weights at some steps."""

    stages: list[tuple[str, Partition]] = field(default_factory=list)
    network: Network | None = None
    weights: list[tuple[int, str, NDArray]] = field(default_factory=list)

    @property
    def last_step(self) -> int:
        return self.weights[-1][0] if self.weights else 0

    def replay(self, x: NDArray, final: NDArray, are_given: bool) -> Iterator[Frame]:
        """The gate on these encoded rows before the last step, in the columns of the `final`."""
        if self.network is None or final.shape[1] == 1:
            return
        if self.stages:
            yield Frame(0, "before the search for regions", np.full_like(final, 1 / len(final.T)))
            for step, (caption, partition) in enumerate(self.stages, 1):
                gate = partition.compute_gate(x).T
                gate = np.pad(gate, ((0, 0), (0, final.shape[1] - gate.shape[1])))
                yield Frame(step, caption, gate[:, _match_columns(gate, final)])
            gates = [final] * len(self.weights)
        else:
            forward = Forward(self.network)
            gates = [_pool(self.network, forward(w[None], x)).gate for *_, w in self.weights]
        # Networks that train apart number their experts alike only where the experts are given.
        order = slice(None) if are_given else _match_columns(gates[-1], final)
        for (step, caption, _), gate in zip(self.weights[:-1], gates, strict=False):
            yield Frame(step, caption, gate[:, order])


class Watch:
    """Follows the first network that asks. Its steps count on from the stages of any search."""

    def __init__(self, logdir: PathLike, schema: Schema) -> None:
        self.log, self.schema = GateLog(RunLog(unused_folder(logdir))), schema
        self.history = GateHistory()

    def follow(self, network: Network, training: Dataset, held_out: Dataset | None) -> bool:
        """Begin to follow a network on these rows, unless another has been followed."""
        if self.history.network is not None:
            return False
        self.history.network, self._rows = network, {"training": training.sample(_SCORED_ROWS)}
        self._rows |= {"validation": held_out.sample(_SCORED_ROWS)} if held_out else {}
        return True

    def keep(self, step: int, weights: NDArray) -> None:
        """Keep the network's weights after this many steps."""
        caption = f"step {step:,}" if step else "before the first step"
        if self.history.stages:
            caption = f"the experts train, {caption}"
        self.history.weights.append((self._first_step + step, caption, weights))

    def log_epoch(
        self,
        epoch: int,
        step: int,
        is_last: bool,
        loss: float,
        weights: NDArray,
        predict: Callable[[NDArray], Components],
    ) -> None:
        self.log.add_scalars(self._first_step + step, {"loss": loss})
        if not (is_last or is_due(epoch)):
            return
        self.keep(step, weights)
        for name, rows in self._rows.items():
            error = {f"error/{name}": self._measure_error(predict(rows.x), rows)}
            about = f"Of the first network alone, on {len(rows):,} of its {name} rows."
            self.log.add_scalars(self._first_step + step, error, about)

    @property
    def _first_step(self) -> int:
        return len(self.history.stages) + 1 if self.history.stages else 0

    def _measure_error(self, found: Components, rows: Dataset) -> float:
        """The log loss, or the RMSD in the units of training."""
        prediction, target = found.predictions[:, 0], self.schema.target
        if found.classify:
            return float(np.average(compute_errors(prediction, rows.y, True), weights=rows.weight))
        squares = ((target.decode(prediction) - target.decode(rows.y)) ** 2).mean(axis=1)
        return float(np.sqrt(np.average(squares, weights=rows.weight)))


def log_gate(
    run: RunLog, account: Account, schema: Schema, history: GateHistory, is_subject: bool = True
) -> None:
    """Log how an estimator's gate formed, and then its account."""
    view = account.view
    assert view.inputs is not None
    log = GateLog(run, view.expert_names, is_subject=is_subject)
    x, shares = schema.features.encode(view.inputs.iloc[view.shown]), view.row_shares[view.shown]
    for frame in history.replay(x, view.gate[view.shown], bool(view.expert_names)):
        log.add_frame(frame, shares / shares.sum())
    log.finish(history.last_step, account)


def _pool(network: Network, found: Components) -> Pooled:
    n_experts = found.log_gate.shape[-1] // network.n_components
    pooling = Pooling.of([1.0], n_experts, network.n_components)
    return pooling(found.map(lambda part: part.astype(float)))


def _match_columns(gate: NDArray, final: NDArray) -> NDArray:
    """For each column of the final gate, the column that is most like it."""
    # Where nothing tells the columns apart, they keep their order.
    likeness = final.T @ gate / len(gate) + 1e-6 * np.eye(gate.shape[1])
    return linear_sum_assignment(likeness, maximize=True)[1]
