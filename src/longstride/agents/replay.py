"""The replay buffer, which returns n-step transitions and stores each frame of a stack once."""

from typing import NamedTuple

import numpy as np

from longstride.agents.compiled import compiled
from longstride.agents.normalization import to_dense, to_sparse
from longstride.agents.settings import ReplaySettings
from longstride.agents.trainer import Arrays, RunConfig
from longstride.macros.execution import Transition


class ReplayBatch(NamedTuple):
    """Transitions from a replay buffer, each with its own discount.

    The Bellman target of each is `reward + discount * value(next observation)`.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    next_observations: np.ndarray
    next_masks: np.ndarray


class Replay:
    """A replay buffer of the latest `capacity` decisions.

    It is a ring, to which each environment adds a decision in turn. So an environment's next
    decision is always `n_envs` rows further on.

    An image is stored as a tuple of its frames, each a `bytes` object. A frame that equals one in
    the same environment's previous image shares that object. So however far a macro or a reset
    moves a stack of frames, only new frames take memory, and Python frees a frame when the last
    decision that holds it is overwritten.
    """

    def __init__(self, capacity: int, config: RunConfig[ReplaySettings]) -> None:
        self._capacity, self._layout = capacity, (layout := config.layout)
        self._n_envs, self._n_step = config.settings.n_envs, config.settings.n_step
        self.shape = (2 * config.n_nonzero,) if config.n_nonzero else layout.shape
        self._added = 0  # the decisions added so far, including those since overwritten
        self._latest: dict[int, tuple[bytes, ...]] = {}  # each environment's last image
        self._shares_frames = layout.is_image and not layout.is_binary
        number_type = "int8" if layout.is_binary else layout.dtype
        shape, dtype = ((), object) if self._shares_frames else (self.shape, number_type)
        actions: np.ndarray
        if config.is_continuous:  # The last column is the index of the action's duration.
            actions = np.empty((capacity, config.n_dimensions + 1), np.float32)
        else:
            actions = np.empty(capacity, np.int64)
        self._columns = ReplayBatch(
            observations=np.empty((capacity, *shape), dtype),
            actions=actions,
            rewards=np.empty(capacity, np.float32),
            discounts=np.empty(capacity, np.float32),
            next_observations=np.empty((capacity, *shape), dtype),
            next_masks=np.empty((capacity, config.n_choices), bool),
        )
        self._ends = np.empty(capacity, bool)

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(
        self,
        observations: np.ndarray,
        actions: np.ndarray,
        step: Transition,
        next_observations: np.ndarray,
    ) -> None:
        """Add one decision from each environment, with the observations before and after it."""
        masks = True if step.next_masks is None else step.next_masks
        observations, next_observations = (
            self._packed(observations),
            self._packed(next_observations),
        )
        start = self._added % self._capacity
        rows: slice | np.ndarray = slice(start, start + len(actions))
        if start + len(actions) > self._capacity:
            rows = np.arange(start, start + len(actions)) % self._capacity
        new = (observations, actions, step.rewards, step.discounts, next_observations, masks)
        for column, values in zip(self._columns, new, strict=True):
            column[rows] = values
        self._ends[rows] = step.ends
        self._added += len(actions)

    def take(self, rows: np.ndarray) -> ReplayBatch:
        """Return the transitions that start at these rows, each of up to `n_step` decisions."""
        stored = self._columns
        rewards, discounts, last_rows = n_step_returns(
            stored.rewards,
            stored.discounts,
            self._ends,
            rows,
            self._n_step,
            self._n_envs,
            self._added,
        )
        return ReplayBatch(
            self._unpacked(stored.observations.take(rows, axis=0)),
            stored.actions.take(rows, axis=0),
            rewards,
            discounts,
            self._unpacked(stored.next_observations.take(last_rows, axis=0)),
            stored.next_masks.take(last_rows, axis=0),
        )

    def state(self) -> Arrays:
        """Return the buffer's contents as named arrays, for a checkpoint.

        A next observation is saved only at the end of an episode, since otherwise the same
        environment's following row holds it.
        """
        count = len(self)
        is_newest = (self._added - 1 - np.arange(count)) % self._capacity < self._n_envs
        ends = self._ends[:count] | is_newest  # A resumed run starts new episodes.
        filled = ReplayBatch._make(column[:count] for column in self._columns)
        filled = filled._replace(
            observations=self._unpacked(filled.observations),
            next_observations=self._unpacked(filled.next_observations[ends]),
        )
        arrays = filled._asdict() | {"ends": ends, "oldest": np.array([self._added % (count or 1)])}
        return {f"replay.{name}": each for name, each in arrays.items()}

    def load(self, arrays: Arrays) -> None:
        """Fill an empty buffer from the arrays of `state`, keeping the newest rows that fit."""
        saved = ReplayBatch._make(arrays[f"replay.{name}"] for name in ReplayBatch._fields)
        ends = arrays["replay.ends"]
        oldest_first = np.roll(np.arange(len(ends)), -arrays["replay.oldest"][0])
        rows = oldest_first[-self._capacity :]
        filled = ReplayBatch._make(column[: len(rows)] for column in self._columns)
        filled.observations[:] = self._restored(saved.observations[rows])
        filled.next_observations[: -self._n_envs] = filled.observations[self._n_envs :]
        # The k-th saved next observation belongs to the k-th row that ends an episode.
        ending_rows = rows[ends[rows]]
        finals = saved.next_observations[(ends.cumsum() - 1)[ending_rows]]
        filled.next_observations[ends[rows]] = self._restored(finals)
        for name in ("actions", "rewards", "discounts", "next_masks"):
            getattr(filled, name)[:] = getattr(saved, name)[rows]
        self._ends[: len(rows)], self._added = ends[rows], len(rows)
        self._latest.clear()

    def _restored(self, saved: np.ndarray) -> np.ndarray:
        """Convert saved observations to the form in which this buffer stores them.

        With the compiled engine, one-hot observations are stored as sparse rows, and with torch
        they are dense. A run that resumes on the other engine has to convert them.
        """
        if saved.shape[1:] == self.shape:
            return self._packed(saved)
        if saved.shape[1:] == self._layout.shape:
            return to_sparse(saved, self._layout.most_nonzero)
        return to_dense(saved, self._layout.shape[0])

    def _packed(self, observations: np.ndarray) -> np.ndarray:
        """Turn each image into a tuple of frames, reusing the frames that are already stored.

        Other observations are returned as they are.
        """
        if not self._shares_frames:
            return observations
        stacks = np.empty(len(observations), dtype=object)
        for member, image in enumerate(observations):
            frames = list(self._latest.get(member, ()))
            for frame in map(np.ndarray.tobytes, image):
                frames.append(frames[frames.index(frame)] if frame in frames else frame)
            stacks[member] = self._latest[member] = tuple(frames[-len(image) :])
        return stacks

    def _unpacked(self, values: np.ndarray) -> np.ndarray:
        """Turn stored tuples of frames back into images. Other arrays pass unchanged."""
        if values.dtype != object:
            return values
        pixels = bytearray().join(frame for stack in values for frame in stack)
        return np.frombuffer(pixels, self._layout.dtype).reshape(-1, *self._layout.shape)


@compiled
def n_step_returns(
    rewards: np.ndarray,
    discounts: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
    n_step: int,
    n_envs: int,
    added: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Join up to `n_step` decisions from each of these rows of the ring into one transition.

        reward   = r[0] + d[0] r[1] + d[0] d[1] r[2] + ...
        discount = d[0] d[1] d[2] ...

    A transition stops early at the newest decision, and at its episode's end, where d is 0 unless
    the episode was truncated. `added` counts the decisions ever added to the ring. Return the
    rewards, the discounts, and the row of each transition's last decision.
    """
    capacity = len(rewards)
    sums, products = np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    last_rows = np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        n_later = (added - 1 - row) % capacity // n_envs
        total, product = rewards[row], discounts[row]
        for _ in range(min(n_step - 1, n_later)):
            if ends[row]:
                break
            row = (row + n_envs) % capacity
            total, product = total + product * rewards[row], product * discounts[row]
        sums[i], products[i], last_rows[i] = total, product, row
    return sums, products, last_rows
