"""Whether any mixture of the simulated classes has the measured events' probabilities."""

import numpy as np

from moe.nature.agreement import check_agreement
from moe.nature.events import Measured, Simulated
from moe.nature.grid import Grid
from moe.parallel import serial_algebra
from moe.physics.composition.events import Events

_LEAST_EVENTS = 100


def compute_goodness(events: Events, simulated: Events) -> float:
    """The p-value. The fit itself matches only the mean probabilities, and this their spread."""
    if min(len(events), len(simulated)) < _LEAST_EVENTS:
        return np.nan
    # A simulated row has the answer of one network, so a measured row gets one too.
    each = events.probabilities.reshape(len(events), -1, events.probabilities.shape[-1])
    own = each[np.arange(len(each)), np.arange(len(each)) % each.shape[1]]
    measured = Measured(np.zeros(len(own)), own, len(own) * events.shares, None)
    zeros, groups = np.zeros(len(simulated)), simulated.groups
    known = Simulated(
        estimate=zeros,
        probabilities=simulated.probabilities,
        weight=simulated.shares,
        x=None,
        value=zeros,
        kind=np.asarray(simulated.true),
        unit=np.arange(len(zeros)) if groups is None else np.asarray(groups),
        passed=zeros == 0,
    )
    with serial_algebra:
        return check_agreement(known, measured, Grid.for_ratio(known)).p_value
