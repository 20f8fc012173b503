"""Check a user's environment on its first steps, before any training.

Gymnasium's own checker only warns of most of these faults, and refuses much that trains well, such
as float64 in a float32 space. So a space's `contains` passes a value, and the rest is sorted here.

What is found depends on counts of steps, and never on the clock or on whether faults are refused.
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

from longstride.envs.actions import discrete_actions, layers, mask_reader, members_of
from longstride.envs.categoricals import Categoricals, argmax_of_each, is_multi_space
from longstride.envs.gymnasium_batch import seed_spaces
from longstride.envs.observations import ObservationPart, is_text, parts_of
from longstride.errors import InputError

_FIRST_FEW = 16  # steps, whose observations and rewards are kept
_USUAL_STEPS = 256
MOST_STEPS = 1000  # that are played in search of a time limit that isn't declared
DIGESTED_STEPS = (16, 64)  # What the environment gave is digested after each of these counts.
_OWN_LIMITS = ("max_steps", "max_episode_steps", "_max_episode_steps", "max_episode_length")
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
    observations: list[Any] = field(default_factory=list)
    has_masks: bool = False
    has_time_limit: bool = False
    time_limit: int = 0  # the longest that it declares
    usual_reward: float = 0.0
    longest_episode: int = 0  # of those that ended
    overshoots: dict[str, str] = field(default_factory=dict)  # a note for each part with any
    digests: dict[int, str] = field(default_factory=dict)  # of all that it gave in so many steps


def check_interface(name: str, env: Any) -> None:
    """Refuse anything but a Gymnasium environment with Gymnasium's spaces."""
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


def checked_reset(name: str, env: gym.Env, **seed: Any) -> tuple[Any, dict[str, Any]]:
    try:
        outcome: Any = env.reset(**seed)
    except (TypeError, ValueError) as error:
        taken = inspect.signature(env.unwrapped.reset).parameters
        lacks_keyword = re.search("keyword argument '(seed|options)'", str(error))
        if (lacks_keyword and lacks_keyword[1] not in taken) or _is_unpacked_by_wrapper(error):
            raise InputError(f"{name}'s {_OLD_RESET}") from error
        raise
    if not (isinstance(outcome, tuple) and len(outcome) == 2 and isinstance(outcome[1], dict)):
        raise InputError(f"{name}'s {_OLD_RESET}")
    return outcome


def take_first_steps(
    name: str, env: gym.Env, *, checks: bool = True, most_steps: int = MOST_STEPS
) -> FirstSteps:
    """Play random allowed actions in a Discrete, MultiDiscrete or MultiBinary space."""
    rng = np.random.default_rng(0)
    first = FirstSteps(time_limit=_declared_time_limit(env))
    config = getattr(env.unwrapped, "config", None)  # highway-env's
    first.has_time_limit = first.time_limit > 0 or (
        isinstance(config, dict) and "duration" in config
    )
    read_mask, lengths, given = mask_reader(env), [0], hashlib.sha256()

    def see(observation: Any, *outcome: Any) -> None:
        with _refusing_faults(checks):
            _check_observation(name, env.observation_space, observation, first.overshoots)
        if len(first.observations) < _FIRST_FEW:
            first.observations.append(copy.deepcopy(observation))
        given.update(_as_bytes([observation, *outcome]))

    seed_spaces(env, 0)
    observation, info = checked_reset(name, env, seed=0)
    see(observation)
    for count in range(most_steps):
        # An episode that has not ended may yet show a time limit, so it is played for longer.
        if count >= _USUAL_STEPS and (first.has_time_limit or len(lengths) > 2):
            break
        mask = read_mask(info)
        first.has_masks |= mask is not None
        action, allowed = _random_action(name, env, mask, rng, checks)
        outcome = _step(name, env, action)
        if outcome is None:
            first.has_time_limit = True
            return first
        observation, reward, terminated, truncated, info = outcome
        if count < _USUAL_STEPS:  # The rest only look for the end of an episode, and must be quick.
            with _refusing_faults(checks):
                _check_outcome(name, reward, terminated, truncated, info)
                if count < _FIRST_FEW:
                    first.usual_reward += abs(float(reward)) / _FIRST_FEW
            see(observation, reward, terminated, truncated, allowed)
        if count + 1 in DIGESTED_STEPS:
            first.digests[count + 1] = given.hexdigest()[:20]
        lengths[-1] += 1
        first.has_time_limit |= bool(truncated)
        if terminated or truncated:
            observation, info = checked_reset(name, env)
            see(observation)
            lengths.append(0)
    first.longest_episode = max(lengths[:-1], default=0)
    # Episodes that are all as long have a fixed horizon.
    first.has_time_limit |= len(lengths) > 2 and len(set(lengths[:-1])) == 1
    return first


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
    """Let a check's InputError through only with `checks`. The check itself runs either way."""
    try:
        yield
    except InputError:
        if checks:
            raise


def _as_bytes(value: Any) -> bytes:
    """Serialise a value for hashing. Numbers are float32, so a CPU's last bits seldom matter."""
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
    limits = (getattr(layer, name, 0) for layer in layers(env) for name in _OWN_LIMITS)
    return max((int(each) for each in limits if isinstance(each, numbers.Integral)), default=0)


def _random_action(
    name: str, env: gym.Env, mask: np.ndarray | None, rng: np.random.Generator, checks: bool
) -> tuple[Any, np.ndarray]:
    """Return an action that the mask allows, and the entries of the mask that are set."""
    if is_multi_space(env.action_space):
        categoricals = Categoricals(env.action_space)
        mask = np.ones(categoricals.n_entries) if mask is None else categoricals.flat_mask(mask)
        indices = argmax_of_each(mask + rng.random(len(mask)), categoricals.sizes)
        return categoricals.actions(indices)[0], np.flatnonzero(mask)
    space = discrete_actions(env)
    allowed = _allowed(name, mask, int(space.n), checks)
    return members_of(space, allowed[rng.integers(len(allowed))]), allowed


def _allowed(name: str, mask: np.ndarray | None, n_actions: int, checks: bool) -> np.ndarray:
    if mask is not None and mask.shape != (n_actions,) and checks:
        raise InputError(
            f"The action mask of {name} has shape {mask.shape}, but there are {n_actions} actions. "
            "Give it one entry for each action."
        )
    is_usable = mask is not None and mask.shape == (n_actions,) and mask.any()
    return np.flatnonzero(mask) if mask is not None and is_usable else np.arange(n_actions)


def _step(name: str, env: gym.Env, action: Any) -> tuple[Any, ...] | None:
    """Take a step. Return None if the user's code raises, which the trials retry and report."""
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
    if not isinstance(space := part.space, spaces.Box):
        return None
    array = np.broadcast_to(value, space.shape)
    outside = ~np.isclose(array, np.clip(array, space.low, space.high), atol=1e-4)
    return f"{array[outside][0]:.4g}" if outside.any() else None
