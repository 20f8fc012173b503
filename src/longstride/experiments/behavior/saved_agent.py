"""Load the saved agent that `--policy` names, and check that it fits the environment."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from longstride.agents.trainer import RunConfig
from longstride.errors import InputError
from longstride.integrations import sb3_saved, sb3_statistics
from longstride.integrations.sb3_policy import SB3Policy


class SavedAgent(NamedTuple):
    path: Path
    model: bytes
    statistics: bytes | None  # VecNormalize's
    policy: SB3Policy
    trust: bool
    statistics_path: Path | None = None

    @property
    def in_words(self) -> str:
        normalized = f", with observations normalised by {self.statistics_path}"
        return f"{self.path} plays{normalized if self.statistics else ''}."

    @property
    def learner(self) -> str:
        """Name a learner that prepares environments as this agent needs them."""
        return "sb3:MaskablePPO" if sb3_saved.takes_masks(self.policy) else "sb3:A2C"

    def refuse_unless_fits(self, config: RunConfig) -> None:
        env, path, n_macros = config.env, self.path, len(config.variant.macros)
        space = self.policy.model.action_space
        if not hasattr(space, "n") or space.shape:
            raise InputError(f"{path} acts in {space}, but an explorer needs Discrete actions.")
        if space.n != config.n_choices:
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


def read_agent(path: Path, statistics: Path | None, *, is_raw: bool, trust: bool) -> SavedAgent:
    path = path.expanduser()
    if not path.is_file() and Path(f"{path}.zip").is_file():
        path = Path(f"{path}.zip")  # as `model.save` adds it
    try:
        model = path.read_bytes()
        policy = sb3_saved.open_model(model, trust=trust)
    except Exception as error:
        raise InputError(f"{path} can't be read as a Stable-Baselines3 model: {error}") from error
    if statistics is None and not is_raw:
        statistics = sb3_statistics.find(path, policy.model, trust)
    if statistics is None:
        return SavedAgent(path, model, None, policy, trust)
    content, policy.normalizer = sb3_statistics.read(statistics, trust)
    seen, space = policy.normalizer.observation_space, policy.model.observation_space
    if not sb3_statistics.have_same_shapes(seen, space):
        raise InputError(f"{statistics} has statistics of {seen}, but {path} observes {space}.")
    return SavedAgent(path, model, content, policy, trust, statistics)
