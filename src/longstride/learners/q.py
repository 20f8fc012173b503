"""Tabular Q-learning (Watkins 1989), with a row for each observation that it meets."""

import contextlib
import itertools
from collections.abc import Callable

import numpy as np

from longstride.learners.log import TrainingLog
from longstride.learners.off_policy import Experience, experiences
from longstride.learners.settings import QSettings
from longstride.learners.training import Arrays, Training
from longstride.seeds import generator


class TabularQ:
    is_stochastic = False

    def __init__(self, training: Training[QSettings]) -> None:
        self.training = training
        self._rng = generator(training.seed, "learner")
        self._table: dict[bytes, list[float]] = {}

    def learn(self, log: TrainingLog, pause: Callable[[], None]) -> None:
        log.gradient_steps = None
        stream = experiences(self.training, log, lambda seen: np.array(self._rows(seen)))
        with contextlib.closing(stream):
            for experience in stream:
                self.update(experience)
                pause()

    def update(self, experience: Experience) -> None:
        """Q(s, a) += rate (r + discount max Q(s', .) - Q(s, a)), one environment after another."""
        observations, choices, outcome = experience
        rate, masks = self.training.settings.learning_rate, outcome.next_masks
        for row, choice, reward, discount, next_row, mask in zip(
            self._rows(observations),
            choices.tolist(),
            outcome.rewards.tolist(),
            outcome.discounts.tolist(),
            self._rows(outcome.next_observations),
            [None] * len(choices) if masks is None else masks,
            strict=True,
        ):
            best = max(next_row if mask is None else [*itertools.compress(next_row, mask)] or [0])
            row[choice] += rate * (reward + discount * best - row[choice])

    def predict(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = np.array(self._rows(observations))
        return table, table.max(axis=1)

    def weights(self) -> Arrays:
        keys = np.frombuffer(b"".join(self._table), dtype=np.float32)
        observations = keys.reshape(-1, *self.training.env.layout.shape)
        return {"observations": observations, "q": np.array(list(self._table.values()))}

    state = weights

    def load(self, arrays: Arrays) -> None:
        self._table = dict(zip(_keys(arrays["observations"]), arrays["q"].tolist(), strict=True))

    def _rows(self, observations: np.ndarray) -> list[list[float]]:
        return [self._table.get(key) or self._new_row(key) for key in _keys(observations)]

    def _new_row(self, key: bytes) -> list[float]:
        spread = self.training.settings.initial_std
        self._table[key] = self._rng.normal(0, spread, self.training.n_choices).tolist()
        return self._table[key]


def _keys(observations: np.ndarray) -> list[bytes]:
    rows = observations.reshape(len(observations), -1)
    return rows.view(f"V{rows[0].nbytes}").ravel().tolist()
