"""Playing whole episodes with a trained policy."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from longstride.envs.batch import TRUNCATED, Batch
from longstride.envs.gymnasium_batch import GymnasiumBatch
from longstride.exploration.explorer import Explorer
from longstride.learners.off_policy import observe_outcome
from longstride.learners.training import BoxPolicy, Policy, RecurrentPolicy, Training, allowed_only
from longstride.seeds import env_seeds, generator

LONGEST_EPISODE = 100_000  # primitive steps, for environments without a time limit

Watch = Callable[[Any, np.ndarray], None]  # sees the batch and who moves, before a primitive step


@dataclasses.dataclass
class Playthrough:
    """One episode. The lists have an entry for each decision."""

    choices: list[int] = dataclasses.field(default_factory=list)
    exploring: list[bool] = dataclasses.field(default_factory=list)
    rewards: list[float] = dataclasses.field(default_factory=list)  # raw
    durations: list[int] = dataclasses.field(default_factory=list)
    terminated: bool = False


def play_episodes(
    training: Training,
    learner: Policy,
    count: int,
    *,
    explores: bool = False,
    is_greedy: bool = False,
    longest: int = LONGEST_EPISODE,
    watch: Watch | None = None,
    render: bool = False,
) -> list[Playthrough]:
    """Play `count` episodes: as the policy itself acts, or greedily with the training's explorer.

    Each environment plays a fixed quota. Taking the first to finish would favour short episodes.
    """
    settings = training.explorer if explores else None
    # A bandit learns only from episodes that have ended, so few may start at once.
    n_envs = min(count, 4 if settings and settings.bandit else 256 if training.env.world else 16)
    if training.settings.n_envs == 1 and training.env.maker is not None:
        n_envs = 1  # some simulators run only once in a process
    quotas = np.array([len(range(i, count, n_envs)) for i in range(n_envs)])
    played = [[Playthrough()] for _ in range(n_envs)]
    rng = generator(training.seed, "evaluation")
    explorer = Explorer(settings, n_envs, training.n_choices, rng) if settings else None
    seeds = env_seeds(training.seed, n_envs, evaluation=True)
    raw = training.settings.raw_observations
    with contextlib.closing(training.env.open(seeds, render=render, raw=raw)) as batch:
        executor = training.executor(_QuotaBatch(batch, quotas, longest, watch))
        preferences, values = np.zeros(executor.choice_shape), np.zeros(n_envs)
        recurrent = learner if isinstance(learner, RecurrentPolicy) else None
        memories = recurrent.blank_memories(n_envs) if recurrent else np.zeros(n_envs)
        while len(active := quotas.nonzero()[0]):
            seen = executor.observations[active]
            if training.is_continuous:
                cast(GymnasiumBatch, batch).hold(active, cast(BoxPolicy, learner).act(seen))
            elif recurrent:
                outputs = recurrent.predict_from(memories[active], seen)
                preferences[active], values[active], memories[active] = outputs
            else:
                preferences[active], values[active] = learner.predict(seen)
            if learner.is_stochastic and not (explorer or is_greedy):
                preferences += rng.gumbel(size=preferences.shape)
            allowed = allowed_only(preferences, executor.masks)
            choices = allowed.argmax(1)
            if not learner.is_stochastic:  # a state is worth its best allowed choice
                values = allowed.max(1)
            exploring = np.zeros(n_envs, dtype=bool)
            if explorer:
                choices, exploring = explorer.select(choices, values, masks=executor.masks)
            step = executor.step(choices)
            memories[step.ends] = 0
            if explorer:
                observe_outcome(explorer, step)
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


class _QuotaBatch(Batch):
    """A batch with a time limit, whose members stand still once their quota is spent."""

    def __init__(self, batch: Batch, quotas: np.ndarray, longest: int, watch: Watch | None) -> None:
        self.n_envs = batch.n_envs
        self._batch, self._quotas, self._longest, self._watch = batch, quotas, longest, watch
        self._steps = np.zeros(self.n_envs, dtype=np.int64)

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, flags = np.zeros(len(members)), np.zeros(len(members), dtype=np.int64)
        if (moves := self._quotas[members] > 0).any():
            if self._watch is not None:
                self._watch(self._batch, members[moves])
            rewards[moves], flags[moves] = self._batch.step(members[moves], actions[moves])
            self._steps[members[moves]] += 1
            flags[self._steps[members] >= self._longest] |= TRUNCATED
        return rewards, flags

    def reset(self, members: np.ndarray) -> None:
        self._steps[members] = 0
        self._batch.reset(members)

    def observe(self) -> np.ndarray:
        return self._batch.observe()

    def masks(self) -> np.ndarray:
        return self._batch.masks()
