"""One run's scores over its steps, whichever program logged them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from longstride.errors import InputError

EPISODES = 100  # that a score is the mean of, as in our own runs


class LoggedRun(NamedTuple):
    steps: np.ndarray = np.zeros(0)  # in order
    values: np.ndarray = np.zeros(0)  # one for each of the steps
    about: str = ""  # what a score is of; or, in an empty log, the tags that it has instead
    window: int = 1  # how many of the latest values a score is the mean of
    is_cut: bool = False  # It ends in the middle of an entry.

    def score_at(self, step: float) -> float | None:
        """Return the score that the run had at a step, or None if it had no finite one.

        >>> LoggedRun(np.array([10, 20, 30]), np.array([np.nan, 1.0, 2.0]), window=2).score_at(35)
        1.5
        """
        end = int(np.searchsorted(self.steps, step, "right"))
        latest = self.values[max(end - self.window, 0) : end]
        return float(latest.mean()) if end and np.isfinite(latest).all() else None


def refuse_steps_that_go_back(path: Path, steps: np.ndarray) -> None:
    """Refuse a file whose steps go back, since it doesn't say how long its agent has trained."""
    if len(falls := np.flatnonzero(np.diff(steps) < 0)):
        before, after = steps[falls[0] : falls[0] + 2]
        raise InputError(
            f"The steps in {path} start again: {after:,.0f} follows {before:,.0f}. That may be "
            "one agent that trained on, or a new attempt. Keep one attempt in the file. To train "
            "on in Stable-Baselines3, give learn() reset_num_timesteps=False."
        )
