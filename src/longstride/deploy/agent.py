"""A trained agent, which plays on the plain environment one primitive step at a time."""

import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from longstride.agents.policy import Policy
from longstride.agents.trainer import Training
from longstride.deploy.saved import (
    agent_trial,
    is_deterministic,
    known_environment,
    saved_policy,
)
from longstride.envs.actions import as_mask, mask_in, members_of, observes_mask
from longstride.envs.catalog import as_gymnasium
from longstride.envs.codebook import CodebookActions
from longstride.envs.observations import encoding, is_text, parts_of
from longstride.envs.own_statistics import frozen_statistics, own_statistics, with_shared_statistics
from longstride.envs.preparation import Preparation
from longstride.envs.treatment import observation_converter, treated, with_plain_spaces
from longstride.errors import InputError
from longstride.runtime.folder import open_run
from longstride.runtime.stored import restore_training
from longstride.seeds import generator
from longstride.trust import only_own_code


def load_agent(found: Any, *, env: gym.Env | None = None, trust: bool = False) -> "Agent":
    """Return the trained agent of a `tune` or `train` result, or of its run folder.

    For `tune` it is the best of the advised side's confirmation runs. If it trained under your own
    NormalizeObservation, give the `env` that it will play, which gets those statistics. With
    `trust`, the folder may name any code, beyond your own and environment, wrapper and network
    classes.
    """
    folder = getattr(found, "folder", found)
    if not isinstance(folder, str | os.PathLike):
        raise InputError(
            f"load_agent takes a result of tune or train, or its folder, not {found!r}."
        )
    run = open_run(Path(folder).expanduser())
    record = agent_trial(run)
    spec = run.folder.trial(record.key).spec
    with only_own_code(found, trust=trust):
        training = restore_training(spec, known_environment(run, spec))
    with saved_policy(run, record, training) as policy, frozen_statistics():
        if env is not None:
            with_shared_statistics(env)
        elif own_statistics():
            warnings.warn(
                "This agent needs the statistics that your NormalizeObservation had in training. "
                "Give load_agent env=, the environment that it will play.",
                stacklevel=2,
            )
        return Agent(training, policy, deterministic=is_deterministic(record, policy))


class State(NamedTuple):
    """What an agent carries from one step to the next. Each array has a row for each episode."""

    actions: np.ndarray  # the decision in progress
    played: np.ndarray  # how many of its primitive steps have been taken
    memory: np.ndarray  # of a recurrent policy
    past: np.ndarray  # the earlier observations and actions, of an agent with a history


class Agent:
    """It applies the normalisation, codebook, macros and history that it was trained with."""

    def __init__(self, training: Training, policy: Policy, *, deterministic: bool) -> None:
        self.deterministic = deterministic
        self._policy, self._strides = policy, training.strides
        self._layout, self._has_masks = training.env.layout, training.settings.action_masks
        self._history = training.history
        self._rng = generator(training.seed, "agent")
        env, preparation = training.env, training.env.preparation
        bare: Any = gym.Env()
        if env.spaces is None:
            made = as_gymnasium(env)
            bare.observation_space, bare.action_space = made.observation_space, made.action_space
        else:
            bare.observation_space, bare.action_space = env.spaces
        self.observation_space, self.action_space = bare.observation_space, bare.action_space
        self._coded = Preparation(codebook=preparation.codebook).apply(bare)
        seen = treated(bare, preparation.observations)
        self._encoding = (
            None if training.settings.raw_observations else encoding(seen.observation_space)
        )
        self._convert = observation_converter(seen if self._encoding else with_plain_spaces(seen))

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: Any = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
    ) -> tuple[Any, State]:
        """Return a primitive action and the state for the next call, as Stable-Baselines3 does.

        Args:
            observation: One observation of the environment, or a batch of them.
            state: What the last call returned, which holds the macro in progress and the history.
            episode_start: True where an episode starts, which drops both.
            deterministic: Whether to take the likeliest action. By default, as it was scored.
            action_masks: The allowed actions, as sb3-contrib's MaskablePPO takes them.
        """
        observations, is_batch = self._split(observation)
        count, masks = len(observations), self._masks(action_masks, observations)
        actions, played, memory, past = map(
            np.array, self._blank(count) if state is None else state
        )
        if len(played) != count:
            raise InputError(f"The state is of {len(played)} episodes, and there are {count}.")
        starts = np.broadcast_to(np.asarray(episode_start, bool).ravel(), count) | (state is None)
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
            distribution, _, remembered = self._policy.predict(
                seen[decides], allowed, memory[decides]
            )
            is_likeliest = self.deterministic if deterministic is None else deterministic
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
        return own if is_batch else own[0], State(actions, played + 1, memory, past)

    def _blank(self, count: int) -> State:
        played = np.zeros(count, np.int64)
        past = np.zeros((count, 0)) if self._history is None else self._history.blank(count)
        return State(self._strides.blank(count), played, self._policy.blank_memory(count), past)

    def _split(self, observation: Any) -> tuple[list[Any], bool]:
        """Return each observation of a batch, or the single one, and whether it was a batch."""
        part = next(each for each in parts_of(self.observation_space) if not is_text(each.space))
        try:
            shape = np.shape(part.of(observation))
        except (LookupError, TypeError, ValueError):
            shape = None
        if shape == part.space.shape:
            return [observation], False
        if not shape or shape[1:] != part.space.shape:
            raise InputError(
                f"The agent observes {self.observation_space}, which this is not. Play it on the "
                "environment as longstride.make_env gives it, inside the study's wrappers."
            )
        return [_row(observation, self.observation_space, i) for i in range(shape[0])], True

    def _encoded(self, observations: list[Any]) -> np.ndarray:
        shape, dtype, last = self._encoding or ((), "object", None)
        encoded = np.empty((len(observations), *shape), dtype)
        for i, each in enumerate(map(self._convert, observations)):
            encoded[i] = last(each) if last else each
        return encoded

    def _masks(self, given: Any, observations: list[Any]) -> np.ndarray | None:
        if given is None and self._has_masks and observes_mask(self.observation_space):
            given = [mask_in(each) for each in observations]
        elif given is None and self._has_masks:
            warnings.warn(
                "This agent was trained and scored with action masks, so without them it may take "
                'forbidden actions. Give predict action_masks=, such as info["action_mask"].',
                stacklevel=3,
            )
        if (flat := as_mask(given)) is None or self._layout.box is not None:
            return None
        masks = flat.reshape(len(observations), -1)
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
            primitive if self._layout.box is not None else members_of(self.action_space, primitive)
        )


def _row(batch: Any, space: gym.Space, i: int) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _row(batch[key], each, i) for key, each in space.items() if key in batch}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_row(part, each, i) for part, each in zip(batch, space, strict=True))
    return batch[i]
