"""Find the file of VecNormalize statistics that belongs to a saved Stable-Baselines3 model.

The two files don't name each other, so they are matched by what each kept of its last step. A model
keeps `_last_obs`, the observation as its policy saw it, and `_last_original_obs`. An actor-critic
has `_last_original_obs` only under VecNormalize, where it dates from the first reset. For DQN and
QRDQN it is the raw form of `_last_obs` under VecNormalize, and otherwise the observation before
`_last_obs`. VecNormalize keeps the last raw observation as `old_obs`.
"""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from stable_baselines3.common.vec_env import VecNormalize

from longstride.errors import InputError
from longstride.integrations.sb3_normalize import by_key
from longstride.integrations.sb3_policy import has_q_values
from longstride.integrations.sb3_saved import read_statistics

_ADVICE = "Give its own as --vec-normalize FILE.pkl, or --raw-observations if it needs none."


def find(path: Path, model: Any, trust: bool) -> Path | None:
    """Return the path of the VecNormalize file for the model saved at `path`, or None if unneeded.

    The usual file names beside the model are tried. An InputError is raised if such files exist but
    none matches the model, or if the model clearly needs statistics and there are none.
    """
    if (is_needed := _saw_normalized(model)) is False:
        return None
    checkpoint = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1.pkl", path.stem)
    names = [checkpoint] if checkpoint != path.stem else []  # as CheckpointCallback names it
    names += [f"{path.stem}/vecnormalize.pkl", "vecnormalize.pkl", "vec_normalize.pkl"]
    files = [path.parent / name for name in names if (path.parent / name).is_file()]
    for file in files:
        if _belong_together(model, read(file, trust)[1], is_checkpoint=file.name == checkpoint):
            return file
    if files:
        raise InputError(
            f"{files[0]} wasn't saved with {path}, so it may hold another agent's statistics. "
            f"{_ADVICE}"
        )
    if is_needed:
        raise InputError(
            f"{path} was trained under VecNormalize, but no statistics are beside it. {_ADVICE}"
        )
    return None


def read(path: Path, trust: bool) -> tuple[bytes, VecNormalize]:
    """Return the bytes of a VecNormalize file and the object that they hold."""
    try:
        content = path.expanduser().read_bytes()
        return content, read_statistics(content, trust)
    except Exception as error:
        raise InputError(f"{path} can't be read as a file of VecNormalize: {error}") from error


def have_same_shapes(one: Space, other: Space) -> bool:
    """Tell whether two observation spaces have the same keys and shapes, in any order of axes.

    The order is ignored because an SB3 model moves an image's channels to the front.
    """
    first, second = (
        {key: sorted(part.shape or ()) for key, part in by_key(each).items()}
        for each in (one, other)
    )
    return first == second


def _saw_normalized(model: Any) -> bool | None:
    """Tell whether a model may have trained on normalised observations, or None if unknown."""
    original, last_obs = model._last_original_obs, model._last_obs
    if last_obs is not None and all(each.dtype.kind != "f" for each in by_key(last_obs).values()):
        return False
    if not has_q_values(model.policy):
        return original is not None and not _are_close(original, last_obs, 0)
    if original is None or last_obs is None:
        return None
    space = model.observation_space
    return True if _is_within(original, space) and not _is_within(last_obs, space) else None


def _belong_together(model: Any, statistics: VecNormalize, *, is_checkpoint: bool) -> bool:
    """Tell whether these VecNormalize statistics were saved from the same training as the model."""
    if not have_same_shapes(statistics.observation_space, model.observation_space):
        return False
    original, last_obs = model._last_original_obs, model._last_obs
    if last_obs is not None and not is_checkpoint:
        return _normalizes_to(statistics, vars(statistics).get("old_obs"), last_obs, 1e-5)
    # A checkpoint is saved before its model has seen the last step. A model that was loaded and
    # saved again, as for the Hugging Face Hub, has forgotten its last observation. In both cases
    # the model and the statistics must at least have counted the same number of steps.
    steps = statistics.ret_rms.count
    if not math.isclose(steps, model.num_timesteps, rel_tol=0.01, abs_tol=0.5) or steps < 1:
        return False
    return (
        last_obs is None
        or not has_q_values(model.policy)
        or _normalizes_to(statistics, original, last_obs, 0.1)
    )


def _normalizes_to(statistics: VecNormalize, raw: Any, normalized: Any, tolerance: float) -> bool:
    """Tell whether the statistics turn the observation `raw` into `normalized`, or nearly so."""
    has_same_shape = _are_close(raw, normalized, math.inf)
    return has_same_shape and _are_close(statistics.normalize_obs(raw), normalized, tolerance)


def _are_close(one: Any, other: Any, tolerance: float) -> bool:
    """Tell whether two observations match in shape, with |a - b| <= tolerance * (1 + |a|)."""
    first, second = by_key(one), by_key(other)
    return first.keys() == second.keys() and all(
        isinstance(each, np.ndarray)
        and each.shape == np.shape(second[key])
        and (np.abs(each - second[key].astype(float)) <= tolerance * (1 + np.abs(each))).all()
        for key, each in first.items()
    )


def _is_within(batch: Any, space: Space) -> bool:
    """Tell whether a batch of observations has the shape and bounds of each Box in the space."""
    return all(
        np.shape(rows := by_key(batch)[key])[1:] == box.shape
        and ((box.low <= rows) & (rows <= box.high)).all()
        for key, box in by_key(space).items()
        if isinstance(box, spaces.Box)
    )
