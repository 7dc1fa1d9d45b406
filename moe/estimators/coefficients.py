"""Linear experts' weights in the data's own units."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.data.targets import Classes
from moe.estimators.predictor import Predictor
from moe.layers import Network
from moe.layers.flat import unflatten


def tabulate_coefficients(predictor: Predictor) -> pd.DataFrame:
    features, target = predictor.schema.features, predictor.schema.target
    network, pooling, names = predictor.ensemble.network, predictor.pooling, features.encoded_names
    each = [
        _tabulate(network, row, len(names)) for row in np.asarray(predictor.ensemble.get_stack())
    ]
    table = np.mean([one[order] for one, order in zip(each, pooling.order, strict=True)], axis=0)
    intercepts, slopes, numeric = table[:, :1], table[:, 1:], len(features.numeric)
    slopes[:, :numeric] /= np.array(features.scale)[:, None]
    intercepts -= np.array(features.centre)[None] @ slopes[:, :numeric]
    if isinstance(target, Classes):
        slopes, intercepts = pooling.power * slopes, pooling.power * intercepts
        outputs = target.labels
    else:
        slopes, intercepts, outputs = slopes * target.scale, target.decode(intercepts), target.names
    table = np.concatenate([intercepts, slopes], axis=1).transpose(0, 2, 1)
    index = pd.MultiIndex.from_product([range(len(table)), outputs], names=["expert", "output"])
    frame = pd.DataFrame(table.reshape(len(index), -1), index, ["intercept", *names])
    return frame.droplevel("output") if len(outputs) == 1 else frame


def _tabulate(network: Network, vector: NDArray, n_inputs: int) -> NDArray:
    """(experts, 1 + inputs, units) for one set of the network's weights, the intercept first."""
    values = dict(zip(map(id, network.weights), unflatten(vector, network.weights), strict=True))
    tables = []
    for owner in network.experts if isinstance(network.experts, list) else [network]:
        kernel, bias = (values[id(weight)] for weight in owner.experts.weights)
        table = np.zeros((len(kernel), 1 + n_inputs, kernel.shape[-1]))
        table[:, :1] = bias
        table[:, 1 + np.array(owner.expert_features or range(n_inputs))] = kernel
        tables.append(table)
    return np.concatenate(tables)
