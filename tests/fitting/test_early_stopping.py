import pytest

from moe.fitting.early_stopping import History


def count_epochs(errors, n_epochs=24):
    """After how many of these epochs training stops, or None if it goes on."""
    counts = range(1, len(errors) + 1)
    return next((n for n in counts if History(errors=errors[:n]).has_stalled(n_epochs)), None)


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        pytest.param([1, 1.1, 1.2, 1.3], 3, id="overfits at once"),
        pytest.param([1] * 9, 7, id="flat"),
        pytest.param([1, 1.002, 1.004, 1.006, 1.008, 0.5, 0.4], None, id="leaves a plateau"),
        pytest.param([1, 1.3, 1.2, 1.1, 0.9], None, id="recovers"),
        pytest.param([*range(12, 0, -1), *range(2, 12)], 17, id="overfits late"),
    ],
)
def test_patience_is_short_only_while_the_error_rises(errors, expected):
    assert count_epochs(errors) == expected
