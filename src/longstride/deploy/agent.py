"""The trained agent that `load_agent` returns, which acts one primitive step at a time.

A primitive step is one step of the plain environment. A decision is one output of the policy, and
may last several primitive steps, as a macro or a repeated action does. The agent keeps the decision
in progress in a state that the caller passes back, so the environment needs no wrapper for macros.
A codebook is a finite table of actions that stands in for a continuous or multi-dimensional action
space.
"""

import functools
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np

from longstride.agents.policy import Policy
from longstride.agents.trainer import RunConfig, load_weights
from longstride.deploy.entry_wrappers import EntryWrappers, EpisodeState
from longstride.deploy.observations import fits, refuse_faults, split_batch
from longstride.envs.actions import actions_from_indices, as_mask, mask_in, observes_mask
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
    steps_taken: np.ndarray  # how many primitive steps of that decision have been taken
    memory: np.ndarray  # the hidden state of a recurrent policy
    past: np.ndarray  # the earlier observations and actions, if the agent has a history


class Agent:
    """A trained agent, with Stable-Baselines3's `predict`, that plays on the plain environment.

    It applies the normalisation, codebook, macros and history that it was trained with.

    Attributes:
        observation_space: The observation space of the environment that the agent plays.
        action_space: The action space of that environment.
        deterministic: Whether `predict` takes the likeliest action by default, or samples.
        checks: Whether `predict` refuses observations outside their space. It always refuses NaN.
        lacks_statistics: Whether the agent trained under the user's NormalizeObservation, and no
            such wrapper has been given the statistics of training. If so, `predict` refuses to act.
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
        """Make an agent from the configuration of its run and its trained policy.

        `weights` is the content of the policy's saved weights file, which only pickling needs.
        `wrappers` are those that the agent must apply itself, because its environment lacks them.
        """
        self.deterministic, self.checks, self.lacks_statistics = deterministic, checks, False
        self._config, self._weights, self._wrappers = config, weights, wrappers
        self._was_state_left_out = False
        self._policy, self._strides = policy, config.strides
        self._layout, self._has_masks = config.env.layout, config.settings.action_masks
        self._history = config.history
        self._rng = generator(config.seed, "agent")
        env, preprocessing = config.env, config.env.preprocessing
        bare: Any = gym.Env()  # It has only spaces, for the preprocessing wrappers to read.
        if env.spaces is None:
            probe = as_gymnasium(env)
            bare.observation_space, bare.action_space = probe.observation_space, probe.action_space
        else:
            bare.observation_space, bare.action_space = env.spaces
        # These are the spaces of training, outside all wrappers. The public ones are the spaces
        # of the environment to be played, which lacks the wrappers that the agent applies itself.
        self._wrapped_observation_space = bare.observation_space
        self._wrapped_action_space = bare.action_space
        plain = wrappers.env.unwrapped if wrappers else bare
        self.observation_space, self.action_space = plain.observation_space, plain.action_space
        self._codebook_env = Preprocessing(codebook=preprocessing.codebook).apply(bare)
        preprocessed = preprocess_observations(bare, preprocessing.observations)
        self._encoding = (
            None if config.settings.raw_observations else encoding(preprocessed.observation_space)
        )
        self._convert = observation_converter(
            preprocessed if self._encoding else with_plain_spaces(preprocessed)
        )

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
            state: The state that the last call returned, which holds the macro in progress and the
                history. None starts afresh. An agent that needs a state raises an error if it is
                left out twice in a row within an episode.
            episode_start: True where an episode starts, which resets that episode's state. Give
                one flag, or one for each observation.
            deterministic: Whether to take the likeliest action, or to sample one. By default the
                agent acts as it did when it was scored.
            action_masks: The allowed actions, as sb3-contrib's MaskablePPO takes them, or None at
                a step that has no mask. An agent that was trained with masks needs them.

        Returns:
            The action for the environment's `step`, or a batch of actions for a batch of
            observations, and the state to pass to the next call.

        >>> import longstride
        >>> result = longstride.train("maze", learner="q", steps=200, seed=0, progress=False)
        >>> agent, env = longstride.load_agent(result), longstride.make_env("maze")
        >>> observation, info = env.reset(seed=0)
        >>> state = None
        >>> for _ in range(3):
        ...     action, state = agent.predict(observation, state)
        ...     observation, reward, terminated, truncated, info = env.step(action)
        >>> env.action_space.contains(action)
        True
        """
        if self.lacks_statistics:
            raise InputError(
                "This agent needs the statistics that your NormalizeObservation had in training. "
                "Give load_agent env=, the environment that it will play."
            )
        # An observation that fits only the wrapped space has been through the wrappers already.
        is_plain = fits(self.observation_space, observation)
        is_wrapped = not is_plain and fits(self._wrapped_observation_space, observation)
        wrappers = None if is_wrapped else self._wrappers
        space = self._wrapped_observation_space if is_wrapped else self.observation_space
        observations, is_batch = split_batch(space, observation)
        for each in observations:
            refuse_faults(space, each, self.checks)
        count = len(observations)
        starts = np.asarray(episode_start, bool).ravel()
        if len(starts) not in (1, count):
            raise InputError(f"episode_start is of {len(starts)} episodes, and there are {count}.")
        starts = np.broadcast_to(starts, count)
        masks = self._checked_masks(action_masks, space, observations)
        state = self._checked_state(state, starts, has_wrappers=wrappers is not None)
        if deterministic is None:
            deterministic = self.deterministic
        if wrappers is None:
            actions, state = self._act(observations, state, starts, deterministic, masks)
        else:
            actions, state = self._act_through_wrappers(
                wrappers, observations, state, starts, deterministic, masks
            )
        return actions if is_batch else actions[0], state

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the weights in place of the policy, which may hold compiled code."""
        names = ("deterministic", "checks", "lacks_statistics", "_rng")
        parts = cloudpickle.dumps((self._config, self._weights, self._wrappers))
        return _rebuilt, (parts,), {name: getattr(self, name) for name in names}

    def _checked_state(self, state: Any, starts: np.ndarray, has_wrappers: bool) -> Any:
        """Check the `state` that `predict` was given, and return it, or None to start afresh.

        One call may leave the state out. If the next call does so too within an episode, the caller
        is discarding the state, and an agent that needs one raises an InputError.
        """
        is_left_out, blank = state is _LEFT_OUT, self._blank_state(1)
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
        count = len(state.steps_taken if isinstance(state, AgentState) else state)
        if count != len(starts):
            raise InputError(f"The state is of {count} episodes, and there are {len(starts)}.")
        return state

    def _act_through_wrappers(
        self,
        wrappers: EntryWrappers,
        observations: list[Any],
        state: list[EpisodeState] | None,
        starts: np.ndarray,
        deterministic: bool,
        masks: np.ndarray | None,
    ) -> tuple[np.ndarray, list[EpisodeState]]:
        """Return an action and a next state for each plain observation, by way of the wrappers.

        Each observation passes out through the wrappers to the policy, and the policy's action
        passes back in through them.
        """

        def decide(
            mask: np.ndarray | None, wrapped: Any, agent_state: AgentState | None
        ) -> tuple[Any, AgentState]:
            try:
                refuse_faults(self._wrapped_observation_space, wrapped, self.checks)
            except InputError as error:
                raise wrappers.refusal(str(error)) from error
            mask_row = None if mask is None else mask[None]
            actions, agent_state = self._act(
                [wrapped], agent_state, np.zeros(1, bool), deterministic, mask_row
            )
            return actions[0], agent_state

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
        deterministic: bool,
        given_masks: np.ndarray | None,
    ) -> tuple[np.ndarray, AgentState]:
        """Return the next primitive action of each episode, and the next state.

        An episode continues its decision in progress. The policy is asked for a new decision only
        where the episode starts, the last decision has ended, or the mask forbids its next action.
        """
        count, masks = len(observations), self._primitive_masks(given_masks)
        actions, steps_taken, memory, past = map(
            np.array, self._blank_state(count) if state is None else state
        )
        starts = starts | (state is None)
        memory[starts] = past[starts] = 0
        inputs = self._encoded(observations)
        if self._history is not None:
            inputs = self._history.stacks(past, inputs)
        needs_decision = starts | (steps_taken >= self._strides.lengths(actions))
        if masks is not None:  # A macro ends before an action that is not allowed.
            for i in (~needs_decision).nonzero()[0]:
                following = self._strides.primitives(actions[[i]], steps_taken[i])
                needs_decision[i] = not self._strides.permits(masks[[i]], following)[0]
        if needs_decision.any():
            allowed = None if masks is None else self._strides.allowed(masks[needs_decision])
            if allowed is not None and not self._strides.can_choose(allowed):
                raise InputError("The action mask allows no action.")
            distribution, _, next_memory = self._policy.predict(
                inputs[needs_decision], allowed, memory[needs_decision]
            )
            actions[needs_decision] = (
                distribution.mode() if deterministic else distribution.sample(self._rng)
            )
            steps_taken[needs_decision] = 0
            if next_memory is not None:
                memory[needs_decision] = next_memory
        primitives = [
            self._strides.primitives(actions[[i]], k)[0] for i, k in enumerate(steps_taken)
        ]
        if self._history is not None:
            past = self._history.pasts(inputs, np.array(primitives))
        env_actions = np.array([self._env_action(each) for each in primitives])
        return env_actions, AgentState(actions, steps_taken + 1, memory, past)

    def _blank_state(self, count: int) -> AgentState:
        """Return the state of `count` episodes that have not yet begun."""
        steps_taken = np.zeros(count, np.int64)
        past = np.zeros((count, 0)) if self._history is None else self._history.blank(count)
        return AgentState(
            self._strides.blank(count), steps_taken, self._policy.blank_memory(count), past
        )

    def _encoded(self, observations: list[Any]) -> np.ndarray:
        """Preprocess observations as training did, and stack them into a batch for the policy."""
        shape, dtype, encode = self._encoding or ((), "object", None)
        encoded = np.empty((len(observations), *shape), dtype)
        for i, each in enumerate(map(self._convert, observations)):
            encoded[i] = encode(each) if encode else each
        return encoded

    def _checked_masks(
        self, given: Any, space: gym.Space, observations: list[Any]
    ) -> np.ndarray | None:
        """Check the `action_masks` given to `predict`, and return one row for each observation.

        If none were given, they are read from the observations where those hold them. The result is
        None if no mask applies.
        """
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
        actions = self._wrapped_action_space
        if rest or (isinstance(actions, gym.spaces.Discrete) and width != actions.n):
            raise InputError(
                f"action_masks has {flat.size} entries, which don't fit {len(observations)} "
                f"observations and the actions {actions}."
            )
        return flat.reshape(len(observations), -1)

    def _primitive_masks(self, masks: np.ndarray | None) -> np.ndarray | None:
        """Convert masks of the environment's actions to masks of the agent's primitive actions.

        The two differ if the agent has a codebook, or a categorical for each action dimension.
        """
        if masks is None:
            return None
        if isinstance(self._codebook_env, CodebookActions):
            return np.array([self._codebook_env.allowed_by(each) for each in masks])
        if (categoricals := self._layout.categoricals) is not None:
            return np.array([categoricals.flat_mask(each) for each in masks])
        return masks

    def _env_action(self, primitive: Any) -> Any:
        """Convert one of the agent's primitive actions to a member of the action space."""
        if isinstance(self._codebook_env, CodebookActions):
            return self._codebook_env.action(primitive)
        if (categoricals := self._layout.categoricals) is not None:
            return categoricals.actions(primitive)[0]
        if self._layout.box is not None:
            return primitive
        return actions_from_indices(self._wrapped_action_space, primitive)


def _rebuilt(parts: bytes) -> Agent:
    """Rebuild an agent from its pickled configuration, weights and wrappers.

    Unpickling then restores its other attributes, such as `deterministic`.
    """
    config, weights, wrappers = cloudpickle.loads(parts)
    with new_trainer(config, Workspace("cpu")) as (_, trainer):
        load_weights(trainer, weights)
        return Agent(config, trainer.policy, weights, wrappers, deterministic=True)
