"""A model's answers in the units of training, for the functions of `moe.inspection`."""

import pandas as pd
from numpy.typing import NDArray

from moe.data.schema import Schema
from moe.data.targets import Classes
from moe.inspection import Account, GateView


class ModelView(GateView):
    """An estimator's view, which a notebook displays as the account of its gate."""

    def __repr__(self) -> str:
        return f"<view of {self.subject}, with {self.n_experts} experts>"

    def _repr_html_(self) -> str:
        return Account(self)._repr_html_()


def make_view(
    schema: Schema,
    table: pd.DataFrame | NDArray,
    gate: NDArray,
    experts: NDArray,
    y: NDArray | None,
    weights: NDArray | None,
    sources: NDArray | None,
) -> GateView:
    """The view of these rows, from their encoded targets and the experts' decoded answers."""
    target, classes, outputs = schema.target, None, schema.target.names
    if isinstance(target, Classes):
        classes = [str(label) for label in target.labels]
        y = None if y is None else y[:, 0].astype(int)
    else:
        y, outputs = None if y is None else target.decode(y), target.training_names
    names = schema.expert_names if len(schema.expert_names) == gate.shape[1] else None
    inputs = schema.features.to_frame(table)
    # Regions are told in terms of the features. The predictions stand in where there are none.
    features = inputs.drop(columns=list(schema.features.predictions))
    features = features if features.size else inputs
    dates = tuple(name for name, kind in schema.features.times.items() if kind != "duration")
    named = outputs[0], classes, sources, weights, names, outputs, dates
    is_log = not isinstance(target, Classes) and target.log
    return ModelView(features, gate, experts, y, *named, inputs=inputs, log_target=is_log)
