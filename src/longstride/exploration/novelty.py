"""Count-based novelty: a bonus for what is new in an episode, and a seeker of rare observations.

Both count visits to cells. A cell is a set of similar observations, which is identified by a hash.
"""

import zlib

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

_DIMENSIONS = 6  # Longer vectors and images are projected to this many dimensions.
_CELLS_A_DEVIATION = 2  # the cells that span one standard deviation
_MOST_SAMPLES = 1024  # the batches from which the standard deviations are estimated
_LEAST_DEVIATION = 1e-15  # A feature that varies no more than this counts as constant.
# A feature that gets _FARTHEST standard deviations from its first value is rescaled, so that the
# same distance counts as _RESCALED_TO standard deviations.
_FARTHEST, _RESCALED_TO = 32, 4
_MOST_REMEMBERED = 4096  # the most cells that are remembered within one episode
_TABLE_SIZE = 2**16  # the rows of the novelty seeker's hash tables
_GAMMA, _RATE = 0.9, 0.5  # the novelty seeker's discount and learning rate


class Cells:
    """A hash of observations that gives similar observations the same number, called their cell.

    While all observations are whole numbers, such as one-hot codes, each is a cell of its own. From
    the first fraction or bright pixel on, however late it comes, observations are first rounded to
    the cubes of a `Grid`.
    """

    def __init__(self) -> None:
        self._grid: Grid | None = None

    def of(self, observations: np.ndarray) -> list[int]:
        """Return the number of the cell that each observation in a batch falls in."""
        rows = np.reshape(observations, (len(observations), -1))
        if self._grid is None:
            is_pixels = np.ndim(observations) > 2 and rows.max() > 32
            if is_pixels or (rows != rows.astype(int)).any():
                self._grid = Grid(rows[0])
        if self._grid is not None:
            rows = self._grid.coordinates(rows)
        return [zlib.crc32(row) for row in np.ascontiguousarray(rows)]


class Grid:
    """A partition of observations into cubes whose side is half a standard deviation.

    Long vectors are first randomly projected to a few dimensions. The standard deviations are
    estimated early in training. A feature that later goes far beyond its estimate, such as a flag
    that was constant, is rescaled. Features are measured from the first observation, so rescaling
    one doesn't change the cube of any observation in which that feature still has its first value.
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
        """Update the grid's scales with these rows, and return each row's cube as whole numbers."""
        offsets = rows - self._origin
        if self._batches < _MOST_SAMPLES:
            self._batches += 1
            self._moments.update(offsets.astype(float))
            # Rescale only at powers of two. If the cubes moved at each step, all would seem new.
            if self._batches.bit_count() == 1:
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
    """A bonus reward for entering a cell for the first time in an episode, as in NovelD and E3B."""

    def __init__(self, n_envs: int, bonus: float) -> None:
        self._bonus, self._cells = bonus, Cells()
        # The cells of each environment's episode, oldest first.
        self._seen: list[dict[int, None]] = [{} for _ in range(n_envs)]

    def bonuses(self, before: np.ndarray, after: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return each environment's bonus for a step from the observation `before` to `after`.

        The cell of `after` is remembered as visited. Where `ends` is true, the episode's cells are
        then forgotten.
        """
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
    """A small Q-learner that steers towards rarely visited cells, for the explore mode `novelty`.

    Its reward is 1 / sqrt(visits of the next cell), and its values start optimistic. It learns from
    every step, but acts only in explore periods. Cells are hashed into a table of fixed size.
    """

    def __init__(self, n_envs: int, n_actions: int, rng: np.random.Generator) -> None:
        self._cells, self._rng = Cells(), rng
        self._visits = np.zeros(_TABLE_SIZE, np.float32)
        self._values = np.full((_TABLE_SIZE, n_actions), 1 / (1 - _GAMMA), np.float32)
        self._rows = np.zeros(n_envs, int)
        self._last_actions: np.ndarray | None = None
        self._continues = np.zeros(n_envs, bool)

    def visit(self, observations: np.ndarray) -> None:
        """Count a visit to each observation's cell, and update the previous action's value."""
        rows = np.array(self._cells.of(observations)) % _TABLE_SIZE
        np.add.at(self._visits, rows, 1)
        if self._last_actions is not None:
            targets = self._visits[rows] ** -0.5 + _GAMMA * self._values[rows].max(axis=1)
            values = self._values[self._rows, self._last_actions]
            self._values[self._rows, self._last_actions] += _RATE * (
                targets * self._continues - values
            )
        self._rows = rows

    def actions(self, members: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """Return the allowed action with the highest novelty value, for each environment listed."""
        values = self._values[self._rows[members]].astype(float)
        values += 1e-6 * self._rng.random(values.shape)  # to break ties
        return (values if masks is None else np.where(masks[members], values, -1)).argmax(axis=1)

    def record_actions(self, actions: np.ndarray, dones: np.ndarray) -> None:
        """Remember the actions taken and the episodes that ended, for the next `visit`'s update."""
        self._last_actions, self._continues = actions, ~dones
