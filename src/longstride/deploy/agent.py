"""A trained agent, which plays on the plain environment one primitive step at a time."""

import functools
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np

from longstride.agents.policy import Policy
from longstride.agents.trainer import RunConfig, load_weights
from longstride.deploy.entry_wrappers import EntryWrappers, EpisodeState
from longstride.deploy.observations import fits, refuse_faults, rows_of
from longstride.envs.actions import as_mask, mask_in, members_of, observes_mask
from longstride.envs.catalog import as_gymnasium
from longstride.envs.codebook import CodebookActions
from longstride.envs.observation_steps import (
    observation_converter,
    preprocess_observations,
    with_plain_spaces,
)
from longstride.envs.observations import encoding
from longstride.envs.preprocessing import Preprocessing
from longstride.errors import InputError
from longstride.runtime.training import new_trainer
from longstride.runtime.trial import Workspace
from longstride.seeds import generator

_LEFT_OUT: Any = ...  # the default of an argument for which None has a meaning of its own


class AgentState(NamedTuple):
    """What an agent carries from one step to the next. Each array has a row for each episode."""

    actions: np.ndarray  # the decision in progress
    played: np.ndarray  # how many of its primitive steps have been taken
    memory: np.ndarray  # of a recurrent policy
    past: np.ndarray  # the earlier observations and actions, of an agent with a history


class Agent:
    """It applies the normalisation, codebook, macros and history that it was trained with.

    Attributes:
        deterministic: Whether it takes its likeliest action, unless `predict` is told otherwise.
        checks: Whether it refuses observations outside their space. It always refuses NaN.
        lacks_statistics: Whether its NormalizeObservation has yet to get those of training.
    """

    def __init__(
        self,
        config: RunConfig,
        policy: Policy,
        weights: bytes = b"",
        wrappers: EntryWrappers | None = None,
        *,
        deterministic: bool,
        checks: bool = True,
    ) -> None:
        """`weights` are the policy's, as they were saved, and are only needed for pickling."""
        self.deterministic, self.checks, self.lacks_statistics = deterministic, checks, False
        self._config, self._weights, self._wrappers = config, weights, wrappers
        self._was_state_left_out = False
        self._policy, self._strides = policy, config.strides
        self._layout, self._has_masks = config.env.layout, config.settings.action_masks
        self._history = config.history
        self._rng = generator(config.seed, "agent")
        env, preprocessing = config.env, config.env.preprocessing
        bare: Any = gym.Env()
        if env.spaces is None:
            made = as_gymnasium(env)
            bare.observation_space, bare.action_space = made.observation_space, made.action_space
        else:
            bare.observation_space, bare.action_space = env.spaces
        self._seen_space, self._own_actions = bare.observation_space, bare.action_space
        played = wrappers.env.unwrapped if wrappers else bare
        self.observation_space, self.action_space = played.observation_space, played.action_space
        self._coded = Preprocessing(codebook=preprocessing.codebook).apply(bare)
        seen = preprocess_observations(bare, preprocessing.observations)
        self._encoding = (
            None if config.settings.raw_observations else encoding(seen.observation_space)
        )
        self._convert = observation_converter(seen if self._encoding else with_plain_spaces(seen))

    def predict(
        self,
        observation: Any,
        state: Any = _LEFT_OUT,
        episode_start: Any = None,
        deterministic: bool | None = None,
        action_masks: Any = _LEFT_OUT,
    ) -> tuple[Any, Any]:
        """Return a primitive action and the state for the next call, as Stable-Baselines3 does.

        Args:
            observation: One observation of the environment, or a batch of them.
            state: What the last call returned, which holds the macro in progress and the history.
                None starts afresh. An agent that has a state refuses to play on without it.
            episode_start: True where an episode starts, which drops the state.
            deterministic: Whether to take the likeliest action. By default, as it was scored.
            action_masks: The allowed actions, as sb3-contrib's MaskablePPO takes them, or None at
                a step that has no mask. An agent that was trained with masks needs them.
        """
        if self.lacks_statistics:
            raise InputError(
                "This agent needs the statistics that your NormalizeObservation had in training. "
                "Give load_agent env=, the environment that it will play."
            )
        # An observation that only fits above the wrappers has been through them already.
        is_plain = fits(self.observation_space, observation)
        is_wrapped = not is_plain and fits(self._seen_space, observation)
        wrappers = None if is_wrapped else self._wrappers
        space = self._seen_space if is_wrapped else self.observation_space
        observations, is_batch = rows_of(space, observation)
        for each in observations:
            refuse_faults(space, each, self.checks)
        count = len(observations)
        starts = np.asarray(episode_start, bool).ravel()
        if len(starts) not in (1, count):
            raise InputError(f"episode_start is of {len(starts)} episodes, and there are {count}.")
        starts = np.broadcast_to(starts, count)
        masks = self._given_masks(action_masks, space, observations)
        state = self._given_state(state, starts, has_wrappers=wrappers is not None)
        is_likeliest = self.deterministic if deterministic is None else deterministic
        if wrappers is None:
            actions, state = self._act(observations, state, starts, is_likeliest, masks)
        else:
            actions, state = self._act_through(
                wrappers, observations, state, starts, is_likeliest, masks
            )
        return actions if is_batch else actions[0], state

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the weights in place of the policy, which may hold compiled code."""
        names = ("deterministic", "checks", "lacks_statistics", "_rng")
        parts = cloudpickle.dumps((self._config, self._weights, self._wrappers))
        return _rebuilt, (parts,), {name: getattr(self, name) for name in names}

    def _given_state(self, state: Any, starts: np.ndarray, has_wrappers: bool) -> Any:
        """Return the state. One call may leave it out, but a second has dropped the first's."""
        is_left_out, blank = state is _LEFT_OUT, self._blank(1)
        has_state = self._strides.longest > 1 or blank.memory.size or blank.past.size
        is_dropped = is_left_out and self._was_state_left_out and not starts.all()
        if is_dropped and (has_state or has_wrappers):
            raise InputError(
                "This agent keeps its macro in progress, its history or its memory in a state. "
                "Begin each episode with state = None, and at each step call "
                "action, state = agent.predict(observation, state)."
            )
        self._was_state_left_out = is_left_out
        if is_left_out or state is None:
            return None
        if not isinstance(state, list if has_wrappers else AgentState):
            raise InputError(f"The state is what predict last returned, or None, not {state!r}.")
        if (count := len(state.played if isinstance(state, AgentState) else state)) != len(starts):
            raise InputError(f"The state is of {count} episodes, and there are {len(starts)}.")
        return state

    def _act_through(
        self,
        wrappers: EntryWrappers,
        observations: list[Any],
        state: list[EpisodeState] | None,
        starts: np.ndarray,
        is_likeliest: bool,
        masks: np.ndarray | None,
    ) -> tuple[np.ndarray, list[EpisodeState]]:
        """Take each episode's plain observation through the wrappers, and its action back."""

        def decide(
            mask: np.ndarray | None, seen: Any, own: AgentState | None
        ) -> tuple[Any, AgentState]:
            try:
                refuse_faults(self._seen_space, seen, self.checks)
            except InputError as error:
                raise wrappers.refusal(str(error)) from error
            one = None if mask is None else mask[None]
            actions, own = self._act([seen], own, np.zeros(1, bool), is_likeliest, one)
            return actions[0], own

        outcomes = []
        for i, observation in enumerate(observations):
            progress = None if state is None or starts[i] else state[i]
            mask = None if masks is None else masks[i]
            outcomes.append(
                wrappers.advance(progress, observation, mask, functools.partial(decide, mask))
            )
        return np.array([action for action, _ in outcomes]), [each for _, each in outcomes]

    def _act(
        self,
        observations: list[Any],
        state: AgentState | None,
        starts: np.ndarray,
        is_likeliest: bool,
        given_masks: np.ndarray | None,
    ) -> tuple[np.ndarray, AgentState]:
        """Go on with each episode's decision, or make a new one where that has ended."""
        count, masks = len(observations), self._masks(given_masks)
        actions, played, memory, past = map(
            np.array, self._blank(count) if state is None else state
        )
        starts = starts | (state is None)
        memory[starts] = past[starts] = 0
        seen = self._encoded(observations)
        if self._history is not None:
            seen = self._history.stacks(past, seen)
        decides = starts | (played >= self._strides.lengths(actions))
        if masks is not None:  # A macro ends before an action that is not allowed.
            for i in (~decides).nonzero()[0]:
                following = self._strides.primitives(actions[[i]], played[i])
                decides[i] = not self._strides.permits(masks[[i]], following)[0]
        if decides.any():
            allowed = None if masks is None else self._strides.allowed(masks[decides])
            if allowed is not None and not self._strides.can_choose(allowed):
                raise InputError("The action mask allows no action.")
            distribution, _, remembered = self._policy.predict(
                seen[decides], allowed, memory[decides]
            )
            actions[decides] = (
                distribution.mode() if is_likeliest else distribution.sample(self._rng)
            )
            played[decides] = 0
            if remembered is not None:
                memory[decides] = remembered
        primitives = [self._strides.primitives(actions[[i]], k)[0] for i, k in enumerate(played)]
        if self._history is not None:
            past = self._history.pasts(seen, np.array(primitives))
        own = np.array([self._own_action(each) for each in primitives])
        return own, AgentState(actions, played + 1, memory, past)

    def _blank(self, count: int) -> AgentState:
        played = np.zeros(count, np.int64)
        past = np.zeros((count, 0)) if self._history is None else self._history.blank(count)
        return AgentState(
            self._strides.blank(count), played, self._policy.blank_memory(count), past
        )

    def _encoded(self, observations: list[Any]) -> np.ndarray:
        shape, dtype, last = self._encoding or ((), "object", None)
        encoded = np.empty((len(observations), *shape), dtype)
        for i, each in enumerate(map(self._convert, observations)):
            encoded[i] = last(each) if last else each
        return encoded

    def _given_masks(
        self, given: Any, space: gym.Space, observations: list[Any]
    ) -> np.ndarray | None:
        """Return a row of allowed primitive actions for each observation, or None for no masks."""
        if self._layout.box is not None:
            return None
        if (given is None or given is _LEFT_OUT) and self._has_masks and observes_mask(space):
            given = [mask_in(each) for each in observations]
        if given is _LEFT_OUT and self._has_masks:
            raise InputError(
                "This agent was trained and scored with action masks, and would take forbidden "
                'actions without them. Give predict action_masks=, such as info["action_mask"].'
            )
        if given is _LEFT_OUT or (flat := as_mask(given)) is None:
            return None
        width, rest = divmod(flat.size, len(observations))
        actions = self._own_actions
        if rest or (isinstance(actions, gym.spaces.Discrete) and width != actions.n):
            raise InputError(
                f"action_masks has {flat.size} entries, which don't fit {len(observations)} "
                f"observations and the actions {actions}."
            )
        return flat.reshape(len(observations), -1)

    def _masks(self, masks: np.ndarray | None) -> np.ndarray | None:
        """Turn masks of the environment's own actions into masks of the agent's."""
        if masks is None:
            return None
        if isinstance(self._coded, CodebookActions):
            return np.array([self._coded.allowed_by(each) for each in masks])
        if (categoricals := self._layout.categoricals) is not None:
            return np.array([categoricals.flat_mask(each) for each in masks])
        return masks

    def _own_action(self, primitive: Any) -> Any:
        if isinstance(self._coded, CodebookActions):
            return self._coded.action(primitive)
        if (categoricals := self._layout.categoricals) is not None:
            return categoricals.actions(primitive)[0]
        return (
            primitive if self._layout.box is not None else members_of(self._own_actions, primitive)
        )


def _rebuilt(parts: bytes) -> Agent:
    """Make a pickled agent again. Unpickling then restores its attributes."""
    config, weights, wrappers = cloudpickle.loads(parts)
    with new_trainer(config, Workspace("cpu")) as (_, trainer):
        load_weights(trainer, weights)
        return Agent(config, trainer.policy, weights, wrappers, deterministic=True)
