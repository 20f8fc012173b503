"""Stop hindsight experience replay from computing wrong rewards through Longstride's wrappers."""

import functools
from typing import Any, NoReturn

import gymnasium as gym

from longstride.errors import InputError


def forbid_hindsight(wrapper: gym.Wrapper, why: str) -> None:
    """Make `compute_reward` raise an InputError on `wrapper`, if it wraps a goal environment.

    Hindsight replay relabels transitions with that method, whose results are wrong once a wrapper
    sums rewards or transforms goals. `why` is the reason that the error gives.
    """
    if wrapper.env.has_wrapper_attr("compute_reward"):
        vars(wrapper)["compute_reward"] = functools.partial(_refuse, why)


def _refuse(why: str, *args: Any, **keywords: Any) -> NoReturn:
    raise InputError(f"Hindsight replay can't compute this environment's rewards: {why}.")
