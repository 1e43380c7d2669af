"""Selection of a step's examples from the step number alone."""

from functools import lru_cache

import numpy as np

from leafscope.core.types import Array


def get_shuffled_indices(count: int, seed: int, positions: range) -> list[int]:
    """Return the indices at `positions` in an endless series of permutations of `count` items."""
    return [int(_get_permutation(count, seed, p // count)[p % count]) for p in positions]


def get_batch_positions(batch_size: int, step: int, rank: int, world_size: int) -> range:
    """Return the positions, in the series of all examples, that process `rank` loads at `step`."""
    return range(step * batch_size + rank, (step + 1) * batch_size, world_size)


@lru_cache(maxsize=2)
def _get_permutation(count: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(count)
