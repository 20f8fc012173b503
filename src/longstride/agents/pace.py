"""Decide when updates fall due. `n_steps` and `train_freq` count rounds, as `pace` defines them.

    pace=decision:  a decision in each environment
    pace=step:      a primitive step in each environment, on average

The two are the same for a plain agent. By step, a variant goes through the plain agent's rounds,
several in one decision, and so makes the plain agent's updates.
"""

import numpy as np

from longstride.agents.log import RunLog
from longstride.agents.settings import Settings


class Pace:
    """A counter of a log's rounds from now on. They count from 1, and each is handed out once."""

    def __init__(self, settings: Settings, log: RunLog) -> None:
        self._log, self._n_envs, self._by_step = log, settings.n_envs, settings.pace == "step"
        self.last_round = -(-log.total_steps // settings.n_envs)  # of the plain agent
        self._handed_out = self.round

    @property
    def round(self) -> int:
        """The number of the latest complete round."""
        if not self._by_step:
            return self._log.decisions // self._n_envs
        # A macro may run past the budget, and those steps earn nothing.
        return self.last_round if self._log.finished else self._log.env_steps // self._n_envs

    def new_rounds(self) -> range:
        before, self._handed_out = self._handed_out, self.round
        return range(before + 1, self._handed_out + 1)

    def is_update(self, round_: int, train_freq: int, learning_starts: int = 0) -> bool:
        steps = round_ * self._n_envs if self._by_step else self._log.steps
        return round_ % train_freq == 0 and steps > learning_starts

    def updates(self, train_freq: int, learning_starts: int) -> int:
        """Count the new rounds that bring an off-policy update."""
        return sum(self.is_update(each, train_freq, learning_starts) for each in self.new_rounds())

    def end_of_rollout(self, n_steps: int) -> int:
        """Return the round in which the present rollout is full."""
        return (self.round // n_steps + 1) * n_steps

    def rollout_sizes(self, n_steps: int) -> list[int]:
        """Return the size, in decisions, of each plain-agent rollout ending in the new rounds."""
        lengths = [n_steps for each in self.new_rounds() if each % n_steps == 0]
        if self._log.finished and (rest := self.round % n_steps):
            lengths.append(rest)
        return [length * self._n_envs for length in lengths]


def minibatch_bounds(size: int, plain_size: int, batch_size: int) -> np.ndarray:
    """Return the start and stop of each minibatch of `plain_size` rows, scaled to `size` rows.

    None is empty: where there are fewer decisions than minibatches, some serve more than once.
    """
    bounds = []
    for plain_start in range(0, plain_size, batch_size):
        start = plain_start * size // plain_size
        stop = min(plain_start + batch_size, plain_size) * size // plain_size
        bounds.append((start, max(stop, start + 1)))
    return np.array(bounds, np.int64)
