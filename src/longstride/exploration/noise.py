"""The noise that samples a policy's actions, drawn anew at each decision or kept for a period."""

from collections.abc import Iterator

import numpy as np

from longstride.exploration.settings import ExplorerSettings


class Noise:
    """For each environment, Gumbel noise for each choice, and standard normal for each dimension.

    Periods don't depend on the noise, so each step's has the same distribution, however long it
    has been kept. A period ends with its episode.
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
        self._steps_left = np.zeros(shape[0], np.int64)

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
            is_over = self._steps_left <= 0
            self._kept[is_over], self._steps_left[is_over] = noise[is_over], length[is_over]
            yield self._kept

    def observe(self, durations: np.ndarray, ends: np.ndarray) -> None:
        if self._periods is not None:
            self._steps_left -= durations
            self._steps_left[ends] = 0
