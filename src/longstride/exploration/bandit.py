"""Sliding-window UCB with a little uniform choice, as in Agent57 (Badia et al. 2020)."""

from collections import deque

import numpy as np

_WINDOW = 160  # how many of the latest episodes count
_UNIFORM = 0.1  # the chance of picking an arm at random
_OPTIMISM = 0.5  # the weight of the confidence bonus


class Bandit:
    """A multi-armed bandit that picks an arm for each episode, and learns from its return."""

    def __init__(self, n_arms: int, rng: np.random.Generator) -> None:
        self._n_arms = n_arms
        self._rng = rng
        self._recent: deque[tuple[int, float]] = deque(maxlen=_WINDOW)

    def pick(self) -> int:
        """Return the arm with the highest upper confidence bound, or sometimes a random arm.

        An arm that has no episode in the window goes before the others.
        """
        if not self._recent or self._rng.random() < _UNIFORM:
            return int(self._rng.integers(self._n_arms))
        arms, returns = map(np.array, zip(*self._recent, strict=True))
        counts = np.bincount(arms, minlength=self._n_arms)
        if not counts.all():
            return int(self._rng.choice(np.flatnonzero(counts == 0)))
        # Returns are rescaled to [0, 1] over the window, so that their unit doesn't matter.
        scaled_returns = (returns - returns.min()) / (np.ptp(returns) or 1)
        means = np.bincount(arms, scaled_returns) / counts
        return int(np.argmax(means + _OPTIMISM / np.sqrt(counts)))

    def update(self, arm: int, episode_return: float) -> None:
        """Record the return of an episode that was played with this arm."""
        self._recent.append((arm, episode_return))
