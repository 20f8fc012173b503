"""Apply the wrappers of an RL Zoo entry inside the agent, which plays on the plain environment.

A wrapper calls the environment beneath it, but an agent is handed one observation at a time. So the
wrappers go around a stand-in, which gives the observations that have come so far. When it runs
out, the action that it was asked to take is the agent's answer. At the next observation, the
wrappers' step is tried again from a copy.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from longstride.envs.actions import layers
from longstride.envs.preprocessing import Wrapper
from longstride.errors import InputError


class _NeedsStep(BaseException):
    """The stand-in has no observation yet for the action that is this exception's argument."""


class _StandIn(gym.Env):
    """An environment that replays observations. Its rewards are NaN, so that no use goes unseen."""

    def __init__(self, env: gym.Env) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.spec = env.spec  # Some wrappers read the time limit there.
        self.waiting: list[tuple[Any, dict[str, Any]]] = []
        super().reset(seed=0)  # A wrapper that draws numbers must draw the same when tried again.

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.waiting.pop(0)

    def step(self, action: Any) -> Any:
        if not self.waiting:
            raise _NeedsStep(action)
        observation, info = self.waiting.pop(0)
        return observation, math.nan, False, False, info


class EpisodeState(NamedTuple):
    """How far the wrappers have got in one episode."""

    env: gym.Env  # as it was before the step in progress
    action: Any = None  # of that step, or None while the episode is being reset
    seen: tuple[tuple[Any, dict[str, Any]], ...] = ()  # observations and infos since it began
    state: Any = None  # of the agent above the wrappers


class EntryWrappers:
    """Wrappers around a stand-in for `env`, of which only the spaces and the spec are kept."""

    def __init__(self, wrappers: Sequence[Wrapper], env: gym.Env) -> None:
        self.names = ", ".join(each.name for each in wrappers)
        self.env: gym.Env = _StandIn(env)
        try:
            for wrapper in wrappers:
                self.env = wrapper.around(self.env)
        except (AttributeError, AssertionError, KeyError, TypeError) as error:
            raise self.refusal(repr(error)) from error

    def advance(
        self,
        progress: EpisodeState | None,
        observation: Any,
        mask: Any,
        decide: Callable[[Any, Any], tuple[Any, Any]],
    ) -> tuple[Any, EpisodeState]:
        """Return the action for the plain environment, and the progress after this observation.

        `progress` is None at an episode's start. `decide` takes a wrapped observation and a state,
        and returns an action for the wrappers and the next state.
        """
        progress = progress or EpisodeState(self.env)
        newest = (copy.deepcopy(observation), {} if mask is None else {"action_mask": mask})
        progress = progress._replace(seen=(*progress.seen, newest))
        try:
            env, wrapped = self._step(progress)
            action, state = decide(wrapped, progress.state)
            self._step(progress := EpisodeState(env, action, (), state))
        except _NeedsStep as needed:
            return needed.args[0], progress
        raise self.refusal("they took no step in the environment")

    def refusal(self, cause: str) -> InputError:
        return InputError(
            f"The agent can't apply {self.names} from observations alone ({cause}). Wrap the "
            "environment yourself, and give it to load_agent as env=."
        )

    def _step(self, progress: EpisodeState) -> tuple[gym.Env, Any]:
        """Try the step in progress on a copy, and return that copy and its observation."""
        constants = [self.env.unwrapped.spec]
        for layer in layers(progress.env):
            constants += [layer.observation_space, layer.action_space]  # type: ignore[list-item]
        env = copy.deepcopy(progress.env, {id(each): each for each in constants})
        vars(env.unwrapped)["waiting"] = copy.deepcopy(list(progress.seen))
        try:
            outcome = env.reset() if progress.action is None else env.step(progress.action)
        except (AttributeError, LookupError, NotImplementedError) as error:
            raise self.refusal(repr(error)) from error
        return env, outcome[0]
