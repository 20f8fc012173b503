"""Record one episode of a trained agent as a GIF, with its macros and explore steps marked."""

import contextlib
import dataclasses
import logging
import sys
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym

from longstride.deploy.loading import config_to_play
from longstride.deploy.saved import (
    advised_trial,
    environment_as_trained,
    is_deterministic,
    saved_policy,
    with_weights,
)
from longstride.envs.environment import Environment
from longstride.errors import InputError, unknown
from longstride.exploration.settings import parse_explorer
from longstride.learners import learner_kind, refuse_unless_explorable
from longstride.macros.parsing import NO_MACRO
from longstride.runtime.files import write_atomically
from longstride.runtime.film import draw_off_screen, film_episode
from longstride.runtime.folder import StoredStudy, open_run
from longstride.runtime.record import Record
from longstride.staleness import changed_inputs
from longstride.trust import only_own_code

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Film:
    """The GIF that `film_agent` wrote, and the outcome of the episode in it."""

    path: Path
    trial: str  # the key of the trial whose agent played
    score: float  # the episode's return
    env_steps: int  # the episode's length in primitive steps


def film_agent(
    path: Path,
    trial: str | None,
    steps: int,
    seed: int,
    out: Path | None,
    explore: str | None = None,
    *,
    trust: bool = False,
) -> Film:
    """Play one episode with a trained agent from a run folder, and save it as a GIF.

    Args:
        path: The run folder.
        trial: The key of the trial to play, or None for the default agent. That is the one
            that `tune` advised, or else the first with a macro, a repeat or durations.
        steps: The most primitive steps to play.
        seed: The seed of the episode.
        out: The file to write. By default it is `play.gif` in the run folder.
        explore: An explorer to play under, as `--explore` takes it. By default an agent plays
            under the explorer that it trained with, except for an agent of `tune`.
        trust: Whether the folder may name any code, as for `load_agent`.
    """
    out = out or path / "play.gif"
    if out.suffix.lower() != ".gif":
        raise InputError(f"The film is a GIF, so {out} needs the ending .gif.")
    record = _pick_trial(run := open_run(path), trial)
    stored = run.folder.trial(record.key)
    if changed := changed_inputs(stored.inputs.items(), {}):
        logger.warning("This agent was trained before %s changed.", changed[0])
    draw_off_screen()
    with only_own_code(explore, trust=trust):
        _check_rendering(env := environment_as_trained(stored.spec["env"]))
        if explore and env.layout.categoricals is not None:
            raise InputError(
                "This agent has a categorical for each dimension of its actions, so it has no "
                "choices for an explorer to make. Train it with a codebook, such as --actions 3."
            )
        config = dataclasses.replace(config_to_play(stored.spec, env), seed=seed)
    has_explorer = run.header.kind != "tune" and learner_kind(config.learner).takes_explorer
    explorer = config.explorer if has_explorer else None
    if explore:
        refuse_unless_explorable(config)
        explorer = parse_explorer(explore, env.layout.action_names, config.variant.macros).settings
    with saved_policy(run, record, config) as policy:
        gif, episode = film_episode(
            config, policy, is_deterministic(record, policy), steps, explorer
        )
    try:
        write_atomically(out, gif)
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from error
    return Film(out, record.key, sum(episode.rewards), sum(episode.durations))


def _pick_trial(run: StoredStudy, key: str | None) -> Record:
    """Return the trial with this key or, without a key, the default trial to film.

    The default is `tune`'s advised agent. In other studies it is the first trial with a macro, a
    repeat or durations, or the first of all if none has any.
    """
    saved = {each.key: each for each in with_weights(run)}
    if key is not None and key not in saved:
        raise unknown("trial with weights", key, saved)
    if key is not None:
        return saved[key]
    if run.header.kind == "tune":
        return advised_trial(run)

    def is_plain(record: Record) -> bool:
        labels = record.labels
        return (labels.macro, labels.repeat, labels.durations) == (NO_MACRO, 1, 1)

    return min(saved.values(), key=is_plain)


def _check_rendering(env: Environment) -> None:
    """Raise an InputError, with advice, if a user's environment can't render RGB frames."""
    if env.maker is None:
        return
    try:
        with contextlib.closing(env.open([0], render=True)) as batch:
            if batch.render().ndim != 3:
                raise TypeError("with this render_mode, render() gave no RGB picture")
    except gym.error.DependencyNotInstalled as error:
        raise InputError(f"{env.name} can't be drawn: {error}") from error
    except Exception as error:
        if "mujoco" in sys.modules and "render_mode" not in str(error):
            raise InputError(
                f"MuJoCo can't draw {env.name}: {error}. Without a display, install EGL or OSMesa "
                "(libegl1 or libosmesa6 on Debian), and set MUJOCO_GL to egl or osmesa."
            ) from error
        raise InputError(
            f'{env.name} must take render_mode="rgb_array" to be filmed: {error}'
        ) from error
