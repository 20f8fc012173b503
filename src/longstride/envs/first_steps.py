"""Check a user's environment by playing some random steps, before any training.

These first steps find faults, and also show whether there are action masks and a time limit.
Gymnasium's own checker only warns of most of the faults, and refuses much that trains well, such as
float64 in a float32 space. So this module has its own rules for which values fit a space.

The findings depend on counts of steps, and never on the clock or on whether faults are refused.
"""

import contextlib
import copy
import hashlib
import inspect
import numbers
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from longstride.envs.actions import actions_from_indices, discrete_actions, layers, mask_reader
from longstride.envs.categoricals import Categoricals, argmax_of_each, is_multi_space
from longstride.envs.gymnasium_batch import seed_spaces
from longstride.envs.observations import ObservationPart, is_text, parts_of
from longstride.errors import InputError

_SAMPLED_STEPS = 16  # the number of observations that are stored, and of rewards that are averaged
_CHECKED_STEPS = 256  # the number of steps that are checked for faults
MOST_STEPS = 1000  # the most steps that are played in search of an undeclared time limit
DIGESTED_STEPS = (16, 64)  # The environment's outputs so far are hashed after each of these counts.
_LIMIT_ATTRIBUTES = ("max_steps", "max_episode_steps", "_max_episode_steps", "max_episode_length")
_PORT = "Port it to Gymnasium, or wrap it in shimmy.GymV21CompatibilityV0."
_OLD_RESET = (
    "reset follows the old Gym API. In Gymnasium it is reset(self, *, seed=None, options=None), "
    f"and returns (observation, info). {_PORT}"
)
_OLD_STEP = (
    "step follows the old Gym API. In Gymnasium it returns five values: observation, reward, "
    f"terminated, truncated and info. {_PORT}"
)


@dataclass
class FirstSteps:
    """The facts about an environment that its first random steps have shown."""

    observations: list[Any] = field(default_factory=list)  # the first 16
    has_masks: bool = False
    has_time_limit: bool = False  # whether a limit was declared or observed
    time_limit: int = 0  # the longest limit that the environment or a wrapper declares, or 0
    mean_absolute_reward: float = 0.0  # the mean absolute reward of the first 16 steps
    longest_episode: int = 0  # the length of the longest episode that ended, or 0
    # A warning for each part of the observation that went a little outside its bounds, by name.
    overshoots: dict[str, str] = field(default_factory=dict)
    # For each count in DIGESTED_STEPS, a hash of the environment's outputs up to that step.
    digests: dict[int, str] = field(default_factory=dict)


def check_interface(name: str, env: Any) -> None:
    """Raise an InputError unless `env` is a Gymnasium environment with Gymnasium's spaces."""
    if not isinstance(env, gym.Env):
        hint = f" It is written for the old gym package. {_PORT}" if _is_old_gym(env) else ""
        raise InputError(f"{name} gave {type(env).__name__}, not a Gymnasium environment.{hint}")
    for attribute in ("action_space", "observation_space"):
        space = getattr(env, attribute, None)
        if _is_old_gym(space):
            raise InputError(
                f"The {attribute} of {name} is from the old gym package. "
                "Build it from gymnasium.spaces."
            )
        if not isinstance(space, spaces.Space):
            raise InputError(
                f"The {attribute} of {name} is {space!r}. Set it to one of gymnasium.spaces."
            )


def _checked_reset(name: str, env: gym.Env, **seed: Any) -> tuple[Any, dict[str, Any]]:
    """Reset an environment, and raise an InputError if its `reset` follows the old Gym API."""
    try:
        outcome: Any = env.reset(**seed)
    except (TypeError, ValueError) as error:
        parameters = inspect.signature(env.unwrapped.reset).parameters
        lacks_keyword = re.search("keyword argument '(seed|options)'", str(error))
        if (lacks_keyword and lacks_keyword[1] not in parameters) or _is_unpacked_by_wrapper(error):
            raise InputError(f"{name}'s {_OLD_RESET}") from error
        raise
    if not (isinstance(outcome, tuple) and len(outcome) == 2 and isinstance(outcome[1], dict)):
        raise InputError(f"{name}'s {_OLD_RESET}")
    return outcome


def take_first_steps(
    name: str, env: gym.Env, *, checks: bool = True, most_steps: int = MOST_STEPS
) -> FirstSteps:
    """Play random allowed actions, check what the environment returns, and report the findings.

    The action space must be Discrete, MultiDiscrete or MultiBinary. Play stops after 256 steps, or
    goes on up to `most_steps` while it is unclear whether there is a time limit. With `checks`, a
    faulty observation, reward or mask raises an InputError, which calls the environment `name`.
    """
    rng = np.random.default_rng(0)
    findings = FirstSteps(time_limit=_declared_time_limit(env))
    config = getattr(env.unwrapped, "config", None)  # highway-env declares its time limit here.
    findings.has_time_limit = findings.time_limit > 0 or (
        isinstance(config, dict) and "duration" in config
    )
    read_mask, lengths, digest = mask_reader(env), [0], hashlib.sha256()

    def record(observation: Any, *outcome: Any) -> None:
        with _refusing_faults(checks):
            _check_observation(name, env.observation_space, observation, findings.overshoots)
        if len(findings.observations) < _SAMPLED_STEPS:
            findings.observations.append(copy.deepcopy(observation))
        digest.update(_as_bytes([observation, *outcome]))

    seed_spaces(env, 0)
    observation, info = _checked_reset(name, env, seed=0)
    record(observation)
    for count in range(most_steps):
        # An episode that has not ended may yet show a time limit, so it is played for longer.
        if count >= _CHECKED_STEPS and (findings.has_time_limit or len(lengths) > 2):
            break
        mask = read_mask(info)
        findings.has_masks |= mask is not None
        action, allowed = _random_action(name, env, mask, rng, checks)
        outcome = _step(name, env, action)
        if outcome is None:
            findings.has_time_limit = True
            return findings
        observation, reward, terminated, truncated, info = outcome
        if count < _CHECKED_STEPS:  # Later steps only look for an episode's end, so they skip this.
            with _refusing_faults(checks):
                _check_outcome(name, reward, terminated, truncated, info)
                if count < _SAMPLED_STEPS:
                    findings.mean_absolute_reward += abs(float(reward)) / _SAMPLED_STEPS
            record(observation, reward, terminated, truncated, allowed)
        if count + 1 in DIGESTED_STEPS:
            findings.digests[count + 1] = digest.hexdigest()[:20]
        lengths[-1] += 1
        findings.has_time_limit |= bool(truncated)
        if terminated or truncated:
            observation, info = _checked_reset(name, env)
            record(observation)
            lengths.append(0)
    findings.longest_episode = max(lengths[:-1], default=0)
    # If several episodes ended and all had the same length, the task has a fixed horizon.
    findings.has_time_limit |= len(lengths) > 2 and len(set(lengths[:-1])) == 1
    return findings


def random_episode_steps(name: str, env: gym.Env, most_steps: int) -> int:
    """Return the length of one random episode, or 0 if it doesn't end within `most_steps`."""
    rng, read_mask = np.random.default_rng(0), mask_reader(env)
    seed_spaces(env, 0)
    env.action_space.seed(0)
    _, info = env.reset(seed=0)
    for count in range(1, most_steps + 1):
        if isinstance(env.action_space, spaces.Box):
            action = env.action_space.sample()
        else:
            action, _ = _random_action(name, env, read_mask(info), rng, checks=False)
        _, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return count
    return 0


@contextlib.contextmanager
def _refusing_faults(checks: bool) -> Iterator[None]:
    """Suppress any InputError from the enclosed code, unless `checks` is true."""
    try:
        yield
    except InputError:
        if checks:
            raise


def _as_bytes(value: Any) -> bytes:
    """Serialise a nested value for hashing.

    Numbers are rounded to float32, so that differences between CPUs in the last bits seldom matter.
    """
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return b"|".join(map(_as_bytes, value))
    array = np.asarray(value)
    is_number = array.dtype.kind in "biuf"
    return array.astype(np.float32).tobytes() if is_number else repr(value).encode()


def _is_old_gym(value: Any) -> bool:
    return any(each.__module__.partition(".")[0] == "gym" for each in type(value).__mro__)


def _is_unpacked_by_wrapper(error: Exception) -> bool:
    """Tell whether a Gymnasium wrapper failed to unpack what the environment returned."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    module = trace.tb_frame.f_globals.get("__name__", "") if trace else ""
    return "unpack" in str(error) and module.startswith(("gymnasium.core", "gymnasium.wrappers"))


def _declared_time_limit(env: gym.Env) -> int:
    """Return the longest time limit in the attributes of an environment and its wrappers, or 0."""
    limits = (getattr(layer, name, 0) for layer in layers(env) for name in _LIMIT_ATTRIBUTES)
    return max((int(each) for each in limits if isinstance(each, numbers.Integral)), default=0)


def _random_action(
    name: str, env: gym.Env, mask: np.ndarray | None, rng: np.random.Generator, checks: bool
) -> tuple[Any, np.ndarray]:
    """Return a random action that the mask allows, and the indices of the mask's true entries."""
    if is_multi_space(env.action_space):
        categoricals = Categoricals(env.action_space)
        mask = np.ones(categoricals.n_entries) if mask is None else categoricals.flat_mask(mask)
        indices = argmax_of_each(mask + rng.random(len(mask)), categoricals.sizes)
        return categoricals.actions(indices)[0], np.flatnonzero(mask)
    space = discrete_actions(env)
    allowed = _allowed(name, mask, int(space.n), checks)
    return actions_from_indices(space, allowed[rng.integers(len(allowed))]), allowed


def _allowed(name: str, mask: np.ndarray | None, n_actions: int, checks: bool) -> np.ndarray:
    """Return the indices of the actions that a mask allows, or of all actions if it is unusable."""
    if mask is not None and mask.shape != (n_actions,) and checks:
        raise InputError(
            f"The action mask of {name} has shape {mask.shape}, but there are {n_actions} actions. "
            "Give it one entry for each action."
        )
    is_usable = mask is not None and mask.shape == (n_actions,) and mask.any()
    return np.flatnonzero(mask) if mask is not None and is_usable else np.arange(n_actions)


def _step(name: str, env: gym.Env, action: Any) -> tuple[Any, ...] | None:
    """Step the environment, and raise an InputError if its `step` follows the old Gym API.

    Return None if the user's code raises an exception, since the trials retry and report such
    errors.
    """
    try:
        outcome: Any = env.step(action)
    except Exception as error:
        if _is_unpacked_by_wrapper(error):
            raise InputError(f"{name}'s {_OLD_STEP}") from error
        return None
    if not isinstance(outcome, tuple | list) or len(outcome) != 5:
        raise InputError(f"{name}'s {_OLD_STEP}")
    return tuple(outcome)


def _check_outcome(name: str, reward: Any, terminated: Any, truncated: Any, info: Any) -> None:
    """Raise an InputError unless a step's reward, end flags and `info` have usable types."""
    if np.ndim(reward) or isinstance(reward, str) or not hasattr(reward, "__float__"):
        raise InputError(
            f"{name} gave the reward {reward!r}, which is not one number. Return a float."
        )
    if not np.isfinite(float(reward)):
        raise InputError(
            f"{name} gave a reward that is NaN or infinite ({reward}). Return a finite number."
        )
    if np.size(terminated) != 1 or np.size(truncated) != 1 or not isinstance(info, dict):
        raise InputError(
            f"{name}'s step ended in {terminated!r}, {truncated!r}, {info!r}. Return a bool for "
            "terminated, a bool for truncated and a dict for info."
        )


def _check_observation(
    name: str, space: spaces.Space, observation: Any, overshoots: dict[str, str]
) -> None:
    """Raise an InputError if any part of an observation doesn't fit its space.

    A value that is only a little out of bounds adds a warning to `overshoots` instead.
    """
    for part in parts_of(space):
        what = f"The observation{f' {part.name!r}' if part.keys else ''} of {name}"
        try:
            value = part.of(observation)
        except (LookupError, TypeError):
            raise InputError(f"{what} is missing. Return every part of {space}.") from None
        if is_text(part.space) or part.space.shape is None:
            continue
        if fault := fault_in(part.space, value):
            raise InputError(
                f"{what} {fault}, but its space is {part.space}. Make the two agree, or pass "
                "--unchecked to train all the same."
            )
        if part.name not in overshoots and (outlier := _out_of_bounds(part, value)):
            overshoots[part.name] = f"{what} held {outlier}, a little outside {part.space}."


def fault_in(space: spaces.Space, value: Any) -> str | None:
    """Return a phrase that says why a value doesn't fit a space, or None if it fits well enough.

    An example is "holds NaN or infinity". Unless a Box holds bytes, a value may pass its bounds by
    as much as the distance between them.
    """
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        return f"is of type {type(value).__name__} and not an array of numbers"
    if array.shape != space.shape and {array.shape, space.shape} != {(), (1,)}:
        return f"has shape {array.shape}"
    if not np.isfinite(array).all():
        return "holds NaN or infinity"
    is_whole = space.dtype is not None and space.dtype.kind != "f"
    if is_whole and array.dtype.kind == "f" and (array % 1).any():
        return f"holds fractions, such as {array[array % 1 != 0].flat[0]:.3g}"
    if not isinstance(space, spaces.Box):
        whole = array.astype(np.int64).reshape(space.shape or ())
        is_inside = space.contains(whole.astype(space.dtype))
        return None if is_inside else f"is {np.array2string(array, threshold=8)}"
    # Real simulators often pass the bounds that they state, which harms no learner.
    low, high = space.low.astype(float), space.high.astype(float)
    width = np.where(np.isfinite(high - low), high - low, np.inf)
    slack = 0 if space.dtype == np.uint8 else np.where(width > 0, width, np.inf)
    outside = (array < low - slack) | (array > high + slack)
    return f"holds {np.broadcast_to(array, low.shape)[outside][0]:.4g}" if outside.any() else None


def _out_of_bounds(part: ObservationPart, value: Any) -> str | None:
    """Return the first number of `value` that lies outside the part's Box, as text, or None."""
    if not isinstance(space := part.space, spaces.Box):
        return None
    array = np.broadcast_to(value, space.shape)
    outside = ~np.isclose(array, np.clip(array, space.low, space.high), atol=1e-4)
    return f"{array[outside][0]:.4g}" if outside.any() else None
