"""Run Atari games, with the frames preprocessed by ale-py's C++ vector environment.

That code can't step some of its games and not others, which macros need, so each member of a batch
is a vector environment of size one. Its handling of lives and rewards is turned off, because it
restarts the whole game on a lost life, never presses FIRE after one, and loses the raw rewards when
it clips them.
"""

import functools
import re
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from longstride.envs.batch import GAME_OVER, LIFE_LOST, TERMINATED, TRUNCATED, Batch, Layout
from longstride.errors import normalize_name
from longstride.inputs import Model, PositiveCount, Share

FRAMES = 4  # the number of frames that an observation stacks
_TWO_PLAYERS_ONLY = {"combat", "joust", "maze_craze", "warlords"}  # ALE aborts on loading these
_GYMNASIUM_ID = re.compile(r"(?:ALE/)?(.+?)(?:(?:NoFrameskip|Deterministic)?-v[045])?", re.I)


class AtariArgs(Model):
    """The environment arguments that Atari games accept."""

    frame_skip: Annotated[int, Field(ge=1, le=100)] = 4
    screen_size: Annotated[int, Field(ge=16, le=160)] = 84
    noop_max: Annotated[int, Field(ge=0, le=10_000)] = 30
    repeat_action_probability: Share = 0.0
    terminal_on_life_loss: bool = True
    press_fire: bool = True
    full_action_space: bool = False
    max_episode_steps: Annotated[PositiveCount, Field(le=10**7)] = 27_000


@functools.cache
def games() -> dict[str, str]:
    """Return the ROM ids, keyed by the games' usual names, such as `MsPacman`."""
    from ale_py import roms

    ids = sorted(set(roms.get_all_rom_ids()) - _TWO_PLAYERS_ONLY)
    return {rom.title().replace("_", ""): rom for rom in ids}


def find_game(name: str) -> str | None:
    """Return the usual name of the Atari game that a name or Gymnasium id refers to, or None.

    An id's suffix, such as `NoFrameskip-v4`, is ignored, and so doesn't affect the preprocessing.
    """
    match = _GYMNASIUM_ID.fullmatch(name)
    return next(
        (game for game in games() if match and normalize_name(game) == normalize_name(match[1])),
        None,
    )


def layout_of(game: str, args: AtariArgs) -> Layout:
    """Return the actions and the observation shape of an Atari game with these arguments."""
    names = _action_names(game, args.full_action_space)
    return Layout(len(names), names, (FRAMES, args.screen_size, args.screen_size), "uint8")


@functools.cache
def _action_names(game: str, full_action_space: bool) -> tuple[str, ...]:
    emulator = _emulator(game, AtariArgs(full_action_space=full_action_space))
    return tuple(action.name for action in emulator.ale.get_action_set())


def _emulator(game: str, args: AtariArgs, **picture: Any) -> Any:
    """Start one emulator. `picture` replaces ale-py's arguments for frame size and colour."""
    from ale_py import ALEInterface, LoggerMode
    from ale_py.vector_env import AtariVectorEnv

    ALEInterface.setLoggerMode(LoggerMode.Error)
    side = args.screen_size
    picture = picture or {"img_height": side, "img_width": side, "stack_num": FRAMES}
    return AtariVectorEnv(
        games()[game],
        num_envs=1,
        num_threads=1,
        frameskip=args.frame_skip,
        maxpool=args.frame_skip > 1,
        noop_max=args.noop_max,
        repeat_action_probability=args.repeat_action_probability,
        full_action_space=args.full_action_space,
        max_num_frames_per_episode=args.max_episode_steps * args.frame_skip,
        reward_clipping=False,
        use_fire_reset=False,
        **picture,
    )


class AtariBatch(Batch):
    """A batch with one Atari emulator for each member, which observes its last four grey frames.

    Up to `threads` emulators step at the same time. With `press_fire`, FIRE is pressed after a
    reset, and after a lost life that ends the learner's episode, since some games wait for that.
    """

    def __init__(
        self, game: str, args: AtariArgs, seeds: list[int], threads: int = 1, render: bool = False
    ) -> None:
        layout = layout_of(game, args)
        self.n_envs = len(seeds)
        self.lives = [0] * self.n_envs
        self.frame_numbers = [0] * self.n_envs
        self._args = args
        self._n_actions = layout.n_actions
        self._threads = threads
        can_fire = args.press_fire and "FIRE" in layout.action_names
        self._fire = np.array([layout.action_names.index("FIRE")]) if can_fire else None
        self._emulators = [_emulator(game, args) for _ in seeds]
        self._observations = np.zeros((self.n_envs, *layout.shape), dtype=np.uint8)
        # The native code can't render, so a twin in full colour gets the same seed and actions.
        colour = {"img_height": 210, "img_width": 160, "stack_num": 1, "grayscale": False}
        self._twin = _emulator(game, args, **colour) if render else None
        for member, seed in enumerate(seeds):
            self._reset(member, seed)

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if actions.min() < 0 or actions.max() >= self._n_actions:  # The native code would hang.
            raise IndexError(f"Actions must be below {self._n_actions}, not {actions.tolist()}.")
        rewards, flags = np.zeros(len(members)), np.zeros(len(members), dtype=np.int64)
        sent = 0
        for i, member in enumerate(members.tolist()):
            # Start the next few emulators too, so that they run while this one's result is awaited.
            while sent < min(i + self._threads, len(members)):
                self._send(members[sent], actions[sent : sent + 1])
                sent += 1
            lives = self.lives[member]
            rewards[i], flags[i] = self._receive(member)
            if self._args.terminal_on_life_loss and self.lives[member] < lives:
                flags[i] |= LIFE_LOST
                if self._fire is not None and not flags[i] & GAME_OVER:
                    self._send(member, self._fire)
                    reward, ending = self._receive(member)
                    rewards[i] += reward
                    flags[i] |= ending
        return rewards, flags

    def reset(self, members: np.ndarray) -> None:
        for member in members.tolist():
            self._reset(member, None)

    def observe(self) -> np.ndarray:
        return self._observations.copy()

    def render(self) -> np.ndarray:
        return self._picture

    def close(self) -> None:
        self._emulators.clear()
        self._twin = None

    def _reset(self, member: int, seed: int | None) -> None:
        self._store(member, *self._emulators[member].reset(seed=seed))
        if self._twin is not None and member == 0:
            self._picture = self._twin.reset(seed=seed)[0][0, 0]
        if self._fire is not None:
            self._send(member, self._fire)
            self._receive(member)

    def _send(self, member: int, action: np.ndarray) -> None:
        """Start a step of one member's emulator, without waiting for the result."""
        self._emulators[member].send(action)
        if self._twin is not None and member == 0:
            self._picture = self._twin.step(action)[0][0, 0]

    def _receive(self, member: int) -> tuple[float, int]:
        """Wait for one member's step, store its observation, and return its reward and end flag."""
        observation, reward, terminated, truncated, info = self._emulators[member].recv()
        self._store(member, observation, info)
        return float(reward[0]), TERMINATED if terminated[0] else TRUNCATED if truncated[0] else 0

    def _store(self, member: int, observation: np.ndarray, info: dict[str, np.ndarray]) -> None:
        self._observations[member] = observation[0]
        self.lives[member] = int(info["lives"][0])
        self.frame_numbers[member] = int(info["episode_frame_number"][0])
