"""Playing whole episodes with a trained policy."""

import contextlib
import dataclasses
from collections.abc import Callable

import numpy as np

from longstride.envs.batch import TRUNCATED, Batch
from longstride.learners.task import Learner, Task, allowed_only
from longstride.seeds import env_seeds, generator

LONGEST_EPISODE = 100_000  # primitive steps, for environments without a time limit
_MOST_ENVS = 16


@dataclasses.dataclass
class Playthrough:
    """One episode. The lists have an entry for each decision."""

    choices: list[int] = dataclasses.field(default_factory=list)
    exploring: list[bool] = dataclasses.field(default_factory=list)
    rewards: list[float] = dataclasses.field(default_factory=list)  # raw
    durations: list[int] = dataclasses.field(default_factory=list)
    terminated: bool = False


def play_episodes(
    task: Task,
    learner: Learner,
    count: int,
    *,
    greedy: bool,
    longest: int = LONGEST_EPISODE,
    film: Callable[[np.ndarray], None] | None = None,
) -> list[Playthrough]:
    """Play `count` episodes. `film` takes a picture of the first environment after each step.

    Each environment plays a fixed quota. Taking the first to finish would favour short episodes.
    """
    n_envs = min(count, _MOST_ENVS)
    quotas = np.array([len(range(i, count, n_envs)) for i in range(n_envs)])
    played = [[Playthrough()] for _ in range(n_envs)]
    rng = generator(task.seed, "evaluation")
    seeds = env_seeds(task.seed, n_envs, evaluation=True)
    with contextlib.closing(task.env.open(seeds, render=film is not None)) as batch:
        executor = task.executor(_Rationed(batch, quotas, longest, film))
        preferences, values = np.zeros(executor.choice_shape), np.zeros(n_envs)
        while len(active := quotas.nonzero()[0]):
            preferences[active], values[active] = learner.judge(executor.observations[active])
            if not greedy:
                preferences += rng.gumbel(size=preferences.shape)
            choices = allowed_only(preferences, executor.masks).argmax(1)
            exploring = np.zeros(n_envs, dtype=bool)
            step = executor.step(choices)
            for i in active.tolist():
                episode = played[i][-1]
                episode.choices.append(int(choices[i]))
                episode.exploring.append(bool(exploring[i]))
                episode.rewards.append(float(step.raw_rewards[i]))
                episode.durations.append(int(step.durations[i]))
            for ended in step.episodes:
                played[ended.member][-1].terminated = ended.terminated
                played[ended.member].append(Playthrough())
                quotas[ended.member] -= 1
    return [played[i % n_envs][i // n_envs] for i in range(count)]


class _Rationed(Batch):
    """A batch with a time limit, whose members stand still once their quota is spent."""

    def __init__(
        self, batch: Batch, quotas: np.ndarray, longest: int, film: Callable | None
    ) -> None:
        self.n_envs = batch.n_envs
        self._batch, self._quotas, self._longest, self._film = batch, quotas, longest, film
        self._steps = np.zeros(self.n_envs, dtype=np.int64)

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, flags = np.zeros(len(members)), np.zeros(len(members), dtype=np.int64)
        if (moves := self._quotas[members] > 0).any():
            rewards[moves], flags[moves] = self._batch.step(members[moves], actions[moves])
            self._steps[members[moves]] += 1
            flags[self._steps[members] >= self._longest] |= TRUNCATED
        if self._film is not None:
            self._film(self._batch.render())
        return rewards, flags

    def reset(self, members: np.ndarray) -> None:
        self._steps[members] = 0
        self._batch.reset(members)

    def observe(self) -> np.ndarray:
        return self._batch.observe()

    def masks(self) -> np.ndarray:
        return self._batch.masks()

    def render(self) -> np.ndarray:
        return self._batch.render()
