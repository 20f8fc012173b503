"""Define `Batch` and `Layout`, the interface that every kind of environment offers.

A batch is like a vector environment, but it can step any subset of its copies, which are called
members, and it never resets them by itself. Macros need this, since members then take different
numbers of steps. A primitive step is one step of the environment itself.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from longstride.envs.categoricals import Categoricals

# These bit flags say how a primitive step ended. If none is set, the episode continues.
TERMINATED = 1
TRUNCATED = 2
LIFE_LOST = 4  # A lost life ends the macro and the learner's episode, but the game continues.
GAME_OVER = TERMINATED | TRUNCATED


class Picture(NamedTuple):
    """The position and shape of an image within a flattened observation vector."""

    start: int
    shape: tuple[int, ...]  # channels, height and width

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)


@dataclass(frozen=True)
class Layout:
    """A description of an environment's actions and observations, from which a learner is built."""

    n_actions: int
    action_names: tuple[str, ...]  # the indices as text, where the environment has no names
    shape: tuple[int, ...]  # of one observation: (features,) or (channels, height, width)
    dtype: str = "float32"  # "uint8" for pixels from 0 to 255, "float64" where float32 would round
    finite: bool = False  # Observations are discrete, so a tabular learner can be used.
    has_goal: bool = False  # An episode terminates only by reaching the goal.
    has_terminal_observation: bool = (
        True  # False if a terminating step gives no new observation, as in Doom.
    )
    has_masks: bool = False
    needs_standardizing: bool = (
        False  # Some observations have no known scale, unlike pixels and codes.
    )
    is_binary: bool = False  # The space declares that every number of an observation is 0 or 1.
    most_nonzero: int = 0  # the most non-zero features that an observation can have; 0 if unknown
    pictures: tuple[Picture, ...] = ()  # the images of a Dict
    # If the agent acts in a space that is not Discrete, `n_actions` is 0 and one of these is set.
    box: spaces.Box | None = None  # continuous actions
    categoricals: Categoricals | None = None  # MultiDiscrete or MultiBinary actions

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
        """Return the number of features in the observation vector that belong to no image."""
        return self.shape[0] - sum(math.prod(each.shape) for each in self.pictures)


class Batch(Protocol):
    """Copies of one environment, any subset of which can advance by one primitive step.

    The copies are called members, and an argument `members` is an array of their indices. A new
    batch is already reset. After that, a member whose episode has ended keeps its final observation
    until the caller resets it. Returned arrays are never changed by later calls.
    """

    n_envs: int

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take one step in each of `members`, and return their raw rewards (float64) and end flags.

        `actions` has one action for each of `members`. A Discrete action is an index from 0. Where
        the layout has categoricals an action is a row of such indices, and where it has a Box an
        action is a member of that Box.
        """

    def for_learning(self, rewards: np.ndarray) -> np.ndarray:
        """Return the rewards that the learner should train on, given the last step's raw rewards.

        The two differ only if one of the user's wrappers normalises rewards, or changes them above
        a recorder of returns.
        """
        return rewards.copy()

    def reset(self, members: np.ndarray) -> None:
        """Start a new episode in each of `members`."""

    def observe(self) -> np.ndarray:
        """Return the current observation of every member: [n_envs, *shape]."""

    def masks(self) -> np.ndarray | None:
        """Return which actions each member may take next: [n_envs, n_actions].

        With categoricals, a row has an entry for each value of each dimension. If the layout has
        no masks, the result is None unless a member has unexpectedly given a mask.
        """
        return None

    def render(self) -> np.ndarray:
        """Draw the first member in RGB. The batch must be opened with `render=True`."""
        raise TypeError("This environment can't be drawn.")

    def close(self) -> None:
        return None
