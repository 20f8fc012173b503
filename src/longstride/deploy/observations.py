"""Check what `predict` is given, and split a batch into its observations."""

from typing import Any

import gymnasium as gym
import numpy as np

from longstride.envs.first_steps import fault_in
from longstride.envs.observations import is_text, parts_of
from longstride.errors import InputError


def fits(space: gym.Space, given: Any) -> bool:
    """Tell whether this has the shape of an observation, or of a batch of them."""
    return _batch_shape(space, given) is not None


def rows_of(space: gym.Space, given: Any) -> tuple[list[Any], bool]:
    """Return each observation of a batch, or the single one, and whether it was a batch."""
    if (shape := _batch_shape(space, given)) is None:
        raise InputError(
            f"The agent observes {space}, which this is not. Play it on the environment as "
            "longstride.make_env gives it, inside the study's wrappers."
        )
    return ([_row(given, space, i) for i in range(shape[0])], True) if shape else ([given], False)


def refuse_faults(space: gym.Space, observation: Any, checks: bool) -> None:
    """Refuse what the check of the first steps refuses in training, or without `checks` NaN."""
    for part in parts_of(space):
        if is_text(part.space):
            continue
        what, value = f"The observation{f' {part.name!r}' * bool(part.keys)}", part.of(observation)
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
        # A number may stand for an array of one, except in the part that tells batches apart.
        rest = zip(shapes[1:], wanted[1:], strict=True)
        if shapes[0] == wanted[0] and all(a in (b, (*b, 1)) or (*a, 1) == b for a, b in rest):
            return None if batch == (0,) else batch
    return None


def _row(batch: Any, space: gym.Space, i: int) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _row(batch[key], each, i) for key, each in space.items() if key in batch}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_row(part, each, i) for part, each in zip(batch, space, strict=True))
    return batch[i]
