"""Every seed derives from the root seed, a purpose and a counter. All are below 2^31, for ALE."""

import contextlib
import random
from collections.abc import Iterator
from typing import Literal

import numpy as np

Purpose = Literal["search", "confirm", "compare", "evaluate"]
_BLOCK = 2**29
_BLOCKS = {"search": 0, "confirm": 1, "compare": 2, "evaluate": 3}
_HALF = 2**30


def trial_seed(root: int, purpose: Purpose, counter: int, *, series: int = 0) -> int:
    """Return the seed of a trial.

    Each purpose owns a block of the seeds and counts through it, so none is ever used twice.
    Another `series` starts the count somewhere else in the block.
    """
    block = _BLOCKS[purpose]
    start = int(np.random.SeedSequence([root, block, series]).generate_state(1)[0])
    return block * _BLOCK + (start + counter) % _BLOCK


def env_seeds(seed: int, n_envs: int, *, evaluation: bool = False, start: int = 0) -> list[int]:
    """Return seeds for one trial's environments. Evaluation has the upper half of the range.

    `start` is the step that a trial resumes from, so that it doesn't see its first episodes again.
    """
    draws = generator(seed, "envs", start).choice(_HALF, n_envs, replace=False)
    return (draws + evaluation * _HALF).tolist()


def generator(seed: int, name: str, *counters: int) -> np.random.Generator:
    """Return an independent random stream for one named use of a seed."""
    return np.random.default_rng([seed, int.from_bytes(name.encode()), *counters])


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators, which many users' environments draw from."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
