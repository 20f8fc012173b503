"""Show an agent its last observations, and the primitive actions between them.

With a length of 3, the agent sees this stack at step t, with zeros before the episode's start:

    observation[t-2], action[t-2], observation[t-1], action[t-1], observation[t]

Vector observations and encoded actions are concatenated. Small images are stacked as channels, and
each number of an encoded action fills a channel. A stack without its newest observation is called
a past.
"""

import dataclasses

import numpy as np

from longstride.envs.batch import Batch, Layout
from longstride.envs.box_scale import scale_of
from longstride.envs.observations import SMALLEST_PICTURE


def has_large_images(layout: Layout) -> bool:
    """Tell whether the observed images have 16 pixels a side or more, too many for a history."""
    return layout.image_side >= SMALLEST_PICTURE


class History:
    """A builder of stacks of the last `length` observations and the actions between them.

    It holds no state: the caller keeps the stacks, in arrays with a row for each environment. The
    attribute `layout` describes the stacks as observations.
    """

    def __init__(self, layout: Layout, length: int) -> None:
        self._inner, self._width = layout, layout.shape[0]
        if layout.box is not None:
            self._centre, radius, _ = scale_of(layout.box)
            self._radius = np.where(radius > 0, radius, 1)
            self._action_width = n_nonzero = layout.box.low.size
        elif (categoricals := layout.categoricals) is not None:
            self._action_width, n_nonzero = categoricals.n_entries, len(categoricals.sizes)
        else:
            self._action_width, n_nonzero = layout.n_actions, 1
        self._past_width = (length - 1) * (self._width + self._action_width)
        self._n_earlier = length - 1
        self._dtype = "float32" if layout.dtype == "uint8" else layout.dtype
        most_nonzero = length * layout.most_nonzero + (length - 1) * n_nonzero
        self.layout = dataclasses.replace(
            layout,
            shape=(self._past_width + self._width, *layout.shape[1:]),
            dtype=self._dtype,
            is_binary=layout.is_binary and layout.box is None,
            most_nonzero=most_nonzero if layout.most_nonzero else 0,
        )

    def blank(self, count: int) -> np.ndarray:
        """Return `count` rows of zeros, which stand for the history before an episode starts."""
        return np.zeros((count, self._past_width, *self._inner.shape[1:]), self._dtype)

    def stacks(self, pasts: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """Append the newest observations to the earlier steps in `pasts`, giving the agent's input.

        Bytes are scaled to 0..1, as a network would scale them.
        """
        if self._inner.dtype == "uint8":
            observations = observations / 255
        return np.concatenate([pasts, observations], axis=1, dtype=self._dtype)

    def pasts(self, stacks: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Drop the oldest observation and action from each stack, and append the action just taken.

        The result lacks only the next observation, which the method `stacks` adds.
        """
        features = self._features(actions)
        if self._inner.is_image:
            planes = (*features.shape, *self._inner.shape[1:])
            features = np.broadcast_to(features[:, :, None, None], planes)
        recent = stacks[:, self._width + self._action_width :]
        return np.concatenate([recent, features], axis=1, dtype=self._dtype)

    def newest(self, stacks: np.ndarray) -> np.ndarray:
        """Return the newest observation of each stack."""
        return stacks[:, self._past_width :]

    def without_padding(self, stacks: np.ndarray) -> np.ndarray:
        """Return the stacks with their zero padding replaced by the newest observation.

        The result is for the normaliser's statistics, which the zeros would distort wherever the
        real values lie far from 0.
        """
        newest = self.newest(stacks).reshape(len(stacks), -1)
        earlier = stacks[:, : self._past_width].reshape(len(stacks), self._n_earlier, -1).copy()
        rows, steps = np.nonzero(~earlier.any(axis=2))
        earlier[rows, steps, : newest.shape[1]] = newest[rows]
        return np.hstack([earlier.reshape(len(stacks), -1), newest]).reshape(stacks.shape)

    def _features(self, actions: np.ndarray) -> np.ndarray:
        """Encode actions as one-hot vectors or, in a Box, as numbers from -1 to 1."""
        rows = actions.reshape(len(actions), -1)
        if self._inner.box is not None:
            return (rows - self._centre) / self._radius
        if self._inner.categoricals is not None:
            rows = self._inner.categoricals.entries(rows)
        one_hot = np.zeros((len(rows), self._action_width), np.float32)
        one_hot[np.arange(len(rows))[:, None], rows] = 1
        return one_hot


class HistoryBatch(Batch):
    """A batch that wraps another, and observes a stack of recent observations and actions.

    The stack is updated at every primitive step, including the steps within a macro.
    """

    def __init__(self, batch: Batch, history: History) -> None:
        self.n_envs = batch.n_envs
        self._batch, self._history = batch, history
        self._stacks = history.stacks(history.blank(self.n_envs), batch.observe())

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pasts = self._history.pasts(self._stacks[members], actions)
        outcome = self._batch.step(members, actions)
        self._stack(members, pasts)
        return outcome

    def for_learning(self, rewards: np.ndarray) -> np.ndarray:
        return self._batch.for_learning(rewards)

    def reset(self, members: np.ndarray) -> None:
        self._batch.reset(members)
        self._stack(members, self._history.blank(len(members)))

    def observe(self) -> np.ndarray:
        return self._stacks.copy()

    def masks(self) -> np.ndarray | None:
        return self._batch.masks()

    def _stack(self, members: np.ndarray, pasts: np.ndarray) -> None:
        self._stacks[members] = self._history.stacks(pasts, self._batch.observe()[members])
