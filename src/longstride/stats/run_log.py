"""The common form into which every kind of training log is read."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from longstride.errors import InputError

EPISODES = 100  # A score is the mean return of this many episodes, as in Longstride's own runs.


class LoggedRun(NamedTuple):
    """The values, such as episode returns, that another program logged during one training run."""

    steps: np.ndarray = np.zeros(0)  # the training step of each entry, in ascending order
    values: np.ndarray = np.zeros(0)  # the value of each entry
    # What the score is, in words, such as "the last value of eval/mean_reward". If the log lacks
    # the wanted values, this lists the tags or columns that it has instead.
    about: str = ""
    window: int = 1  # how many of the latest values a score is the mean of
    is_cut: bool = False  # whether the log ends in the middle of an entry

    def score_at(self, step: float) -> float | None:
        """Return the mean of the last `window` values that were logged up to a training step.

        The result is None if there are no such values, or if one of them is not finite.

        >>> LoggedRun(np.array([10, 20, 30]), np.array([np.nan, 1.0, 2.0]), window=2).score_at(35)
        1.5
        """
        end = int(np.searchsorted(self.steps, step, "right"))
        latest = self.values[max(end - self.window, 0) : end]
        return float(latest.mean()) if end and np.isfinite(latest).all() else None


def refuse_steps_that_go_back(path: Path, steps: np.ndarray) -> None:
    """Raise InputError if a log's steps ever decrease, which leaves the run's length unknown."""
    if len(falls := np.flatnonzero(np.diff(steps) < 0)):
        before, after = steps[falls[0] : falls[0] + 2]
        raise InputError(
            f"The steps in {path} start again: {after:,.0f} follows {before:,.0f}. That may be "
            "one agent that trained on, or a new attempt. Keep one attempt in the file. To train "
            "on in Stable-Baselines3, give learn() reset_num_timesteps=False."
        )
