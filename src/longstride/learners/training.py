"""What a learner is given, and what it gives back."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar, runtime_checkable

import numpy as np

from longstride.envs.batch import Batch
from longstride.envs.environment import Environment
from longstride.exploration.settings import ExplorerSettings
from longstride.learners.log import TrainingLog
from longstride.learners.settings import Settings
from longstride.macros.choices import choices_of
from longstride.macros.execution import Executor
from longstride.macros.parsing import Macro
from longstride.seeds import env_seeds

S = TypeVar("S", bound=Settings, covariant=True)
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Training(Generic[S]):
    """One learner on one environment, with one variant and one seed."""

    env: Environment
    learner: str
    settings: S
    steps: int  # the budget, in the settings' `step_unit`
    macros: tuple[Macro, ...] = ()
    repeat: int = 1
    explorer: ExplorerSettings | None = None
    seed: int = 0
    threads: int = 1
    device: str = "cpu"

    @property
    def choices(self) -> tuple[Macro, ...]:
        return choices_of(self.env.layout.n_actions, self.macros, self.repeat)

    @property
    def n_choices(self) -> int:
        return self.env.layout.n_actions + len(self.macros)

    @property
    def is_continuous(self) -> bool:
        """Whether the learner keeps a Box of actions as it is, so that only a repeat applies."""
        return self.env.layout.is_continuous

    @property
    def is_small(self) -> bool:
        """Whether the learner is a table or an MLP, which is quicker on a CPU than on a GPU."""
        return self.settings.is_small(self.env.layout)

    def env_seeds(self, log: TrainingLog) -> list[int]:
        return env_seeds(self.seed, self.settings.n_envs, start=log.env_steps)

    def executor(self, batch: Batch) -> Executor:
        return Executor(
            batch,
            self.choices,
            gamma=self.settings.gamma,
            discount=self.settings.discount,
            clip_rewards=self.settings.clip_rewards,
            action_masks=self.settings.action_masks,
        )

    @contextlib.contextmanager
    def open(self, seeds: list[int]) -> Iterator[Executor]:
        with contextlib.closing(self.env.open(seeds, threads=self.threads)) as batch:
            yield self.executor(batch)


class Policy(Protocol):
    is_stochastic: bool  # whether it acts by the softmax of what `predict` gives, or by the argmax

    def predict(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each choice's logit or Q-value [n, choices], and each observation's value [n]."""


@runtime_checkable
class RecurrentPolicy(Protocol):
    def blank_memories(self, count: int) -> np.ndarray:
        """Zeros, for each of `count` episodes at its start."""

    def predict_from(
        self, memories: np.ndarray, observations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What `predict` gives, and the memories after these observations."""


class BoxPolicy(Protocol):
    def act(self, observations: np.ndarray) -> np.ndarray:
        """An action in the Box for each observation."""


class Learner(Policy, Protocol):
    """Made from a `Training`."""

    def learn(self, log: TrainingLog, pause: Callable[[], None]) -> None:
        """Train until the log is finished. Call `pause` often, wherever `state` is whole."""

    def weights(self) -> Arrays:
        """All that `predict` needs."""

    def state(self) -> Arrays:
        """The weights, and all else that training needs to go on."""

    def load(self, arrays: Arrays) -> None:
        """Take up what `weights` or `state` gave."""


def close_environments(learner: Learner) -> None:
    """Of a learner that will only play. Stable-Baselines3 opens its own as it is made."""
    if close := getattr(learner, "close", None):
        close()


def allowed_only(preferences: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    return preferences if masks is None else np.where(masks, preferences, -np.inf)
