"""Keep hindsight replay from relabelling the rewards of an environment that we have changed."""

import functools
from typing import Any, NoReturn

import gymnasium as gym

from longstride.errors import InputError


def forbid_hindsight(wrapper: gym.Wrapper, why: str) -> None:
    """Hide the `compute_reward` of a goal environment inside the wrapper, which would be wrong."""
    if wrapper.env.has_wrapper_attr("compute_reward"):
        vars(wrapper)["compute_reward"] = functools.partial(_refuse, why)


def _refuse(why: str, *args: Any, **keywords: Any) -> NoReturn:
    raise InputError(f"Hindsight replay can't compute this environment's rewards: {why}.")
