"""The batch protocol: what every kind of environment offers to the rest of Longstride."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from longstride.envs.categoricals import Categoricals

# The flags of a primitive step. A step with none of them set goes on.
TERMINATED = 1
TRUNCATED = 2
LIFE_LOST = 4  # ends the macro and the learning episode, but not the game
GAME_OVER = TERMINATED | TRUNCATED


class Picture(NamedTuple):
    """An image that lies, flattened, inside a vector."""

    start: int
    shape: tuple[int, ...]  # channels, height and width

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)


@dataclass(frozen=True)
class Layout:
    """The actions and observations of an environment, as a learner needs them to be built."""

    n_actions: int
    action_names: tuple[str, ...]  # the indices as text, where the environment has no names
    shape: tuple[int, ...]  # of one observation: (features,) or (channels, height, width)
    dtype: str = "float32"  # "uint8" for pixels from 0 to 255, "float64" where float32 would round
    finite: bool = False  # observations are discrete, so a table can hold them
    has_goal: bool = False  # an episode terminates only by reaching the goal
    sees_ending: bool = True  # false where there is no frame after a termination
    has_masks: bool = False
    has_amounts: bool = False  # Some observations have no known scale, unlike pixels and codes.
    is_binary: bool = False  # The space declares that every number of an observation is 0 or 1.
    most_nonzero: int = 0  # entries of a vector that aren't 0, where one-hot codes limit them
    pictures: tuple[Picture, ...] = ()  # the images of a Dict
    box: spaces.Box | None = None  # the actions, where they are continuous and `n_actions` is 0
    categoricals: Categoricals | None = None  # the same, for MultiDiscrete or MultiBinary actions

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def image_side(self) -> int:
        """Return the shortest side of any observed image, or 0 if there is no image."""
        shapes = [self.shape] if self.is_image else [each.shape for each in self.pictures]
        return min((min(shape[1:]) for shape in shapes), default=0)

    @property
    def n_beside_pictures(self) -> int:
        return self.shape[0] - sum(math.prod(each.shape) for each in self.pictures)


class Batch(Protocol):
    """Copies of one environment, any subset of which can advance by one primitive step.

    A new batch is already reset. After that, a member stays at its true final observation until
    it is reset by name. Every array returned is the caller's to keep.
    """

    n_envs: int

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the raw reward (float64) and the flags (integers) of each member.

        An action is an index from 0. Where the layout has categoricals it is a row of such
        indices, and where it has a Box it is a member of that Box.
        """

    def for_learning(self, rewards: np.ndarray) -> np.ndarray:
        """Return the last step's rewards as the environment's own wrappers have scaled them."""
        return rewards.copy()

    def reset(self, members: np.ndarray) -> None: ...

    def observe(self) -> np.ndarray:
        """Return the current observation of every member: [n_envs, *shape]."""

    def masks(self) -> np.ndarray | None:
        """Return which actions each member may take next: [n_envs, n_actions].

        With categoricals, a row has an entry for each value of each dimension. Where the layout has
        no masks it is None, unless a member gives one after all.
        """
        return None

    def render(self) -> np.ndarray:
        """Draw the first member in RGB. The batch must be opened with `render=True`."""
        raise TypeError("This environment can't be drawn.")

    def close(self) -> None:
        return None
