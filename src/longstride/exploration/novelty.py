"""Novelty: a bonus for what is new in an episode, and an explore mode that seeks the least seen."""

import zlib

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

_DIMENSIONS = 6  # that longer vectors and images are projected to
_CELLS_A_DEVIATION = 2
_MOST_SAMPLES = 1024  # batches, after which the standard deviations are no longer estimated
_LEAST_DEVIATION = 1e-15  # A feature that varies no more than this counts as constant.
# A feature that gets this many deviations from its first value is rescaled to lie at the second.
_FARTHEST, _RESCALED_TO = 32, 4
_MOST_REMEMBERED = 4096  # cells of an episode
_TABLE_SIZE = 2**16
_GAMMA, _RATE = 0.9, 0.5


class Cells:
    """Name the cell that each observation falls in.

    Vectors of whole numbers, such as one-hot codes, are their own cells. From the first fraction
    or bright pixel on, however late it comes, observations fall in the cells of a `Grid`.
    """

    def __init__(self) -> None:
        self._grid: Grid | None = None

    def of(self, observations: np.ndarray) -> list[int]:
        rows = np.reshape(observations, (len(observations), -1))
        if self._grid is None:
            is_pixels = np.ndim(observations) > 2 and rows.max() > 32
            if is_pixels or (rows != rows.astype(int)).any():
                self._grid = Grid(rows[0])
        if self._grid is not None:
            rows = self._grid.coordinates(rows)
        return [zlib.crc32(row) for row in np.ascontiguousarray(rows)]


class Grid:
    """Cubes of half a standard deviation, after a random projection if the vectors are long.

    The deviations are estimated early in training. A feature that later goes far beyond its own,
    such as a flag that was constant, is rescaled. Features are measured from the first
    observation, so that leaves the cells as they were wherever that feature has its first value.
    """

    def __init__(self, origin: np.ndarray) -> None:
        size = len(origin)
        self._origin = origin.astype(np.result_type(origin.dtype, np.float32))
        self._moments, self._batches = RunningMeanStd(1e-12, (size,)), 0
        if size <= _DIMENSIONS:
            self._projection = np.eye(size)
        else:
            self._projection = np.random.default_rng(0).normal(0, size**-0.5, (size, _DIMENSIONS))

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        """Return the whole-number coordinates of each row's cube."""
        offsets = rows - self._origin
        if self._batches < _MOST_SAMPLES:
            self._batches += 1
            self._moments.update(offsets.astype(float))
            if self._batches.bit_count() == 1:  # Cells that moved at each step would all be new.
                self._rescale(np.sqrt(self._moments.var))
        distances = np.abs(offsets).max(axis=0)
        if (is_far := distances > _FARTHEST * self._deviations).any():
            self._rescale(np.where(is_far, distances / _RESCALED_TO, self._deviations))
        return np.rint(offsets @ self._scaled_projection).astype(np.int64)

    def _rescale(self, deviations: np.ndarray) -> None:
        self._deviations = np.maximum(deviations, _LEAST_DEVIATION)
        scales = np.where(deviations > _LEAST_DEVIATION, _CELLS_A_DEVIATION / self._deviations, 0)
        self._scaled_projection = (self._projection * scales[:, None]).astype(np.float32)


class EpisodicNovelty:
    """A bonus for entering a cell that the episode has not been in, as in NovelD and E3B."""

    def __init__(self, n_envs: int, bonus: float) -> None:
        self._bonus, self._cells = bonus, Cells()
        self._seen: list[dict[int, None]] = [{} for _ in range(n_envs)]  # in the order of seeing

    def bonuses(self, before: np.ndarray, after: np.ndarray, ends: np.ndarray) -> np.ndarray:
        if starting := [i for i, seen in enumerate(self._seen) if not seen]:
            for i, cell in zip(starting, self._cells.of(before[starting]), strict=True):
                self._seen[i][cell] = None
        bonuses = np.zeros(len(after))
        for i, (seen, cell) in enumerate(zip(self._seen, self._cells.of(after), strict=True)):
            if cell not in seen:
                bonuses[i], seen[cell] = self._bonus, None
                if len(seen) > _MOST_REMEMBERED:
                    del seen[next(iter(seen))]
            if ends[i]:
                seen.clear()
        return bonuses


class NoveltySeeker:
    """Q-learning on the reward 1 / sqrt(visits of the next cell), from optimistic values.

    It learns from every step, and acts only in explore periods. Cells share a table of fixed size.
    """

    def __init__(self, n_envs: int, n_actions: int, rng: np.random.Generator) -> None:
        self._cells, self._rng = Cells(), rng
        self._visits = np.zeros(_TABLE_SIZE, np.float32)
        self._values = np.full((_TABLE_SIZE, n_actions), 1 / (1 - _GAMMA), np.float32)
        self._rows = np.zeros(n_envs, int)
        self._taken: np.ndarray | None = None
        self._goes_on = np.zeros(n_envs, bool)

    def see(self, observations: np.ndarray) -> None:
        rows = np.array(self._cells.of(observations)) % _TABLE_SIZE
        np.add.at(self._visits, rows, 1)
        if self._taken is not None:
            targets = self._visits[rows] ** -0.5 + _GAMMA * self._values[rows].max(axis=1)
            values = self._values[self._rows, self._taken]
            self._values[self._rows, self._taken] += _RATE * (targets * self._goes_on - values)
        self._rows = rows

    def actions(self, members: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        values = self._values[self._rows[members]].astype(float)
        values += 1e-6 * self._rng.random(values.shape)  # to break ties
        return (values if masks is None else np.where(masks[members], values, -1)).argmax(axis=1)

    def note(self, actions: np.ndarray, dones: np.ndarray) -> None:
        self._taken, self._goes_on = actions, ~dones
