"""Load the Stable-Baselines3 model that `behavior --policy` names, and check that it fits."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from longstride.agents.trainer import RunConfig
from longstride.errors import InputError
from longstride.integrations import sb3_saved, sb3_statistics
from longstride.integrations.sb3_policy import SB3Policy


class SavedAgent(NamedTuple):
    """A user's saved Stable-Baselines3 model, with any statistics that normalise its inputs."""

    path: Path
    model: bytes  # the content of the model's zip file
    statistics: bytes | None  # the content of the VecNormalize file
    policy: SB3Policy
    trust: bool  # whether the user allows these files to load code
    statistics_path: Path | None = None

    @property
    def in_words(self) -> str:
        """Return a sentence for the report that names the model's file and its statistics."""
        normalized = f", with observations normalised by {self.statistics_path}"
        return f"{self.path} plays{normalized if self.statistics else ''}."

    @property
    def learner(self) -> str:
        """Return the name of a learner whose environments are set up as this model needs."""
        return "sb3:MaskablePPO" if sb3_saved.takes_masks(self.policy) else "sb3:A2C"

    def refuse_unless_fits(self, config: RunConfig) -> None:
        """Raise InputError unless the model fits the actions and observations of `config`."""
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
    """Load a saved Stable-Baselines3 model and its VecNormalize statistics.

    If `statistics` is None, they are looked for near the model, unless `is_raw` says that the model
    takes observations that are not normalised. `trust` allows the files to load code.
    """
    path = path.expanduser()
    if not path.is_file() and Path(f"{path}.zip").is_file():
        path = Path(f"{path}.zip")  # `model.save` adds this suffix.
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
    normalized_space, space = policy.normalizer.observation_space, policy.model.observation_space
    if not sb3_statistics.have_same_shapes(normalized_space, space):
        raise InputError(
            f"{statistics} has statistics of {normalized_space}, but {path} observes {space}."
        )
    return SavedAgent(path, model, content, policy, trust, statistics)
