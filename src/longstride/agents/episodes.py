"""The one evaluator of policies. Scores, `behavior` and `play` all get their episodes here."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from longstride.agents.off_policy import new_explorer, observe_outcome
from longstride.agents.policy import Policy
from longstride.agents.trainer import RunConfig
from longstride.envs.batch import TRUNCATED, Batch
from longstride.envs.own_statistics import frozen_statistics
from longstride.exploration.settings import ExplorerSettings
from longstride.seeds import env_seeds, generator

_LONGEST_EPISODE = 100_000  # primitive steps, for an environment that declares no longer limit

Watch = Callable[[Any, np.ndarray], None]  # sees the batch and who moves, before a primitive step


@dataclasses.dataclass
class Playthrough:
    """The record of one evaluation episode. Each list has an entry for each decision."""

    seed: int | None = None  # of its reset. An episode without one follows its environment's last.
    actions: list[Any] = dataclasses.field(default_factory=list)
    exploring: list[bool] = dataclasses.field(default_factory=list)
    rewards: list[float] = dataclasses.field(default_factory=list)  # raw
    durations: list[int] = dataclasses.field(default_factory=list)
    terminated: bool = False

    def add(self, action: Any, is_exploring: bool, reward: float, duration: int) -> None:
        self.actions.append(action)
        self.exploring.append(is_exploring)
        self.rewards.append(reward)
        self.durations.append(duration)


def play_episodes(
    config: RunConfig,
    policy: Policy,
    count: int,
    *,
    deterministic: bool = False,
    explorer: ExplorerSettings | None = None,
    longest: int | None = None,
    patience: float = math.inf,
    watch: Watch | None = None,
    render: bool = False,
    stream: int = 0,
) -> list[Playthrough]:
    """Play `count` episodes, on environments and seeds that training never uses.

    The policy samples its actions, unless it is `deterministic` or an explorer steps in: then it
    takes the likeliest. Each environment plays a fixed quota of episodes, since taking the first
    to finish would favour short ones. Each `stream` has other episodes. An episode runs to
    the environment's own limit, or else to `longest` steps, or to `patience` without a reward.
    """
    # A bandit learns only from episodes that have ended, so few may start at once.
    n_envs = min(count, 4 if explorer and explorer.bandit else 256 if config.env.world else 16)
    if config.settings.n_envs == 1 and config.env.maker is not None:
        n_envs = 1  # Some simulators run only once in a process.
    if config.settings.library == "own":
        n_envs = 1  # The user's policy may keep the memory of an episode in itself.
    quotas = np.array([len(range(i, count, n_envs)) for i in range(n_envs)])

    env = config.env.for_evaluation()
    own_limit = max(env.time_limit, env.args.get("max_episode_steps") or 0)
    longest = longest or max(_LONGEST_EPISODE, own_limit)
    rng = generator(config.seed, "evaluation", stream)
    switcher = new_explorer(explorer, n_envs, config, rng) if explorer else None
    seeds = env_seeds(config.seed, n_envs, evaluation=True, start=stream)
    played = [[Playthrough(seed)] for seed in seeds]
    raw, actions = config.settings.raw_observations, config.strides.blank(n_envs)
    values, exploring = np.zeros(n_envs), np.zeros(n_envs, dtype=bool)
    memory = policy.blank_memory(n_envs)
    with frozen_statistics(), contextlib.closing(env.open(seeds, render=render, raw=raw)) as batch:
        executor = config.executor(_QuotaBatch(batch, quotas, longest, patience, watch))
        while len(active := quotas.nonzero()[0]):
            masks = None if executor.masks is None else executor.masks[active]
            distribution, value, remembered = policy.predict(
                executor.observations[active], masks, memory[active]
            )
            is_likeliest = deterministic or switcher is not None
            actions[active] = distribution.mode() if is_likeliest else distribution.sample(rng)
            if switcher:
                values[active] = value
                seen = config.newest(executor.observations)
                actions, exploring = switcher.select(
                    actions, values, masks=executor.masks, observations=seen
                )
            step = executor.step(actions)
            if switcher:
                observe_outcome(switcher, step)
            if remembered is not None:
                memory[active] = remembered
                memory[step.ends] = 0
            columns = (
                each.tolist() for each in (actions, exploring, step.raw_rewards, step.durations)
            )
            for quota, episodes, *decision in zip(quotas.tolist(), played, *columns, strict=True):
                if quota:
                    episodes[-1].add(*decision)
            for ended in step.episodes:
                played[ended.member][-1].terminated = ended.terminated
                played[ended.member].append(Playthrough())
                quotas[ended.member] -= 1
    return [played[i % n_envs][i // n_envs] for i in range(count)]


class _QuotaBatch(Batch):
    """A batch with a time limit, whose members stand still once their quota is spent."""

    def __init__(
        self, batch: Batch, quotas: np.ndarray, longest: int, patience: float, watch: Watch | None
    ) -> None:
        self.n_envs = batch.n_envs
        self._batch, self._quotas, self._longest, self._watch = batch, quotas, longest, watch
        self._patience = patience
        self._steps, self._last_paid = [0] * self.n_envs, [0] * self.n_envs

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, flags = np.zeros(len(members)), np.zeros(len(members), dtype=np.int64)
        moves = self._quotas[members].nonzero()[0]
        if not len(movers := members[moves]):
            return rewards, flags
        if self._watch is not None:
            self._watch(self._batch, movers)
        rewards[moves], flags[moves] = self._batch.step(movers, actions[moves])
        for i, member in zip(moves.tolist(), movers.tolist(), strict=True):
            self._steps[member] = steps = self._steps[member] + 1
            if rewards[i]:
                self._last_paid[member] = steps
            if steps >= self._longest or steps - self._last_paid[member] >= self._patience:
                flags[i] |= TRUNCATED
        return rewards, flags

    def reset(self, members: np.ndarray) -> None:
        for member in members.tolist():
            self._steps[member] = self._last_paid[member] = 0
        self._batch.reset(members)

    def observe(self) -> np.ndarray:
        return self._batch.observe()

    def masks(self) -> np.ndarray | None:
        return self._batch.masks()
