"""Sliding-window UCB with a little uniform choice, as in Agent57 (Badia et al. 2020)."""

from collections import deque

import numpy as np

_WINDOW = 160  # episodes
_UNIFORM = 0.1
_OPTIMISM = 0.5


class Bandit:
    def __init__(self, n_arms: int, rng: np.random.Generator) -> None:
        self._n_arms = n_arms
        self._rng = rng
        self._recent: deque[tuple[int, float]] = deque(maxlen=_WINDOW)

    def pick(self) -> int:
        if not self._recent or self._rng.random() < _UNIFORM:
            return int(self._rng.integers(self._n_arms))
        arms, returns = map(np.array, zip(*self._recent, strict=True))
        counts = np.bincount(arms, minlength=self._n_arms)
        if not counts.all():
            return int(self._rng.choice(np.flatnonzero(counts == 0)))
        # Returns count by their place in the window's range, so that their scale doesn't matter.
        places = (returns - returns.min()) / (np.ptp(returns) or 1)
        return int(np.argmax(np.bincount(arms, places) / counts + _OPTIMISM / np.sqrt(counts)))

    def update(self, arm: int, episode_return: float) -> None:
        self._recent.append((arm, episode_return))
