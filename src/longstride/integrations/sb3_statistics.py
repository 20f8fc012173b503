"""Find a saved model's own file of VecNormalize, by what both files kept of their last step.

A model keeps `_last_obs`, as its policy saw it, and `_last_original_obs`. An actor-critic has the
latter only under VecNormalize, from its first reset. For DQN and QRDQN it is the raw form of
`_last_obs` under VecNormalize, and otherwise the observation before it. VecNormalize keeps the last
raw observation as `old_obs`.
"""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from stable_baselines3.common.vec_env import VecNormalize

from longstride.errors import InputError
from longstride.integrations.sb3_policy import has_q_values
from longstride.integrations.sb3_saved import read_statistics

_FLAGS = "Give its own as --vec-normalize FILE.pkl, or --raw-observations if it needs none."


def find(path: Path, model: Any, trust: bool) -> Path | None:
    """Return the model's own statistics, or None if it needs none. Refuse where that is unclear."""
    if (is_needed := _saw_normalized(model)) is False:
        return None
    checkpoint = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1.pkl", path.stem)
    names = [checkpoint] if checkpoint != path.stem else []  # CheckpointCallback's
    names += [f"{path.stem}/vecnormalize.pkl", "vecnormalize.pkl", "vec_normalize.pkl"]
    files = [path.parent / name for name in names if (path.parent / name).is_file()]
    for file in files:
        if _belong_together(model, read(file, trust)[1], is_checkpoint=file.name == checkpoint):
            return file
    if files:
        raise InputError(
            f"{files[0]} wasn't saved with {path}, so it may hold another agent's statistics. "
            f"{_FLAGS}"
        )
    if is_needed:
        raise InputError(
            f"{path} was trained under VecNormalize, but no statistics are beside it. {_FLAGS}"
        )
    return None


def read(path: Path, trust: bool) -> tuple[bytes, VecNormalize]:
    try:
        content = path.expanduser().read_bytes()
        return content, read_statistics(content, trust)
    except Exception as error:
        raise InputError(f"{path} can't be read as a file of VecNormalize: {error}") from error


def have_same_shapes(one: Space, other: Space) -> bool:
    """The order of the axes doesn't count, since a model puts an image's channels first."""
    first, second = (
        {key: sorted(part.shape or ()) for key, part in _parts(each).items()}
        for each in (one, other)
    )
    return first == second


def _saw_normalized(model: Any) -> bool | None:
    """Tell whether a model may have trained on normalised observations, or None if unknown."""
    original, seen = model._last_original_obs, model._last_obs
    if seen is not None and all(each.dtype.kind != "f" for each in _parts(seen).values()):
        return False
    if not has_q_values(model.policy):
        return original is not None and not _are_close(original, seen, 0)
    if original is None or seen is None:
        return None
    space = model.observation_space
    return True if _is_within(original, space) and not _is_within(seen, space) else None


def _belong_together(model: Any, statistics: VecNormalize, *, is_checkpoint: bool) -> bool:
    if not have_same_shapes(statistics.observation_space, model.observation_space):
        return False
    original, seen, last = (
        model._last_original_obs,
        model._last_obs,
        vars(statistics).get("old_obs"),
    )
    if seen is not None and not is_checkpoint:
        return _gives(statistics, last, seen, 1e-5)
    # A checkpoint is saved before its model has seen the last step, and one that was loaded and
    # saved again, as for the Hugging Face Hub, has forgotten it. Their counts of steps must agree.
    steps = statistics.ret_rms.count
    if not math.isclose(steps, model.num_timesteps, rel_tol=0.01, abs_tol=0.5) or steps < 1:
        return False
    return seen is None or not has_q_values(model.policy) or _gives(statistics, original, seen, 0.1)


def _gives(statistics: VecNormalize, raw: Any, seen: Any, tolerance: float) -> bool:
    is_alike = _are_close(raw, seen, math.inf)
    return is_alike and _are_close(statistics.normalize_obs(raw), seen, tolerance)


def _are_close(one: Any, other: Any, tolerance: float) -> bool:
    first, second = _parts(one), _parts(other)
    return first.keys() == second.keys() and all(
        isinstance(each, np.ndarray)
        and each.shape == np.shape(second[key])
        and (np.abs(each - second[key].astype(float)) <= tolerance * (1 + np.abs(each))).all()
        for key, each in first.items()
    )


def _is_within(batch: Any, space: Space) -> bool:
    return all(
        np.shape(rows := _parts(batch)[key])[1:] == box.shape
        and ((box.low <= rows) & (rows <= box.high)).all()
        for key, box in _parts(space).items()
        if isinstance(box, spaces.Box)
    )


def _parts(value: Any) -> dict[str, Any]:
    return dict(value.items()) if isinstance(value, dict | spaces.Dict) else {"": value}
