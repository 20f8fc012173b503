"""Apply the wrappers of an RL Zoo entry inside the agent, so that it plays the plain environment.

An entry is one environment's section of a hyperparameter file of the RL Baselines3 Zoo, and may
list wrappers such as frame stacking or frame skipping.

A wrapper expects to call the environment beneath it, but an agent is handed one observation at a
time. So the wrappers go around a stand-in environment, which replays the observations that have
arrived so far. When the stand-in runs out of observations, the action that it was asked to take is
the agent's answer. When the next observation arrives, the wrappers' step is run again from a copy
of their earlier state.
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
    """The signal that the real environment must take a step before the wrappers can go on.

    Its argument is the action to take.
    """


class _StandIn(gym.Env):
    """An environment that replays the observations in `waiting`, and then raises `_NeedsStep`.

    The agent never sees rewards, so they are NaN here. A wrapper that puts them into observations
    is then noticed.
    """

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
    """The progress of the wrappers, and of the agent outside them, in one episode."""

    env: gym.Env  # the wrappers, as they were before the step in progress
    action: Any = None  # the action of that step, or None while the episode is being reset
    received: tuple[tuple[Any, dict[str, Any]], ...] = ()  # that step's observations and infos
    state: Any = None  # the `AgentState` of the policy, which acts outside the wrappers


class EntryWrappers:
    """A stack of Gymnasium wrappers that an agent can run without a live environment.

    The wrappers go around a stand-in for `env`. Only the spaces and the spec of `env` are kept.
    """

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
        """Take one plain observation, and return the next plain action and the new progress.

        `progress` is None at an episode's start. `mask` reaches the wrappers in `info`. `decide` is
        called whenever the wrappers produce an observation. It takes that observation and the
        agent's state, and returns an action for the wrappers and the next state.
        """
        progress = progress or EpisodeState(self.env)
        newest = (copy.deepcopy(observation), {} if mask is None else {"action_mask": mask})
        progress = progress._replace(received=(*progress.received, newest))
        try:
            env, wrapped = self._step(progress)
            action, state = decide(wrapped, progress.state)
            progress = EpisodeState(env, action, (), state)
            self._step(progress)  # No observation is waiting, so this should raise `_NeedsStep`.
        except _NeedsStep as needed:
            return needed.args[0], progress
        raise self.refusal("they took no step in the environment")

    def refusal(self, cause: str) -> InputError:
        """Return the error which says that the agent can't apply these wrappers, and why."""
        return InputError(
            f"The agent can't apply {self.names} from observations alone ({cause}). Wrap the "
            "environment yourself, and give it to load_agent as env=."
        )

    def _step(self, progress: EpisodeState) -> tuple[gym.Env, Any]:
        """Run the step or reset in progress on a copy of the wrappers.

        The result is that copy and its observation. `_NeedsStep` is raised if the wrappers need
        more plain observations than have been received.
        """
        constants = [self.env.unwrapped.spec]  # The copy shares these, which never change.
        for layer in layers(progress.env):
            constants += [layer.observation_space, layer.action_space]  # type: ignore[list-item]
        env = copy.deepcopy(progress.env, {id(each): each for each in constants})
        vars(env.unwrapped)["waiting"] = copy.deepcopy(list(progress.received))
        try:
            outcome = env.reset() if progress.action is None else env.step(progress.action)
        except (AttributeError, LookupError, NotImplementedError) as error:
            raise self.refusal(repr(error)) from error
        return env, outcome[0]
