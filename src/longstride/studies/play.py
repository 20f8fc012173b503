"""A GIF of one episode of a trained agent, with its macros and explore steps marked."""

import contextlib
import io
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image, ImageDraw

from longstride import plugins
from longstride.envs.batch import Batch
from longstride.envs.catalog import resolve
from longstride.envs.environment import Environment
from longstride.errors import InputError, unknown
from longstride.exploration.settings import ExplorerSettings
from longstride.exploration.triggers import TRIGGERS
from longstride.learners.catalog import resolve_settings
from longstride.learners.evaluation import Playthrough, play_episodes
from longstride.macros.parsing import NO_MACRO, Macro
from longstride.runs.folder import Entry, RunFolder, write_atomically
from longstride.runs.job import Workspace
from longstride.runs.trial import UNSTATED, WEIGHTS, Recipe
from longstride.studies.explorers import named_explorer

_WIDTH, _CAPTION_HEIGHT, _FRAME_MILLISECONDS = 336, 40, 70
_COLOURS = {"": "#343a46", "macro": "#0072b2", "explore": "#d55e00"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Film:
    path: Path
    trial: str
    score: float
    env_steps: int


def film_agent(
    path: Path,
    trial: str | None,
    steps: int,
    seed: int,
    out: Path | None,
    explore: str | None = None,
) -> Film:
    folder = RunFolder(path)
    out = out or path / "play.gif"
    if out.suffix.lower() != ".gif":
        raise InputError(f"The film is a GIF, so {out} needs the ending .gif.")
    entry = _pick_trial(folder, trial)
    key = entry.key
    spec = folder.record(key)["spec"]
    recipe, macros = stored_recipe(spec), tuple(map(tuple, spec["macros"]))
    explorer = None
    if explore:
        explorer = named_explorer(explore, recipe.env, macros).settings
    elif spec["explorer"]:
        explorer = _stored_explorer(spec["explorer"])
    pictures: list[Image.Image] = []

    def film(batch: Batch, members: np.ndarray) -> None:
        pixels = batch.render()
        height = round(pixels.shape[0] * _WIDTH / pixels.shape[1])
        pictures.append(Image.fromarray(pixels).resize((_WIDTH, height)).quantize(128, method=2))

    with recipe.build(macros, seed, Workspace("cpu"), explorer) as (training, learner):
        learner.load(safetensors.numpy.load_file(folder.file(f"{key}.{WEIGHTS}")))
        [episode] = play_episodes(
            training, learner, 1, explores=True, longest=steps, watch=film, render=True
        )

    names = recipe.env.layout.action_names
    frames = map(_captioned, pictures, _captions(episode, names, macros))
    gif = io.BytesIO()
    timing = {"duration": _FRAME_MILLISECONDS, "loop": 0}
    next(frames).save(gif, "GIF", save_all=True, append_images=frames, **timing)
    try:
        write_atomically(out, gif.getvalue())
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from error
    return Film(out, key, sum(episode.rewards), len(pictures))


def _pick_trial(folder: RunFolder, asked: str | None) -> Entry:
    if (header := folder.header())["kind"] == "stages":
        last = folder.path / header["details"]["parts"][-1]
        raise InputError(f"{folder.path} has stages. Name the folder of one, such as {last}.")
    saved = [e for e in folder.entries() if e.result and folder.file(f"{e.key}.{WEIGHTS}").exists()]
    if not saved:
        raise InputError(
            f"{folder.path} holds no trained weights. A search keeps those of its confirmation."
        )
    if asked is None:
        return min(saved, key=lambda entry: entry.labels["macro"] == NO_MACRO)
    if asked not in (keys := [entry.key for entry in saved]):
        raise unknown("trial with weights", asked, keys)
    return saved[keys.index(asked)]


def stored_recipe(spec: dict[str, Any]) -> Recipe:
    name, settings = spec["env"]["name"], _by_name(spec["settings"])
    if name.startswith("__main__:") or "<" in name:
        raise InputError(
            f"{name} was defined in the script that trained it, so it can't be found again. "
            "Put it in a module, and train it as module:factory."
        )
    env = resolve(name, spec["env"]["args"])
    if env.describe()["source"] != spec["env"]["source"]:
        logger.warning("The code of %s has changed since this agent was trained.", name)
    _check_rendering(env)
    learner = spec["learner"]
    settings = UNSTATED.get(learner, {}) | settings
    return Recipe(env, learner, resolve_settings(learner, env, settings), spec["steps"])


def _stored_explorer(spec: dict[str, Any]) -> ExplorerSettings:
    values = _by_name(spec)
    if values["trigger"] not in TRIGGERS:
        values["trigger"] = plugins.load(values["trigger"], "trigger")
    return ExplorerSettings(**values)


def _by_name(value: Any) -> Any:
    """Stored settings, with each class or function as the `module:Name` that loads it."""
    if not isinstance(value, dict):
        return value
    is_code = value.keys() == {"name", "source"}
    return value["name"] if is_code else {key: _by_name(each) for key, each in value.items()}


def _check_rendering(env: Environment) -> None:
    if env.make is None:
        return
    try:
        with contextlib.closing(env.open([0], render=True)) as batch:
            if batch.render().ndim != 3:
                raise TypeError("render() gave no RGB picture")
    except Exception as error:
        raise InputError(
            f'{env.name} must take render_mode="rgb_array" to be filmed: {error}'
        ) from error


def _captions(
    episode: Playthrough, names: Sequence[str], macros: Sequence[Macro]
) -> Iterator[tuple[str, str]]:
    """The colour and the text of each primitive step."""
    step, total = 0, 0.0
    for i, choice in enumerate(episode.choices):
        is_macro = choice >= len(names)
        actions = macros[choice - len(names)] if is_macro else (choice,)
        total += episode.rewards[i]
        for k, action in enumerate(actions[: episode.durations[i]]):
            step += 1
            marks = ["explore"] * episode.exploring[i] + [
                f"macro {k + 1}/{len(actions)}"
            ] * is_macro
            colour = _COLOURS["explore" if episode.exploring[i] else "macro" if is_macro else ""]
            yield (
                colour,
                "   ".join([names[action], *marks]) + f"\nstep {step}   return {total:.4g}",
            )


def _captioned(picture: Image.Image, caption: tuple[str, str]) -> Image.Image:
    frame = Image.new("RGB", (_WIDTH, picture.height + _CAPTION_HEIGHT), caption[0])
    frame.paste(picture)
    ImageDraw.Draw(frame).text((8, picture.height + 3), caption[1], "white", font_size=13)
    return frame
