"""Run ViZDoom's my_way_home and its sparser variants on the Doom engine, without a window."""

import contextlib
import os
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import Field

from longstride.envs.batch import TERMINATED, TRUNCATED, Batch, Layout
from longstride.envs.doom_guard import guard_of
from longstride.envs.doom_maps import SPAWNS, wad_path
from longstride.inputs import Model, PositiveCount

ACTIONS = ("NOOP", "MOVE_FORWARD", "TURN_LEFT", "TURN_RIGHT")
FRAMES = 4  # the number of frames that an observation stacks
_TICS = 2100  # the default length of an episode, in the engine's frames
_BUTTONS = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]  # the buttons that each action presses


class DoomArgs(Model):
    """The environment arguments that the Doom tasks accept."""

    frame_skip: Annotated[int, Field(ge=1, le=100)] = 4
    screen_size: Annotated[int, Field(ge=16, le=120)] = 42
    max_episode_steps: PositiveCount | None = None  # by default, as many as make 2,100 tics


def layout_of(args: DoomArgs) -> Layout:
    """Return the actions and the observation shape of a Doom task with these arguments."""
    shape = (FRAMES, args.screen_size, args.screen_size)
    return Layout(
        len(ACTIONS), ACTIONS, shape, "uint8", has_goal=True, has_terminal_observation=False
    )


def _start_engine(task: str, seed: int, *, colour: bool = False) -> Any:
    """Start a Doom engine on a task's map, and return its `vizdoom.DoomGame`.

    The screen is small and grey for an agent, or with `colour` is larger and in RGB for a video.
    """
    import vizdoom

    guard = guard_of(os.getpid())
    game = vizdoom.DoomGame()
    game.set_doom_scenario_path(str(wad_path(task, guard.folder)))
    game.set_doom_config_path(str(guard.folder / "vizdoom.ini"))
    game.set_doom_skill(5)
    game.set_available_buttons([getattr(vizdoom.Button, name) for name in ACTIONS[1:]])
    sizes, formats = vizdoom.ScreenResolution, vizdoom.ScreenFormat
    game.set_screen_resolution(sizes.RES_320X240 if colour else sizes.RES_160X120)
    game.set_screen_format(formats.RGB24 if colour else formats.GRAY8)
    game.set_window_visible(False)
    game.set_render_hud(False)
    game.set_episode_start_time(10)
    game.set_episode_timeout(0)  # The engine's time-out would look like a termination.
    game.set_living_reward(-0.0001)
    game.set_map_exit_reward(1 if task in SPAWNS else 0)  # The stock map's script pays the reward.
    game.set_seed(seed)
    with contextlib.chdir(guard.folder):  # The engine leaves files in its working folder.
        game.init()
    guard.watch(game.get_instance_id())
    return game


class DoomBatch(Batch):
    """A batch with one Doom engine for each member, which observes its last four grey frames."""

    def __init__(self, task: str, args: DoomArgs, seeds: list[int], render: bool = False) -> None:
        self.n_envs = len(seeds)
        self._args = args
        self._time_limit = args.max_episode_steps or _TICS // args.frame_skip
        self._steps = [0] * self.n_envs
        self._observations = np.zeros((self.n_envs, *layout_of(args).shape), dtype=np.uint8)
        self._engines = contextlib.ExitStack()
        with self._engines as started:  # If one engine fails to start, the others are closed.

            def start(seed: int, colour: bool = False) -> Any:
                return started.enter_context(
                    contextlib.closing(_start_engine(task, seed, colour=colour))
                )

            self.games = [start(seed) for seed in seeds]
            # The agent must see the grey frames that it was trained on. So colour frames come from
            # a twin engine, which gets the first member's seed and actions.
            self._twin = start(seeds[0], colour=True) if render else None
            self.reset(np.arange(self.n_envs))
            self._engines = started.pop_all()

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, flags = [], []
        for member, action in zip(members.tolist(), actions.tolist(), strict=True):
            game = self.games[member]
            rewards.append(game.make_action(_BUTTONS[action], self._args.frame_skip))
            self._steps[member] += 1
            if game.is_episode_finished():  # The engine gives no frame once the goal is reached.
                flags.append(TERMINATED)
                continue
            flags.append(TRUNCATED if self._steps[member] >= self._time_limit else 0)
            stack = self._observations[member]
            stack[:-1] = stack[1:]
            stack[-1] = self._frame(game)
            if self._twin is not None and member == 0:
                self._twin.make_action(_BUTTONS[action], self._args.frame_skip)
        return np.array(rewards), np.array(flags)

    def reset(self, members: np.ndarray) -> None:
        for member in members.tolist():
            self.games[member].new_episode()
            self._steps[member] = 0
            self._observations[member] = self._frame(self.games[member])
            if self._twin is not None and member == 0:
                self._twin.new_episode()

    def observe(self) -> np.ndarray:
        return self._observations.copy()

    def render(self) -> np.ndarray:
        assert self._twin is not None
        return self._twin.get_state().screen_buffer

    def close(self) -> None:
        self._engines.close()

    def _frame(self, game: Any) -> np.ndarray:
        screen = Image.fromarray(game.get_state().screen_buffer)
        return np.asarray(screen.resize((self._args.screen_size,) * 2, Image.Resampling.BOX))
