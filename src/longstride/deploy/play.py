"""Record one episode of a trained agent as a GIF, with its macros and explore steps marked."""

import contextlib
import ctypes.util
import dataclasses
import io
import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from longstride.agents.evaluation import Playthrough, play_episodes
from longstride.agents.trainer import Training
from longstride.deploy.loading import training_to_play
from longstride.deploy.saved import (
    advised_trial,
    environment_as_trained,
    is_deterministic,
    saved_policy,
    with_weights,
)
from longstride.envs.batch import Batch
from longstride.envs.environment import Environment
from longstride.errors import InputError, unknown
from longstride.exploration.settings import parse_explorer
from longstride.learners import learner_kind, refuse_unless_explorable
from longstride.macros.parsing import NO_MACRO
from longstride.runtime.files import write_atomically
from longstride.runtime.folder import Run, open_run
from longstride.runtime.record import Record
from longstride.staleness import changed_inputs
from longstride.trust import only_own_code

_WIDTH, _CAPTION_HEIGHT, _FRAME_MILLISECONDS = 336, 40, 70
_MOST_DIMENSIONS = 8  # of an action, that a caption has room for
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
    *,
    trust: bool = False,
) -> Film:
    out = out or path / "play.gif"
    if out.suffix.lower() != ".gif":
        raise InputError(f"The film is a GIF, so {out} needs the ending .gif.")
    record = _pick_trial(run := open_run(path), trial)
    stored = run.folder.trial(record.key)
    if changed := changed_inputs(stored.inputs.items(), {}):
        logger.warning("This agent was trained before %s changed.", changed[0])
    _draw_off_screen()
    with only_own_code(explore, trust=trust):
        _check_rendering(env := environment_as_trained(stored.spec["env"]))
        if explore and env.layout.categoricals is not None:
            raise InputError(
                "This agent has a categorical for each dimension of its actions, so it has no "
                "choices for an explorer to make. Train it with a codebook, such as --actions 3."
            )
        training = dataclasses.replace(training_to_play(stored.spec, env), seed=seed)
    has_explorer = run.header.kind != "tune" and learner_kind(training.learner).takes_explorer
    explorer = training.explorer if has_explorer else None
    if explore:
        refuse_unless_explorable(training)
        explorer = parse_explorer(
            explore, env.layout.action_names, training.variant.macros
        ).settings
    pictures: list[Image.Image] = []

    def film(batch: Batch, members: np.ndarray) -> None:
        pixels = batch.render()
        height = round(pixels.shape[0] * _WIDTH / pixels.shape[1])
        pictures.append(Image.fromarray(pixels).resize((_WIDTH, height)).quantize(128, method=2))

    with saved_policy(run, record, training) as policy:
        [episode] = play_episodes(
            training,
            policy,
            1,
            deterministic=is_deterministic(record, policy),
            explorer=explorer,
            longest=steps,
            watch=film,
            render=True,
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


def _pick_trial(run: Run, asked: str | None) -> Record:
    saved = {each.key: each for each in with_weights(run)}
    if asked is not None and asked not in saved:
        raise unknown("trial with weights", asked, saved)
    if asked is not None:
        return saved[asked]
    if run.header.kind == "tune":
        return advised_trial(run)
    return min(
        saved.values(),
        key=lambda e: (e.labels.macro, e.labels.repeat, e.labels.durations) == (NO_MACRO, 1, 1),
    )


def _draw_off_screen() -> None:
    """Without a display, have MuJoCo draw with a library that needs none, unless the user chose."""
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform != "linux" or has_display or "MUJOCO_GL" in os.environ:
        return
    for library in ("EGL", "OSMesa"):
        if ctypes.util.find_library(library):
            os.environ["MUJOCO_GL"] = library.lower()
            return


def _check_rendering(env: Environment) -> None:
    if env.maker is None:
        return
    try:
        with contextlib.closing(env.open([0], render=True)) as batch:
            if batch.render().ndim != 3:
                raise TypeError("with this render_mode, render() gave no RGB picture")
    except Exception as error:
        if "mujoco" in sys.modules and "render_mode" not in str(error):
            raise InputError(
                f"MuJoCo can't draw {env.name}: {error}. Without a display, install EGL or OSMesa "
                "(libegl1 or libosmesa6 on Debian), and set MUJOCO_GL to egl or osmesa."
            ) from error
        raise InputError(
            f'{env.name} must take render_mode="rgb_array" to be filmed: {error}'
        ) from error


def _captions(episode: Playthrough, training: Training) -> Iterator[tuple[str, str]]:
    """Yield the colour and the text of each primitive step."""
    names, choices = training.env.layout.action_names, training.choices
    step, total = 0, 0.0
    for i, action in enumerate(episode.actions):
        total += episode.rewards[i]
        for k in range(episode.durations[i]):
            step += 1
            colour = _COLOURS[""]
            if not choices:
                words = [_whole_action_in_words(action, training)]
                if training.variant.durations > 1 and episode.durations[i] > 1:
                    colour = _COLOURS["macro"]
                    words.append(f"held {k + 1}/{episode.durations[i]}")
            else:
                words = [names[choices[action][k]]]
                if action >= len(names):
                    colour = _COLOURS["macro"]
                    words.append(f"macro {k + 1}/{len(choices[action])}")
            if episode.exploring[i]:
                colour = _COLOURS["explore"]
                words.insert(1, "explore")
            yield colour, "   ".join(words) + f"\nstep {step}   return {total:.4g}"


def _whole_action_in_words(action: list[float], training: Training) -> str:
    """Return the first numbers of an action in a Box, MultiDiscrete or MultiBinary space."""
    if (categoricals := training.env.layout.categoricals) is None:
        numbers = [f"{each:+.2f}" for each in action[: training.n_dimensions]]
    else:
        indices = training.strides.primitives(np.array([action]), 0)
        numbers = [str(each) for each in categoricals.actions(indices).flat]
    return " ".join(numbers[:_MOST_DIMENSIONS])


def _captioned(picture: Image.Image, caption: tuple[str, str]) -> Image.Image:
    frame = Image.new("RGB", (_WIDTH, picture.height + _CAPTION_HEIGHT), caption[0])
    frame.paste(picture)
    ImageDraw.Draw(frame).text((8, picture.height + 3), caption[1], "white", font_size=13)
    return frame
