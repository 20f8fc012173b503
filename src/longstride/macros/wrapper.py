"""Macros for any Gymnasium code."""

from typing import Any

import gymnasium as gym
import numpy as np

from longstride.envs.gymnasium_batch import action_mask, action_names, discrete_actions
from longstride.macros.choices import choices_of
from longstride.macros.parsing import format_macros, name_actions, parse_macros


class MacroActions(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Add macros to an environment's actions, after the primitive ones.

    A macro runs open-loop until it is done or the episode ends. Its reward is the sum of its
    steps' rewards, and `info["env_steps"]` is the number of primitive steps that it took.

    >>> env = MacroActions(gym.make("Acrobot-v1"), [(0, 0, 2)])
    >>> _ = env.reset(seed=0)
    >>> _, reward, _, _, info = env.step(3)
    >>> reward, info["env_steps"]
    (-3.0, 3)

    Args:
        env: An environment with a `Discrete` action space. Put frame skip, frame stacking, reward
            clipping and time limits inside this wrapper, so that they act on primitive steps.
        macros: Macros by action name or index, or the path of a `macro.json`. Indices count
            from 0, as the wrapper's actions do, whatever the `start` of the inner space.
        repeat: The primitive steps that every action is held for, alone or within a macro.
        gamma: Discounts the rewards inside a macro. For the textbook rule, give your learner's
            gamma, and discount the next value by `gamma ** info["env_steps"]`.
        action_masks: Whether a macro stops before an action that the environment's mask forbids.
            Either way, a mask is extended to the macros: each is allowed when its first action is.
    """

    def __init__(
        self,
        env: gym.Env,
        macros: Any,
        *,
        repeat: int = 1,
        gamma: float = 1.0,
        action_masks: bool = True,
    ) -> None:
        self._names = action_names(env)
        self.macros = parse_macros(macros, self._names)
        gym.utils.RecordConstructorArgs.__init__(
            self, macros=self.macros, repeat=repeat, gamma=gamma, action_masks=action_masks
        )
        gym.Wrapper.__init__(self, env)
        self._choices = choices_of(len(self._names), self.macros, repeat)
        self._first_actions = [actions[0] for actions in self._choices]
        self._start = int(discrete_actions(env).start)
        self._gamma = gamma
        self._stops_at_masks = action_masks
        self._info: dict[str, Any] = {}
        self.action_space = gym.spaces.Discrete(len(self._choices))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, self._info = self.env.reset(seed=seed, options=options)
        return observation, self._outer_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self._choices):
            raise ValueError(f"{action} is not in the action space {self.action_space}.")
        total, steps = 0.0, 0
        for primitive in self._choices[int(action)]:
            if steps and self._forbids(primitive):
                break
            observation, reward, terminated, truncated, self._info = self.env.step(
                self._start + primitive
            )
            total += self._gamma**steps * float(reward)
            steps += 1
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, self._outer_info() | {"env_steps": steps}

    def get_action_meanings(self) -> list[str]:
        return [format_macros([name_actions(choice, self._names)]) for choice in self._choices]

    def action_masks(self) -> np.ndarray:
        """The allowed actions and macros; all of them where the environment has no mask."""
        mask = action_mask(self.env, self._info)
        return np.ones(len(self._choices), bool) if mask is None else mask[self._first_actions]

    def _forbids(self, primitive: int) -> bool:
        mask = action_mask(self.env, self._info) if self._stops_at_masks else None
        return mask is not None and not mask[primitive]

    def _outer_info(self) -> dict[str, Any]:
        if "action_mask" not in self._info:
            return self._info
        mask = np.asarray(self._info["action_mask"])
        return self._info | {"action_mask": mask[self._first_actions]}
