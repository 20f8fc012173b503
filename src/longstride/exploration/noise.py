"""The noise that samples a policy's actions, drawn anew at each decision or kept for a period."""

from collections.abc import Iterator

import numpy as np

from longstride.exploration.settings import ExplorerSettings


class Noise:
    """For each environment, Gumbel noise for each choice, and standard normal for each dimension.

    A period is counted in decisions, and ends with its episode. Counted in primitive steps, noise
    that picks a long duration would be used up sooner, and short ones would be played too often.
    """

    def __init__(
        self,
        shape: tuple[int, int, int],  # environments, choices and dimensions
        explorer: ExplorerSettings | None,
        rng: np.random.Generator,
    ) -> None:
        self._shape, self._rng = shape, rng
        self._periods = explorer.durations() if explorer else None
        self._kept = np.zeros((shape[0], shape[1] + shape[2]))
        self._decisions_left = np.zeros(shape[0], np.int64)

    def draws(self, count: int) -> Iterator[np.ndarray]:
        n_envs, n_choices, n_dimensions = self._shape
        gumbel = self._rng.gumbel(size=(count, n_envs, n_choices))
        normal = self._rng.standard_normal((count, n_envs, n_dimensions))
        fresh = np.concatenate([gumbel, normal], axis=2)
        if self._periods is None:
            yield from fresh
            return
        lengths = self._rng.choice(self._periods[0], (count, n_envs), p=self._periods[1])
        for noise, length in zip(fresh, lengths, strict=True):
            is_over = self._decisions_left <= 0
            self._kept[is_over], self._decisions_left[is_over] = noise[is_over], length[is_over]
            yield self._kept

    def observe(self, ends: np.ndarray) -> None:
        """Count a decision in each environment. `ends` marks the episodes that it ended."""
        if self._periods is not None:
            self._decisions_left -= 1
            self._decisions_left[ends] = 0
