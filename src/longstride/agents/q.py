"""Tabular Q-learning (Watkins 1989), with a row for each observation that it meets."""

import contextlib
import itertools
import math
import zlib
from collections.abc import Generator

import numpy as np

from longstride.agents.log import RunLog
from longstride.agents.off_policy import Experience, experiences, greedy
from longstride.agents.policy import Policy, QPolicy
from longstride.agents.settings import QSettings
from longstride.agents.trainer import Arrays, RunConfig
from longstride.seeds import generator

# Observations with this many features are mostly one-hot codes, so their keys list only the
# non-zero features.
_SPARSE_FROM = 4096


class TabularQ:
    """The tabular Q-learner, whose table maps an observation's bytes to its Q-values."""

    def __init__(self, config: RunConfig[QSettings]) -> None:
        self.config = config

        self._table: dict[bytes, list[float]] = {}
        self.policy: Policy = QPolicy(self.q_values)

    def train(self, log: RunLog) -> Generator[Policy, None, None]:
        log.gradient_steps = None
        stream = experiences(self.config, log, greedy(self.q_values))
        with contextlib.closing(stream):
            for experience in stream:
                self.update(experience)
                yield self.policy

    def update(self, experience: Experience) -> None:
        """Apply the Q-learning update to each environment's transition, one after another.

        Q(s, a) += rate (r + discount max Q(s', .) - Q(s, a))
        """
        observations, choices, outcome = experience
        rate, masks = self.config.settings.learning_rate, outcome.next_masks
        for row, choice, reward, discount, next_row, mask in zip(
            self._rows(observations),
            choices.tolist(),
            outcome.rewards.tolist(),
            outcome.discounts.tolist(),
            self._rows(outcome.next_observations),
            [None] * len(choices) if masks is None else masks,
            strict=True,
        ):
            allowed = next_row if mask is None else itertools.compress(next_row, mask)
            best = max(allowed, default=0)
            row[choice] += rate * (reward + discount * best - row[choice])

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        """Return the Q-values [observations, choices], and add a row for any new observation."""
        return np.array(self._rows(observations))

    def weights(self) -> Arrays:
        keys, q = b"".join(self._table), np.array(list(self._table.values()))
        if math.prod(shape := self.config.env.layout.shape) >= _SPARSE_FROM:
            ends = np.cumsum([len(key) for key in self._table], dtype=np.int64)
            return {"keys": np.frombuffer(keys, np.uint8), "key_ends": ends, "q": q}
        return {"observations": np.frombuffer(keys, np.float32).reshape(-1, *shape), "q": q}

    state = weights

    def load(self, arrays: Arrays) -> None:
        if "keys" in arrays:
            keys = [each.tobytes() for each in np.split(arrays["keys"], arrays["key_ends"])[:-1]]
        else:
            keys = _keys(arrays["observations"])
        self._table = dict(zip(keys, arrays["q"].tolist(), strict=True))

    def _rows(self, observations: np.ndarray) -> list[list[float]]:
        return [self._table.get(key) or self._new_row(key) for key in _keys(observations)]

    def _new_row(self, key: bytes) -> list[float]:
        """Add and return the random initial Q-values of a new observation.

        They depend only on the seed and the observation, and not on when it is first met. So a
        saved table acts as the original did, even on observations that it has no row for.
        """
        rng = generator(self.config.seed, "learner", zlib.crc32(key))
        row = rng.normal(0, self.config.settings.initial_std, self.config.n_choices)
        self._table[key] = row.tolist()
        return self._table[key]


def _keys(observations: np.ndarray) -> list[bytes]:
    """Return each observation's key in the table, as bytes."""
    rows = observations.reshape(len(observations), math.prod(observations.shape[1:]))
    rows = rows.astype(np.float32, copy=False)  # A saved table has this type too.
    if rows.shape[1] < _SPARSE_FROM:
        return rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()
    indices = [each.nonzero()[0].astype(np.int32) for each in rows != 0]
    return [at.tobytes() + row[at].tobytes() for row, at in zip(rows, indices, strict=True)]
