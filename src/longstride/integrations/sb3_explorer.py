"""Replace the epsilon-greedy of Stable-Baselines3's DQN or QRDQN with a Longstride explorer.

An explorer decides at each step whether to take the greedy action or an exploratory one.
"""

import logging
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecMonitor, is_vecenv_wrapped

from longstride.errors import InputError
from longstride.exploration.explorer import Explorer
from longstride.exploration.settings import (
    idle_explorer_settings,
    parse_explorer,
    split_explorer,
)
from longstride.integrations.sb3_policy import has_q_values, q_values
from longstride.seeds import generator

M = TypeVar("M")

logger = logging.getLogger(__name__)


def add_explorer(
    model: M, name: str, *, action_names: Sequence[str] | None = None, **settings: Any
) -> M:
    """Make a DQN or QRDQN model train with an explorer in place of its epsilon-greedy.

    A blind explorer is one whose switches don't depend on what the agent sees. Its share of explore
    steps follows the model's epsilon schedule, and ends at the `share` or `rate` if you give one.
    The model's `predict` and the files that its `save` writes are unchanged.

    Args:
        model: A DQN of Stable-Baselines3 or a QRDQN of sb3-contrib, with an environment.
        name: The explorer, as `make_explorer` takes it, such as "ez-greedy".
        action_names: A name for each action, so that a macro can be given by names.
        **settings: The explorer's settings, as `make_explorer` takes them.

    Returns:
        The same model, which has been changed in place.

    >>> from stable_baselines3 import DQN
    >>> model = add_explorer(DQN("MlpPolicy", "MountainCar-v0", seed=0), "ez-greedy")
    >>> model.learn(200).num_timesteps
    200
    """
    dqn: Any = model
    if not isinstance(model, OffPolicyAlgorithm) or not has_q_values(model.policy):
        raise InputError(f"An explorer needs a DQN or QRDQN model, not {type(model).__name__}.")
    if (envs := model.get_env()) is None:
        raise InputError("The model has no environment to explore. Give env= when you load it.")
    kind, inline = split_explorer(name)
    n_actions = int(dqn.action_space.n)
    names = action_names or [str(action) for action in range(n_actions)]
    parsed = parse_explorer({"name": name, **settings}, names)
    explorer_settings = parsed.at_share(dqn.exploration_final_eps).settings
    for warning in idle_explorer_settings(kind, inline | settings, has_discounts=True):
        logger.warning(warning)
    rng = np.random.default_rng() if dqn.seed is None else generator(dqn.seed, "explorer")
    is_monitored = is_vecenv_wrapped(envs, VecMonitor) or all(envs.env_is_wrapped(Monitor))
    explore_with(
        model, Explorer(explorer_settings, envs.num_envs, n_actions, rng), is_monitored=is_monitored
    )
    return model


def explore_with(model: Any, explorer: Explorer, *, is_monitored: bool) -> None:
    """Change a DQN or QRDQN model in place, so that `explorer` picks its actions in training.

    `is_monitored` says that the environments report each finished episode's raw return in
    `info["episode"]`, as Monitor does. An end without that key, such as a lost life on Atari, then
    doesn't count as the end of an episode.
    """
    if not isinstance(model, _ExplorerMixin):
        model.__class__ = type(type(model).__name__, (_ExplorerMixin, type(model)), {})
    model.exploration = _ExplorerAdapter(model, explorer, is_monitored)


class _ExplorerAdapter:
    """An adapter between an explorer and Stable-Baselines3's schedules and step results."""

    def __init__(self, model: Any, explorer: Explorer, is_monitored: bool) -> None:
        self.explorer, self._is_monitored, self._gamma = explorer, is_monitored, model.gamma
        self.is_warming_up = True
        self.exploring = np.ones(model.n_envs, dtype=bool)  # which envs explored at the last step
        self._share_schedule = None
        if explorer.share is not None:
            first, fraction = model.exploration_initial_eps, model.exploration_fraction
            self._share_schedule = LinearSchedule(first, explorer.share, fraction)

    def select(
        self, q_table: np.ndarray, progress_remaining: float, observations: Any
    ) -> np.ndarray:
        """Return an action for each environment, given the Q-values [n_envs, n_actions].

        The explorer's share of explore steps is first set from the model's epsilon schedule, in
        which `progress_remaining` falls from 1 to 0.
        """
        if self._share_schedule is not None:
            self.explorer.set_share(min(1.0, self._share_schedule(progress_remaining)))
        actions, self.exploring = self.explorer.select(
            q_table.argmax(1), q_table.max(1), observations=observations
        )
        return actions

    def observe(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        """Pass the rewards, episode ends and discounts of one vector step on to the explorer."""
        is_truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos])
        discounts = self._gamma * (~dones | is_truncated)
        returns = None
        if self._is_monitored:
            dones = dones & np.array(["episode" in info for info in infos])
            returns = [info["episode"]["r"] if dones[i] else 0 for i, info in enumerate(infos)]
        self.explorer.observe(rewards, dones, discounts=discounts, raw_rewards=returns)


class _ExplorerMixin(OffPolicyAlgorithm):
    """A mixin for DQN and QRDQN that takes its training actions from an explorer.

    Until `learning_starts` the model acts uniformly at random, as it does without the mixin.
    """

    exploration: _ExplorerAdapter

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        self.exploration.is_warming_up = self.num_timesteps < learning_starts
        if self.exploration.is_warming_up:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        q_table = q_values(self.policy, self._last_obs)
        raw_observations = (
            self._last_obs if self._vec_normalize_env is None else self._last_original_obs
        )
        actions = self.exploration.select(
            q_table, self._current_progress_remaining, raw_observations
        )
        return actions, actions

    def _store_transition(
        self,
        replay_buffer: Any,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        if not self.exploration.is_warming_up:
            self.exploration.observe(reward, dones, infos)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "exploration"]
