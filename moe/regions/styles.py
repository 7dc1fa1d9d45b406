"""The two kinds of region that are searched for."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Style:
    """How regions of one kind are found, and what each must show.

    Attributes:
        n_bends: in how many numbers each expert may bend.
        sharpness, n_steps: as in `Polish`.
        sparsity: the share of a plane's gain that a unit of its slopes' summed sizes costs.
        most_regions: where the search stops, unless it is asked for more.
        most_rows: how many rows a regression reads. Classes say less, and get more.
        least_agreement: the mean adjusted Rand index with the repeated searches, for two regions
            and for more.
        least_gain: the share of one region's held-out error that each further one must remove.
        price: of many unrelated regimes, the k-th explains 1 / k(k − 1) of what all of them do.
            From the third on, a region must reach this multiple of that.
    """

    name: str
    n_bends: int
    sharpness: float
    n_steps: int
    sparsity: float
    most_regions: int
    most_rows: int
    least_agreement: tuple[float, float]
    least_gain: float
    price: float


# Regimes, where the law changes abruptly: no smooth bend within a region can stand in for them.
SHARP = Style(
    name="sharp",
    n_bends=10,
    sharpness=32,
    n_steps=25,
    sparsity=0.3,
    most_regions=8,
    most_rows=4_000,
    least_agreement=(0.9, 0.9),
    least_gain=0.005,
    price=0.25,
)

# Zones of one smooth law, in which its slopes differ. Soft boundaries follow the noise least. A
# curve can be divided without end, so a further zone has a higher price.
SOFT = Style(
    name="soft",
    n_bends=0,
    sharpness=3,
    n_steps=50,
    sparsity=0.15,
    most_regions=4,
    most_rows=8_000,
    least_agreement=(0.7, 0.8),
    least_gain=0.01,
    price=1.2,
)
