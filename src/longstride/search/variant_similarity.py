"""The ways in which two variants can be alike, as kernels. None knows what any action means."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longstride.search import similarity
from longstride.search.candidates import Candidate
from longstride.search.model import Similarity

PRIOR_WEIGHTS = {
    "stride": 0.25,
    "stride, within a kind": 0.2,
    "stride, at a pace": 0.1,
    "macros": 0.35,
    "macros, at a stride": 0.15,
    "explorer": 0.15,
    "identity": 0.1,
}
_MIX, _PAIRS, _LENGTH = map(
    list(similarity.PRIOR_WEIGHTS).index, ("mix of actions", "pairs of actions", "length")
)


class Features(NamedTuple):
    """A row for each candidate. The last three number what is the same."""

    macros: np.ndarray  # unit vectors, whose products say how alike two sets of macros are
    stride: np.ndarray  # the logarithm of the mean steps of a choice, if there were two actions
    repeat: np.ndarray
    pace: np.ndarray
    explorer_kind: np.ndarray
    explorer: np.ndarray
    identity: np.ndarray

    def take(self, rows: slice | np.ndarray) -> "Features":
        return Features._make(part[rows] for part in self)


def features(candidates: Sequence[Candidate]) -> Features:
    def numbered(things: Sequence[object]) -> np.ndarray:
        numbers = {thing: i for i, thing in enumerate(dict.fromkeys(things))}
        return np.array([numbers[thing] for thing in things])

    steps = [c.repeat * np.mean([1, 1, *map(len, c.macros)]) for c in candidates]
    return Features(
        macros=_macro_sets(candidates),
        stride=np.log(steps),
        repeat=np.log([each.repeat for each in candidates]),
        pace=np.array([each.is_paced for each in candidates]),
        explorer_kind=numbered([(each.explore or "").partition(":")[0] for each in candidates]),
        explorer=numbered([each.explore for each in candidates]),
        identity=numbered(candidates),
    )


def kernels(a: Features, b: Features) -> np.ndarray:
    def same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first[:, None] == second).astype(float)

    stride = np.exp(-((a.stride[:, None] - b.stride) ** 2))
    repeat = np.exp(-((a.repeat[:, None] - b.repeat) ** 2))
    macros = a.macros @ b.macros.T * repeat
    explorer = (same(a.explorer_kind, b.explorer_kind) + same(a.explorer, b.explorer)) / 2
    return np.stack(
        [
            stride,
            stride * same(a.repeat > 0, b.repeat > 0),
            stride * same(a.pace, b.pace),
            macros,
            macros * stride,
            explorer,
            same(a.identity, b.identity),
        ]
    )


def _macro_sets(candidates: Sequence[Candidate]) -> np.ndarray:
    """Two macros are alike if their actions and their lengths are. A set is the sum of its macros,
    and of one more part that all sets have: the environment's own actions."""
    macros = list(dict.fromkeys(macro for each in candidates for macro in each.macros))
    sums = np.ones((len(candidates), 1))
    if macros:
        described = similarity.features(macros)
        parts = similarity.kernels(described, described)
        values, vectors = np.linalg.eigh((parts[_MIX] + parts[_PAIRS]) / 2 * parts[_LENGTH])
        points = dict(zip(macros, vectors * np.sqrt(values.clip(min=0)), strict=True))
        nothing = np.zeros(len(macros))
        sums = np.hstack([sums, [sum((points[m] for m in c.macros), nothing) for c in candidates]])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


SIMILARITY = Similarity(features, kernels, tuple(PRIOR_WEIGHTS.values()))
