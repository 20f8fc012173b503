"""Extract the exact transition table of an environment that has one, for planning."""

import contextlib
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from longstride.envs.environment import Environment
from longstride.envs.maker import ResetWithoutOptions

# These wrappers leave the transitions and rewards as the table has them.
_TRANSPARENT_WRAPPERS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    ResetWithoutOptions,
)


class Dynamics(NamedTuple):
    """A transition table, and the distribution of start states.

    Every array but `starts` has an entry for each possible outcome of a state and an action.
    `starts` has the probability that an episode begins in each state.
    """

    states: np.ndarray
    actions: np.ndarray
    probabilities: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    terminates: np.ndarray
    starts: np.ndarray


def dynamics_of(env: Environment) -> Dynamics | None:
    """Return the transition table of a small world or toy-text environment, or else None."""
    if (world := env.world) is not None:
        states, actions = np.indices(world.rewards.shape).reshape(2, -1)
        starts = np.bincount(world.starts, minlength=len(world.rewards)) / len(world.starts)
        outcomes = world.next_states.ravel(), world.rewards.ravel(), world.terminates.ravel()
        return Dynamics(states, actions, np.ones(len(states)), *outcomes, starts)
    if env.maker is None or env.preprocessing or env.has_multi_actions or not env.layout.finite:
        return None
    with contextlib.closing(env.make()) as made:
        core = made
        while isinstance(core, _TRANSPARENT_WRAPPERS):
            core = core.env
        table, starts = getattr(core, "P", None), getattr(core, "initial_state_distrib", None)  # type: ignore[assignment]
        # Taxi's fickle passenger changes its mind outside the table.
        if table is None or starts is None or getattr(core, "fickle_passenger", False):
            return None
    rows = [(s, a, *outcome) for s in table for a in table[s] for outcome in table[s][a]]
    return Dynamics._make([*map(np.array, zip(*rows, strict=True)), starts])
