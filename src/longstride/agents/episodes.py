"""Play evaluation episodes with any policy. Scores, `behavior` and `play` all use this module."""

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

_LONGEST_EPISODE = 100_000  # the limit in primitive steps, unless the environment's is longer

# A callback that runs before each primitive step. It gets the batch of environments, and the
# indices of those that are about to step.
Watch = Callable[[Any, np.ndarray], None]


@dataclasses.dataclass
class EpisodeRecord:
    """The record of one evaluation episode. Each list has an entry for each decision."""

    # The seed of the reset. It is None where the episode follows another in the same environment.
    seed: int | None = None
    actions: list[Any] = dataclasses.field(default_factory=list)
    exploring: list[bool] = dataclasses.field(default_factory=list)
    rewards: list[float] = dataclasses.field(default_factory=list)  # neither clipped nor scaled
    durations: list[int] = dataclasses.field(default_factory=list)  # in primitive steps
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
) -> list[EpisodeRecord]:
    """Play `count` episodes with a policy, on seeds that training never uses, and return them.

    Each environment plays a fixed quota of episodes, since taking the first to finish would favour
    short ones.

    Args:
        config: The run whose environment, variant and seed to use.
        policy: The policy that chooses the actions.
        count: The number of episodes.
        deterministic: Whether to take the likeliest action, instead of sampling.
        explorer: An explorer that overrides some actions. The others are then the likeliest.
        longest: The primitive steps after which an episode is truncated. The default is 100,000, or
            the environment's own limit if that is longer.
        patience: The primitive steps without a reward after which an episode is truncated.
        watch: A callback that runs before each primitive step.
        render: Whether to open the environments so that `watch` can draw them.
        stream: The number of a set of seeds. Different streams give different episodes.
    """
    # A bandit learns only from episodes that have ended, so few may start at once.
    n_envs = min(count, 4 if explorer and explorer.bandit else 256 if config.env.world else 16)
    if config.settings.n_envs == 1 and config.env.maker is not None:
        n_envs = 1  # Some simulators run only once in a process.
    if config.settings.library == "own":
        n_envs = 1  # A user's own policy may keep the state of one episode between calls.
    quotas = np.array([len(range(i, count, n_envs)) for i in range(n_envs)])

    env = config.env.for_evaluation()
    env_limit = max(env.time_limit, env.args.get("max_episode_steps") or 0)
    longest = longest or max(_LONGEST_EPISODE, env_limit)
    rng = generator(config.seed, "evaluation", stream)
    switching = new_explorer(explorer, n_envs, config, rng) if explorer else None
    seeds = env_seeds(config.seed, n_envs, evaluation=True, start=stream)
    by_env = [[EpisodeRecord(seed)] for seed in seeds]
    raw, actions = config.settings.raw_observations, config.strides.blank(n_envs)
    values, exploring = np.zeros(n_envs), np.zeros(n_envs, dtype=bool)
    memory = policy.blank_memory(n_envs)
    with frozen_statistics(), contextlib.closing(env.open(seeds, render=render, raw=raw)) as batch:
        executor = config.executor(_QuotaBatch(batch, quotas, longest, patience, watch))
        while len(active := quotas.nonzero()[0]):
            masks = None if executor.masks is None else executor.masks[active]
            distribution, value, new_memory = policy.predict(
                executor.observations[active], masks, memory[active]
            )
            is_likeliest = deterministic or switching is not None
            actions[active] = distribution.mode() if is_likeliest else distribution.sample(rng)
            if switching:
                values[active] = value
                observations = config.newest(executor.observations)
                actions, exploring = switching.select(
                    actions, values, masks=executor.masks, observations=observations
                )
            step = executor.step(actions)
            if switching:
                observe_outcome(switching, step)
            if new_memory is not None:
                memory[active] = new_memory
                memory[step.ends] = 0
            columns = (
                each.tolist() for each in (actions, exploring, step.raw_rewards, step.durations)
            )
            for quota, records, *decision in zip(quotas.tolist(), by_env, *columns, strict=True):
                if quota:
                    records[-1].add(*decision)
            for ended in step.episodes:
                by_env[ended.member][-1].terminated = ended.terminated
                by_env[ended.member].append(EpisodeRecord())
                quotas[ended.member] -= 1
    return [by_env[i % n_envs][i // n_envs] for i in range(count)]


class _QuotaBatch(Batch):
    """A wrapper that truncates long episodes, and stops each environment after its last episode.

    `quotas` has the episodes that each environment has yet to finish, and the caller counts it
    down. An episode is truncated after `longest` steps, or after `patience` steps without a reward.
    """

    def __init__(
        self, batch: Batch, quotas: np.ndarray, longest: int, patience: float, watch: Watch | None
    ) -> None:
        self.n_envs = batch.n_envs
        self._batch, self._quotas, self._longest, self._watch = batch, quotas, longest, watch
        self._patience = patience
        self._steps, self._last_reward_step = [0] * self.n_envs, [0] * self.n_envs

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, flags = np.zeros(len(members)), np.zeros(len(members), dtype=np.int64)
        positions = self._quotas[members].nonzero()[0]
        if not len(active := members[positions]):
            return rewards, flags
        if self._watch is not None:
            self._watch(self._batch, active)
        rewards[positions], flags[positions] = self._batch.step(active, actions[positions])
        for i, member in zip(positions.tolist(), active.tolist(), strict=True):
            self._steps[member] = steps = self._steps[member] + 1
            if rewards[i]:
                self._last_reward_step[member] = steps
            if steps >= self._longest or steps - self._last_reward_step[member] >= self._patience:
                flags[i] |= TRUNCATED
        return rewards, flags

    def reset(self, members: np.ndarray) -> None:
        for member in members.tolist():
            self._steps[member] = self._last_reward_step[member] = 0
        self._batch.reset(members)

    def observe(self) -> np.ndarray:
        return self._batch.observe()

    def masks(self) -> np.ndarray | None:
        return self._batch.masks()
