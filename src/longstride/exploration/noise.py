"""The noise with which on-policy learners sample actions, fresh at each decision or persistent."""

from collections.abc import Iterator

import numpy as np

from longstride.exploration.settings import ExplorerSettings


class Noise:
    """A source of the random numbers that turn a policy's outputs into sampled actions.

    Each environment gets a Gumbel draw for each logit, and a standard normal draw for each
    continuous dimension. With the explorer `persistent`, an environment keeps its noise for a
    period of random length, so that it tends to repeat its action. Otherwise the noise is new at
    every decision.

    A period is counted in decisions, and ends with its episode. If it were counted in primitive
    steps, noise that picks a long duration would be used up sooner, and short durations would be
    played too often.
    """

    def __init__(
        self,
        shape: tuple[int, int, int],  # the numbers of environments, logits and dimensions
        explorer: ExplorerSettings | None,
        rng: np.random.Generator,
    ) -> None:
        self._shape, self._rng = shape, rng
        self._periods = explorer.durations() if explorer else None
        self._held = np.zeros((shape[0], shape[1] + shape[2]))
        self._decisions_left = np.zeros(shape[0], np.int64)

    def draws(self, count: int) -> Iterator[np.ndarray]:
        """Yield the noise [n_envs, logits + dimensions] for each of `count` decisions.

        Call `observe` after each decision, so that persistent noise expires.
        """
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
            self._held[is_over], self._decisions_left[is_over] = noise[is_over], length[is_over]
            yield self._held

    def observe(self, ends: np.ndarray) -> None:
        """Count one decision against each noise period, and end the period where `ends` is true."""
        if self._periods is not None:
            self._decisions_left -= 1
            self._decisions_left[ends] = 0
