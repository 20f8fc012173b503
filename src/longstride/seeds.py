"""Derive every seed from a study's root seed, a purpose and a counter.

All seeds are below 2^31, which the Atari emulator requires.
"""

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
    """Return the seed of the trial that has the number `counter` among those of one purpose.

    Each purpose owns a block of the seeds and counts through it, so a confirmation never reuses a
    seed of the search. The count starts at a place that depends on the study's `root` seed and on
    `series`.
    """
    block = _BLOCKS[purpose]
    start = int(np.random.SeedSequence([root, block, series]).generate_state(1)[0])
    return block * _BLOCK + (start + counter) % _BLOCK


def env_seeds(seed: int, n_envs: int, *, evaluation: bool = False, start: int = 0) -> list[int]:
    """Return `n_envs` distinct seeds for the environments of the trial that has this `seed`.

    Training draws from the lower half of the range and evaluation from the upper half, so the two
    never share a seed. Each `start` gives different seeds. A resumed trial passes its step count,
    so that it doesn't see its first episodes again.
    """
    draws = generator(seed, "envs", start).choice(_HALF, n_envs, replace=False)
    return (draws + evaluation * _HALF).tolist()


def generator(seed: int, name: str, *counters: int) -> np.random.Generator:
    """Return a random generator that is independent for each seed, name of a use, and counters."""
    return np.random.default_rng([seed, int.from_bytes(name.encode()), *counters])


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators of `random` and NumPy for a block, and then restore them.

    Many users' environments draw from those generators.
    """
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
