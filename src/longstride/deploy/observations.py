"""Check the observations that `Agent.predict` is given, and split a batch of them."""

from typing import Any

import gymnasium as gym
import numpy as np

from longstride.envs.first_steps import fault_in
from longstride.envs.observations import is_text, parts_of
from longstride.errors import InputError


def fits(space: gym.Space, given: Any) -> bool:
    """Tell whether `given` has the shape of one observation of `space`, or of a batch of them."""
    return _batch_shape(space, given) is not None


def split_batch(space: gym.Space, given: Any) -> tuple[list[Any], bool]:
    """Return a list of the separate observations in `given`, and whether `given` was a batch.

    An InputError is raised if its shape doesn't fit `space`.
    """
    if (shape := _batch_shape(space, given)) is None:
        raise InputError(
            f"The agent observes {space}, which this is not. Play it on the environment as "
            "longstride.make_env gives it, inside the study's wrappers."
        )
    if not shape:
        return [given], False
    return [_row(given, space, i) for i in range(shape[0])], True


def refuse_faults(space: gym.Space, observation: Any, checks: bool) -> None:
    """Raise an InputError if an observation holds NaN or, with `checks`, doesn't fit its space.

    The second test is the one that training applies to an environment's first steps.
    """
    for part in parts_of(space):
        if is_text(part.space):
            continue
        what = f"The observation {part.name!r}" if part.keys else "The observation"
        value = part.of(observation)
        if np.asarray(value).dtype.kind == "f" and np.isnan(value).any():
            raise InputError(f"{what} holds NaN, so the agent can't act on it.")
        if checks and (fault := fault_in(part.space, value)):
            raise InputError(
                f"{what} {fault}, but its space is {part.space}. Give it as the environment "
                "does, or set agent.checks = False to act on it all the same."
            )


def _batch_shape(space: gym.Space, given: Any) -> tuple[int, ...] | None:
    """Return () for one observation, (n,) for a batch of n, and None for anything else."""
    parts = [each for each in parts_of(space) if not is_text(each.space)]
    try:
        shapes = [np.shape(part.of(given)) for part in parts]
    except (LookupError, TypeError, ValueError):
        return None
    for batch in ((), shapes[0][:1]):
        wanted = [(*batch, *(part.space.shape or ())) for part in parts]
        # A scalar and an array of one element are interchangeable, except in the first part,
        # whose shape tells a batch from a single observation.
        rest = zip(shapes[1:], wanted[1:], strict=True)
        if shapes[0] == wanted[0] and all(a in (b, (*b, 1)) or (*a, 1) == b for a, b in rest):
            return None if batch == (0,) else batch
    return None


def _row(batch: Any, space: gym.Space, i: int) -> Any:
    """Return the observation at index `i` of a batch, which may be a nested Dict or Tuple."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _row(batch[key], each, i) for key, each in space.items() if key in batch}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_row(part, each, i) for part, each in zip(batch, space, strict=True))
    return batch[i]
