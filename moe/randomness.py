"""Random streams that are independent of any stream that made a user's data.

With `default_rng(seed)`, a random subset of rows drawn from `default_rng(seed)` would be a cut on
their first variable. Each purpose therefore has a stream of its own.
"""

import numpy as np


def create_rng(purpose: str, *seeds: int | None) -> np.random.Generator:
    """Create the generator for `purpose` and `seeds`. A seed of None gives fresh entropy."""
    entropy = None if None in seeds else [0, *(int(seed or 0) for seed in seeds)]
    sequence = np.random.SeedSequence(entropy, spawn_key=tuple(f"moe/{purpose}".encode()))
    return np.random.Generator(np.random.PCG64(sequence))


def resolve_rng(
    purpose: str, random_state: int | np.random.Generator | None
) -> np.random.Generator:
    """Use a caller's generator as it is, or create one from a caller's seed."""
    if random_state is None or isinstance(random_state, int | np.integer):
        return create_rng(purpose, random_state)
    return np.random.default_rng(random_state)


def derive_seed(purpose: str, *seeds: int | None) -> int:
    """Derive an integer `random_state` for a library that creates its own generator."""
    return int(create_rng(purpose, *seeds).integers(2**31))
