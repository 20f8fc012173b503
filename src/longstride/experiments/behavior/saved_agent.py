"""Load the saved agent that `--policy` names, and check that it fits the environment."""

import contextlib
import logging
import re
from pathlib import Path
from typing import NamedTuple

from longstride.agents.trainer import Training
from longstride.errors import InputError
from longstride.integrations import sb3_saved
from longstride.integrations.sb3_policy import SB3Policy

logger = logging.getLogger(__name__)


class SavedAgent(NamedTuple):
    path: Path
    model: bytes
    statistics: bytes | None  # VecNormalize's
    policy: SB3Policy
    statistics_path: Path | None = None

    @property
    def in_words(self) -> str:
        normalized = f", with observations normalised by {self.statistics_path}"
        return f"{self.path} plays{normalized if self.statistics else ''}."

    @property
    def learner(self) -> str:
        """Name a learner that prepares environments as this agent needs them."""
        return "sb3:MaskablePPO" if sb3_saved.takes_masks(self.policy) else "sb3:A2C"

    def refuse_unless_fits(self, training: Training) -> None:
        env, path, n_macros = training.env, self.path, len(training.variant.macros)
        space = self.policy.model.action_space
        if not hasattr(space, "n") or space.shape:
            raise InputError(f"{path} acts in {space}, but an explorer needs Discrete actions.")
        if space.n != training.n_choices:
            raise InputError(
                f"{path} acts in {space}, but {env.name} has {env.layout.n_actions} actions and "
                f"{n_macros} macros. Give the macros that it was trained with as --macro."
            )
        with contextlib.closing(env.open([0], raw=True)) as batch:
            try:
                self.policy.predict(batch.observe())
            except (ValueError, AssertionError, RuntimeError, KeyError, IndexError) as error:
                raise InputError(
                    f"{path} doesn't fit {env.name}'s observations: {error}"
                ) from error


def read_agent(path: Path, statistics: Path | None) -> SavedAgent:
    path = path.expanduser()
    if not path.is_file() and Path(f"{path}.zip").is_file():
        path = Path(f"{path}.zip")  # as `model.save` adds it
    try:
        model = path.read_bytes()
        policy = sb3_saved.open_model(model)
    except Exception as error:
        raise InputError(f"{path} can't be read as a Stable-Baselines3 model: {error}") from error
    if statistics is None:
        statistics = _find_statistics(path, sb3_saved.saw_normalized_observations(policy))
    if statistics is None:
        return SavedAgent(path, model, None, policy)
    try:
        content = statistics.expanduser().read_bytes()
        policy.normalizer = sb3_saved.read_statistics(content)
    except Exception as error:
        raise InputError(
            f"{statistics} can't be read as a file of VecNormalize: {error}"
        ) from error
    space = policy.model.observation_space
    if sorted((seen := policy.normalizer.observation_space).shape or ()) != sorted(
        space.shape or ()
    ):
        raise InputError(f"{statistics} has statistics of {seen}, but {path} observes {space}.")
    return SavedAgent(path, model, content, policy, statistics)


def _find_statistics(model: Path, is_needed: bool | None) -> Path | None:
    if is_needed is False:
        return None
    places = [
        re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", model.stem) + ".pkl",  # CheckpointCallback's
        f"{model.stem}/vecnormalize.pkl",  # the RL Zoo's
        "vecnormalize.pkl",
        "vec_normalize.pkl",  # the Zoo's on the Hugging Face Hub
    ]
    for place in places:
        if "normalize" in place and (found := model.parent / place).is_file():
            return found
    if is_needed:
        logger.warning(
            "%s was trained on normalised observations, but its statistics aren't beside it. "
            "Give them as --vec-normalize, unless the environment normalises.",
            model,
        )
    return None
