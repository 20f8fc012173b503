"""The search of `tune`: a Gaussian process over variants that grow from what agents really did.

None of its kernels knows what any action means.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from longstride.macros.parsing import Macro
from longstride.search import kernels as macro_kernels
from longstride.search.gaussian_process import KernelFamily, Posterior
from longstride.search.mining import is_memorised, mine
from longstride.search.surrogate import Surrogate, SurrogateSettings
from longstride.tuning.candidates import (
    VariantSpace,
    complexity,
    neighbours,
    opening,
    paced,
    simple_candidates,
)
from longstride.variant import PLAIN, Variant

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
    list(macro_kernels.PRIOR_WEIGHTS).index, ("mix of actions", "pairs of actions", "length")
)

Episodes = Sequence[Sequence[int]]  # the primitive actions of each
_PARENTS = 3
_STANDARD_ERRORS = 0.5  # taken off a mean, so that one lucky run doesn't beat a proven variant
_NEGLIGIBLE = 0.03  # of the gain
_MIN_LEADER_RUNS = 3
_MINED = 4  # macros in a set
_SHORT_LENGTH = 4  # a second set is mined with at most this many steps in a macro
_MOST_CANDIDATES = 500


class Features(NamedTuple):
    """The kernels' inputs, with a row for each candidate. The last three are category ids."""

    macros: np.ndarray  # unit vectors, whose dot products are the kernel between sets of macros
    stride: np.ndarray  # the logarithm of the mean steps of a choice, if there were two actions
    repeat: np.ndarray
    pace: np.ndarray
    explorer_kind: np.ndarray
    explorer: np.ndarray
    identity: np.ndarray

    def take(self, rows: slice | np.ndarray) -> "Features":
        return Features._make(part[rows] for part in self)


def features(candidates: Sequence[Variant]) -> Features:
    def numbered(things: Sequence[object]) -> np.ndarray:
        numbers = {thing: i for i, thing in enumerate(dict.fromkeys(things))}
        return np.array([numbers[thing] for thing in things])

    explorers = [each.explorer.name if each.explorer else "" for each in candidates]
    steps = [c.repeat * np.mean([1, 1, *map(len, c.macros)]) for c in candidates]
    return Features(
        macros=_macro_sets(candidates),
        stride=np.log(steps),
        repeat=np.log([each.repeat for each in candidates]),
        pace=np.array([paced(each) for each in candidates]),
        explorer_kind=numbered([name.partition(":")[0] for name in explorers]),
        explorer=numbered(explorers),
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


def _macro_sets(candidates: Sequence[Variant]) -> np.ndarray:
    """Embed each candidate's set of macros as a unit vector.

    Two macros are similar if their actions and their lengths are. A set is the sum of its macros,
    and of one more component that all sets have: the environment's own actions.
    """
    macros = list(dict.fromkeys(macro for each in candidates for macro in each.macros))
    sums = np.ones((len(candidates), 1))
    if macros:
        described = macro_kernels.features(macros)
        parts = macro_kernels.kernels(described, described)
        values, vectors = np.linalg.eigh((parts[_MIX] + parts[_PAIRS]) / 2 * parts[_LENGTH])
        points = dict(zip(macros, vectors * np.sqrt(values.clip(min=0)), strict=True))
        nothing = np.zeros(len(macros))
        sums = np.hstack([sums, [sum((points[m] for m in c.macros), nothing) for c in candidates]])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


KERNELS = KernelFamily(features, kernels, tuple(PRIOR_WEIGHTS.values()))


class VariantSettings(SurrogateSettings):
    optimism: Annotated[float, Field(gt=0)] = 1.0


class VariantSurrogate(Surrogate[Variant]):
    def __init__(
        self,
        space: VariantSpace,
        rng: np.random.Generator,
        pilot: Episodes,
        demos: Episodes,
        **settings: float,
    ) -> None:
        super().__init__(KERNELS, rng, **VariantSettings.model_validate(settings).model_dump())
        self._space = space
        self._usage: dict[Variant, list[Sequence[float]]] = {}
        self._episodes: dict[Variant, Episodes] = {}
        shown, piloted = self._mined_sets(demos), self._mined_sets(pilot)
        self._opening = opening(space, [*shown, *piloted])
        self.from_demos = {macro for each in shown for macro in each}
        self.mined = dict.fromkeys(macro for each in [*shown, *piloted] for macro in each)

    def ask(self) -> list[Variant]:
        """Propose a batch, opening variants first. It is empty if all ran and none scored."""
        size, batch = self._settings.batch_size, self._untried(self._opening)
        if len(batch) < size and self._scores:
            # Few runs go to any one variant, so one in four checks a leader's luck.
            leaders = self.ranked()[:_PARENTS]
            batch += [each for each in leaders if len(self._scores[each]) < _MIN_LEADER_RUNS][
                : max(1, size // 4)
            ]
            batch += [each for each in self._propose() if each not in batch]
        return batch[:size]

    def choice(self) -> Variant:
        """Return the best variant, or else the simplest that clearly has nearly all of its gain."""
        if not (ranked := self.ranked(_STANDARD_ERRORS)):
            return PLAIN
        best = self._scores[ranked[0]]
        if len(best) < 2 or PLAIN not in self._scores:
            return ranked[0]
        enough = np.mean(best) - _NEGLIGIBLE * (np.mean(best) - np.mean(self._scores[PLAIN]))

        def has_enough(scores: Sequence[float]) -> bool:
            return bool(np.mean(scores) - np.std(best, ddof=1) / np.sqrt(len(scores)) >= enough)

        near = [ranked[0], *(each for each in ranked if has_enough(self._scores[each]))]
        return min(near, key=complexity)

    def observe(self, candidate: Variant, usage: Sequence[float], best: Episodes) -> None:
        """Record how much a run came to use each macro, and its best episodes."""
        if usage:
            self._usage.setdefault(candidate, []).append(usage)
        if best:
            self._episodes[candidate] = best
        if any(is_memorised(macro, best) for macro in candidate.macros):
            self._scores.pop(candidate, None)
            self._scoreless.add(candidate)

    def _standardised(self) -> dict[Variant, np.ndarray]:
        """Standardise the scores, after squeezing those below the median into the range above it.

        Many variants fail badly, and how badly says nothing about which is best.
        """
        every = np.concatenate(list(self._scores.values()))
        middle, top = np.quantile(every, [0.5, 1])

        def squeezed(scores: Sequence[float] | np.ndarray) -> np.ndarray:
            offsets = (np.asarray(scores) - middle) / ((top - middle) or np.ptp(every) or 1)
            return np.where(offsets < 0, np.tanh(offsets), offsets)

        centre, spread = squeezed(every).mean(), squeezed(every).std() or 1
        return {each: (squeezed(own) - centre) / spread for each, own in self._scores.items()}

    def _mined_sets(self, episodes: Episodes) -> list[list[Macro]]:
        limits = (self._space.longest, _SHORT_LENGTH) if self._space.n_actions else ()
        sets = (mine(episodes, _MINED, longest) for longest in limits)
        honest = ([each for each in found if not is_memorised(each, episodes)] for found in sets)
        return list(filter(None, honest))

    def _candidates(self, tried: list[Variant], posterior: Posterior) -> list[Variant]:
        means = posterior.predict(self._kernel_matrices(tried, tried))[0].round(6)
        parents = [tried[i] for i in np.argsort(-means, kind="stable")[:_PARENTS]]
        # A leader's episodes are better than the pilot's, above all where that learnt nothing.
        sets = self._mined_sets(self._episodes.get(parents[0], ()))
        self.mined |= dict.fromkeys(macro for each in sets for macro in each)
        pool = [macro for each in (*sets, *(p.macros for p in parents)) for macro in each]
        near = [self._space.make(parents[0], macros=each) for each in sets]
        for parent in parents:
            usage = np.mean(self._usage.get(parent, [[1.0] * len(parent.macros)]), axis=0)
            near += neighbours(
                parent, self._space, list(usage), list(dict.fromkeys(pool)), self._rng
            )
        new = self._untried(dict.fromkeys([*near, *simple_candidates(self._space, self.mined)]))
        chosen = self._rng.permutation(len(new))[:_MOST_CANDIDATES]
        return list(dict.fromkeys([PLAIN, *tried, *(new[i] for i in chosen)]))
