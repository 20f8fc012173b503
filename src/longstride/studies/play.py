"""A GIF of one episode of a trained agent, with its macros and explore steps marked."""

import contextlib
import dataclasses
import io
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image, ImageDraw

from longstride.envs.batch import Batch
from longstride.envs.catalog import resolve
from longstride.envs.environment import Environment
from longstride.envs.preparation import Preparation
from longstride.envs.users import Handling
from longstride.errors import InputError, unknown
from longstride.learners.evaluation import Playthrough, play_episodes
from longstride.learners.training import Training, close_environments
from longstride.macros.parsing import NO_MACRO
from longstride.studies.agents import named_explorer
from longstride.trials.folder import RunFolder, write_atomically
from longstride.trials.record import Record
from longstride.trials.spec import Workspace
from longstride.trials.stored import restore_training
from longstride.trials.trackers import WEIGHTS
from longstride.trials.training_spec import new_learner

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
    record = _pick_trial(folder, trial)
    stored = folder.stored_spec(record.key)
    training = dataclasses.replace(restore_training(stored, _environment(stored["env"])), seed=seed)
    if explore:
        explorer = named_explorer(explore, training.env, training.macros).settings
        training = dataclasses.replace(training, explorer=explorer)
    pictures: list[Image.Image] = []

    def film(batch: Batch, members: np.ndarray) -> None:
        pixels = batch.render()
        height = round(pixels.shape[0] * _WIDTH / pixels.shape[1])
        pictures.append(Image.fromarray(pixels).resize((_WIDTH, height)).quantize(128, method=2))

    with new_learner(training, Workspace("cpu")) as (training, learner):
        close_environments(learner)
        learner.load(safetensors.numpy.load(folder.read(f"{record.key}.{WEIGHTS}")))
        [episode] = play_episodes(
            training, learner, 1, explores=True, longest=steps, watch=film, render=True
        )

    frames = map(_captioned, pictures, _captions(episode, training))
    gif = io.BytesIO()
    timing = {"duration": _FRAME_MILLISECONDS, "loop": 0}
    next(frames).save(gif, "GIF", save_all=True, append_images=frames, **timing)
    try:
        write_atomically(out, gif.getvalue())
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from error
    return Film(out, record.key, sum(episode.rewards), len(pictures))


def _pick_trial(folder: RunFolder, asked: str | None) -> Record:
    if parts := folder.header().details.get("parts"):
        last = folder.path / parts[-1]
        raise InputError(f"{folder.path} has stages. Name the folder of one, such as {last}.")
    saved = [
        e for e in folder.records() if e.is_finished and folder.file(f"{e.key}.{WEIGHTS}").exists()
    ]
    if not saved:
        raise InputError(
            f"{folder.path} holds no trained weights. A search keeps those of its confirmation."
        )
    if asked is None:
        return min(
            saved, key=lambda each: each.labels.macro == NO_MACRO and each.labels.repeat == 1
        )
    if asked not in (keys := [record.key for record in saved]):
        raise unknown("trial with weights", asked, keys)
    return saved[keys.index(asked)]


def _environment(stored: Mapping[str, Any]) -> Environment:
    name = stored["name"]
    if name.startswith("__main__:") or "<" in name:
        raise InputError(
            f"{name} was defined in the script that trained it, so it can't be found again. "
            "Put it in a module, and train it as module:factory."
        )
    preparation = Preparation.from_json(stored.get("preparation"))
    handling = Handling(preparation.wrappers, checks=False, stored=preparation)
    env = resolve(name, stored["args"], handling)
    if env.has_box_actions and preparation.codebook is None:
        env = env.continuous()
    if env.describe()["source"] != stored["source"]:
        logger.warning("The code of %s has changed since this agent was trained.", name)
    _check_rendering(env)
    return env


def _check_rendering(env: Environment) -> None:
    if env.maker is None:
        return
    try:
        with contextlib.closing(env.open([0], render=True)) as batch:
            if batch.render().ndim != 3:
                raise TypeError("render() gave no RGB picture")
    except Exception as error:
        raise InputError(
            f'{env.name} must take render_mode="rgb_array" to be filmed: {error}'
        ) from error


def _captions(episode: Playthrough, training: Training) -> Iterator[tuple[str, str]]:
    """The colour and the text of each primitive step."""
    names, choices = training.env.layout.action_names, training.choices
    step, total = 0, 0.0
    for i, choice in enumerate(episode.choices):
        total += episode.rewards[i]
        for k, action in enumerate(choices[choice][: episode.durations[i]]):
            step += 1
            colour, words = _COLOURS[""], [names[action]]
            if choice >= len(names):
                colour = _COLOURS["macro"]
                words.append(f"macro {k + 1}/{len(choices[choice])}")
            if episode.exploring[i]:
                colour = _COLOURS["explore"]
                words.insert(1, "explore")
            yield colour, "   ".join(words) + f"\nstep {step}   return {total:.4g}"


def _captioned(picture: Image.Image, caption: tuple[str, str]) -> Image.Image:
    frame = Image.new("RGB", (_WIDTH, picture.height + _CAPTION_HEIGHT), caption[0])
    frame.paste(picture)
    ImageDraw.Draw(frame).text((8, picture.height + 3), caption[1], "white", font_size=13)
    return frame
