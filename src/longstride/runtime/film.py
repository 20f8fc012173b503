"""Render an episode as a GIF, for the `play` command and for reports.

Each frame has a caption with the action. The caption's colour shows whether the agent is in the
middle of a macro or a held action, or is exploring.
"""

import ctypes.util
import dataclasses
import io
import itertools
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from longstride.agents.episodes import EpisodeRecord, play_episodes
from longstride.agents.policy import Policy
from longstride.agents.trainer import RunConfig, load_weights
from longstride.envs.batch import Batch
from longstride.exploration.settings import ExplorerSettings
from longstride.runtime.folder import RunFolder
from longstride.runtime.pools import WorkerPool
from longstride.runtime.record import Record
from longstride.runtime.training import WEIGHTS, imports_of, new_trainer
from longstride.runtime.trial import Outcome, Spec, Workspace

_WIDTH, _CAPTION_HEIGHT, _FRAME_MILLISECONDS = 336, 40, 70
_MAX_DIMENSIONS = 8  # the most dimensions of an action that a caption has room for
_COLOURS = {"": "#343a46", "macro": "#0072b2", "explore": "#d55e00"}
_MAX_STEPS, _MAX_FRAMES, _MAX_SECONDS = 1000, 100, 20  # the limits on a report's film


@dataclasses.dataclass(frozen=True)
class FilmSpec(Spec):
    """A job that renders one episode of a trained agent as a GIF, for the study's report.

    It runs in a worker as a trial does, but is not stored as one, and doesn't affect the result.
    """

    config: RunConfig
    agent: Record  # the record of the trial that trained the agent

    @property
    def imports(self) -> tuple[str, ...]:
        return imports_of(self.config)

    def run(self, workspace: Workspace) -> Outcome:
        # Renderers print a lot. The output is never restored, as this is the worker's last job.
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)
        draw_off_screen()
        measures = self.agent.measures
        length = measures.mean_episode_steps
        every = math.ceil(min(length, _MAX_STEPS) / _MAX_FRAMES)
        with new_trainer(self.config, workspace) as (config, trainer):
            load_weights(trainer, workspace.files[WEIGHTS])
            gif, _ = film_episode(
                config, trainer.policy, not measures.samples, every * _MAX_FRAMES, every=every
            )
        return Outcome(files={"gif": gif})


def film_name(key: str) -> str:
    """Return the path, within a run folder, of the GIF of the agent that trial `key` trained."""
    return f"figures/film-{key}.gif"


def try_to_film(spec: FilmSpec, folder: RunFolder, pool: WorkerPool) -> None:
    """Render the agent's GIF in a worker and save it in the run folder, or give up silently.

    Nothing is saved if rendering fails or takes too long. The pool must run the job in another
    process, where a crash does no harm, and the caller must close the pool afterwards.
    """
    key, deadline = spec.agent.key, time.monotonic() + _MAX_SECONDS
    pool.submit("film", spec, Workspace("cpu", files={WEIGHTS: folder.read(f"{key}.{WEIGHTS}")}))
    while time.monotonic() < deadline:
        if outcome := pool.poll().get("film"):
            if outcome.files:
                folder.write(film_name(key), outcome.files["gif"])
            return


def film_episode(
    config: RunConfig,
    policy: Policy,
    deterministic: bool,
    longest: int,
    explorer: ExplorerSettings | None = None,
    every: int = 1,
) -> tuple[bytes, EpisodeRecord]:
    """Play one episode, and return a captioned GIF of it together with the episode's record.

    The episode is cut after `longest` steps, and the GIF shows one step out of each `every`.
    """
    pictures: list[Image.Image] = []
    steps = itertools.count()

    def film(batch: Batch, members: np.ndarray) -> None:
        if next(steps) % every == 0:
            pixels = batch.render()
            size = _WIDTH, round(pixels.shape[0] * _WIDTH / pixels.shape[1])
            pictures.append(Image.fromarray(pixels).resize(size).quantize(128, method=2))

    [episode] = play_episodes(
        config,
        policy,
        1,
        deterministic=deterministic,
        explorer=explorer,
        longest=longest,
        watch=film,
        render=True,
    )
    captions = itertools.islice(_captions(episode, config), 0, None, every)
    frames, gif = map(_captioned, pictures, captions), io.BytesIO()
    timing = {"duration": _FRAME_MILLISECONDS, "loop": 0}
    next(frames).save(gif, "GIF", save_all=True, append_images=frames, **timing)
    return gif.getvalue(), episode


def draw_off_screen() -> None:
    """Make MuJoCo render with EGL or OSMesa on Linux without a display, unless the user chose."""
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform != "linux" or has_display or "MUJOCO_GL" in os.environ:
        return
    for library in ("EGL", "OSMesa"):
        if ctypes.util.find_library(library):
            os.environ["MUJOCO_GL"] = library.lower()
            return


def _captions(episode: EpisodeRecord, config: RunConfig) -> Iterator[tuple[str, str]]:
    """Yield the caption's background colour and text for each primitive step of the episode."""
    names, choices = config.env.layout.action_names, config.choices
    step, total = 0, 0.0
    for i, action in enumerate(episode.actions):
        total += episode.rewards[i]
        for k in range(episode.durations[i]):
            step += 1
            colour = _COLOURS[""]
            if not choices:
                words = [_whole_action_in_words(action, config)]
                if config.variant.durations > 1 and episode.durations[i] > 1:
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


def _whole_action_in_words(action: list[float], config: RunConfig) -> str:
    """Format the first few numbers of a Box, MultiDiscrete or MultiBinary action for a caption."""
    if (categoricals := config.env.layout.categoricals) is None:
        numbers = [f"{each:+.2f}" for each in action[: config.n_dimensions]]
    else:
        indices = config.strides.primitives(np.array([action]), 0)
        numbers = [str(each) for each in categoricals.actions(indices).flat]
    return " ".join(numbers[:_MAX_DIMENSIONS])


def _captioned(picture: Image.Image, caption: tuple[str, str]) -> Image.Image:
    """Return the picture with a strip below it that shows the caption, given as (colour, text)."""
    frame = Image.new("RGB", (_WIDTH, picture.height + _CAPTION_HEIGHT), caption[0])
    frame.paste(picture)
    ImageDraw.Draw(frame).text((8, picture.height + 3), caption[1], "white", font_size=13)
    return frame
