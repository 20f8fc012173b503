"""Measure the default search's own computing time, and how often it falsely says `helps`.

python -m benchmarks.search.overhead
"""

import logging
import time

import numpy as np

import longstride
from longstride.search.strategy import SearchSpace
from longstride.search.surrogate import MacroSurrogate

SEARCHES = 400


def slowest_batch(runs: int) -> float:
    """Return the most seconds that proposing a batch takes, in a search of this many runs."""
    rng = np.random.default_rng(0)
    strategy, slowest = MacroSurrogate(SearchSpace(n_actions=18, max_length=12), rng), 0.0
    for _ in range(runs // 4):
        started = time.perf_counter()
        macros = strategy.ask()
        slowest = max(slowest, time.perf_counter() - started)
        strategy.tell(macros, [macro.count(0) / len(macro) + rng.normal() for macro in macros])
    return slowest


def noise(macro: tuple[int, ...], seed: int) -> float:
    """Return a random score, as a fitness function under which no macro has any effect."""
    return np.random.default_rng([seed, len(macro), *macro]).normal()


if __name__ == "__main__":
    logging.disable()
    print(f"Slowest batch of 300 runs, 18 actions and length 12: {slowest_batch(300):.2f} s")
    options = {"budget": 24, "max_length": 3, "progress": False}
    found = [longstride.optimize(noise, 3, seed=seed, **options) for seed in range(SEARCHES)]
    helps = sum(each.verdict == "helps" for each in found)
    print(f"Where no macro has any effect, `helps` in {helps} of {SEARCHES} searches")
