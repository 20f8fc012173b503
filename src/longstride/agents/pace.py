"""Decide when a learner's updates are due.

The settings `n_steps` and `train_freq` count rounds, and the setting `pace` says what a round is:

    pace=decision:  one decision in each environment
    pace=step:      one primitive step in each environment, on average

The two are the same for the plain agent, whose every action lasts one step. An agent with longer
actions makes fewer decisions, and so would get fewer updates from the same budget. With
`pace=step`, one of its decisions may complete several rounds, and it gets as many updates as the
plain agent.
"""

import numpy as np

from longstride.agents.log import RunLog
from longstride.agents.settings import Settings


class Pace:
    """A counter of the rounds that a run completes, which tells a learner when to update.

    Rounds are numbered from 1 at the start of the run. Each round that ends after the counter was
    made is reported once, by `new_rounds` or by a method that calls it.
    """

    def __init__(self, settings: Settings, log: RunLog) -> None:
        self._log, self._n_envs, self._by_step = log, settings.n_envs, settings.pace == "step"
        # The round in which the plain agent's budget runs out. The division rounds up.
        self.last_round = -(-log.total_steps // settings.n_envs)
        self._last_reported = self.round

    @property
    def round(self) -> int:
        """Return the number of the latest complete round."""
        if not self._by_step:
            return self._log.decisions // self._n_envs
        # A macro may run past the budget, but the steps beyond it bring no further updates.
        return self.last_round if self._log.finished else self._log.env_steps // self._n_envs

    def new_rounds(self) -> range:
        """Return the numbers of the rounds that have been completed since the last call."""
        before, self._last_reported = self._last_reported, self.round
        return range(before + 1, self._last_reported + 1)

    def is_update(self, round_: int, train_freq: int, learning_starts: int = 0) -> bool:
        """Tell whether an off-policy learner updates at the end of this round."""
        steps = round_ * self._n_envs if self._by_step else self._log.steps
        return round_ % train_freq == 0 and steps > learning_starts

    def updates(self, train_freq: int, learning_starts: int) -> int:
        """Return how many off-policy updates have fallen due since rounds were last reported."""
        return sum(self.is_update(each, train_freq, learning_starts) for each in self.new_rounds())

    def end_of_rollout(self, n_steps: int) -> int:
        """Return the number of the round that completes the present rollout of `n_steps` rounds."""
        return (self.round // n_steps + 1) * n_steps

    def rollout_sizes(self, n_steps: int) -> list[int]:
        """Return the sizes of the rollouts that the plain agent would have finished by now.

        Only the rounds since the last report count. Each size is in decisions, and the last rollout
        of a run may be short. An on-policy learner makes one update for each size.
        """
        lengths = [n_steps for each in self.new_rounds() if each % n_steps == 0]
        if self._log.finished and (rest := self.round % n_steps):
            lengths.append(rest)
        return [length * self._n_envs for length in lengths]


def minibatch_bounds(size: int, plain_size: int, batch_size: int) -> np.ndarray:
    """Split `size` rows into as many minibatches as a rollout of `plain_size` rows would have.

    Return the start and stop of each, as an array [minibatches, 2]. No minibatch is empty: where
    there are fewer rows than minibatches, some rows are used more than once.
    """
    bounds = []
    for plain_start in range(0, plain_size, batch_size):
        start = plain_start * size // plain_size
        stop = min(plain_start + batch_size, plain_size) * size // plain_size
        bounds.append((start, max(stop, start + 1)))
    return np.array(bounds, np.int64)
