"""`tune`'s search: the surrogate, over variants that grow from what the agents really did."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from longstride.macros.parsing import Macro
from longstride.search.candidates import (
    PLAIN,
    Candidate,
    VariantSpace,
    neighbours,
    opening,
    simple_candidates,
)
from longstride.search.mining import mine
from longstride.search.model import Posterior
from longstride.search.surrogate import Surrogate, SurrogateSettings
from longstride.search.variant_similarity import SIMILARITY

Episodes = Sequence[Sequence[int]]  # the primitive actions of each

_PARENTS = 3
_CAUTION = 0.5  # standard errors, so that one lucky run doesn't beat a proven variant
_NEGLIGIBLE = 0.03  # of the gain
_PROOF = 3  # runs
_MINED = 4  # macros in a set
_SHORT = 4  # a second set is mined with at most this many steps in a macro
_MOST_CANDIDATES = 500


class VariantSettings(SurrogateSettings):
    optimism: Annotated[float, Field(gt=0)] = 1.0


class VariantSurrogate(Surrogate[Candidate]):
    def __init__(
        self,
        space: VariantSpace,
        rng: np.random.Generator,
        pilot: Episodes,
        demos: Episodes,
        **settings: float,
    ) -> None:
        super().__init__(SIMILARITY, rng, **VariantSettings.model_validate(settings).model_dump())
        self._space = space
        self._usage: dict[Candidate, list[Sequence[float]]] = {}
        self._episodes: dict[Candidate, Episodes] = {}
        shown, piloted = self._mined_sets(demos), self._mined_sets(pilot)
        self._opening = opening(space, [*shown, *piloted])
        self.from_demos = {macro for each in shown for macro in each}
        self.mined = dict.fromkeys(macro for each in [*shown, *piloted] for macro in each)

    def ask(self) -> list[Candidate]:
        """The opening comes first. Nothing is left to ask if none of it has a score."""
        size, batch = self._settings.batch_size, self._untried(self._opening)
        if len(batch) < size and self._scores:
            # Few runs go to any one variant, so one in four checks a leader's luck.
            leaders = self.ranked()[:_PARENTS]
            batch += [each for each in leaders if len(self._scores[each]) < _PROOF][
                : max(1, size // 4)
            ]
            batch += [each for each in self._propose() if each not in batch]
        return batch[:size]

    def choice(self) -> Candidate:
        """The best, or else the simplest that clearly has nearly all of its gain."""
        if not (ranked := self.ranked(_CAUTION)):
            return PLAIN
        best = self._scores[ranked[0]]
        if len(best) < 2 or PLAIN not in self._scores:
            return ranked[0]
        enough = np.mean(best) - _NEGLIGIBLE * (np.mean(best) - np.mean(self._scores[PLAIN]))

        def has_enough(scores: Sequence[float]) -> bool:
            return bool(np.mean(scores) - np.std(best, ddof=1) / np.sqrt(len(scores)) >= enough)

        near = [ranked[0], *(each for each in ranked if has_enough(self._scores[each]))]
        return min(near, key=lambda each: each.intricacy)

    def observe(self, candidate: Candidate, usage: Sequence[float], best: Episodes) -> None:
        """What a run came to use of each macro, and its best episodes."""
        if usage:
            self._usage.setdefault(candidate, []).append(usage)
        if best:
            self._episodes[candidate] = best

    def _standardised(self) -> dict[Candidate, np.ndarray]:
        """Many variants are disasters, and how bad each is says nothing about which is best. So
        scores below the median are squeezed into as much room as those above it take."""
        every = np.concatenate(list(self._scores.values()))
        middle, top = np.quantile(every, [0.5, 1])

        def squeezed(scores: Sequence[float] | np.ndarray) -> np.ndarray:
            offsets = (np.asarray(scores) - middle) / ((top - middle) or np.ptp(every) or 1)
            return np.where(offsets < 0, np.tanh(offsets), offsets)

        centre, spread = squeezed(every).mean(), squeezed(every).std() or 1
        return {each: (squeezed(own) - centre) / spread for each, own in self._scores.items()}

    def _mined_sets(self, episodes: Episodes) -> list[list[Macro]]:
        limits = (self._space.longest, _SHORT) if self._space.n_actions else ()
        return [found for longest in limits if (found := mine(episodes, _MINED, longest))]

    def _candidates(self, tried: list[Candidate], posterior: Posterior) -> list[Candidate]:
        means = posterior.predict(self._similarities(tried, tried))[0].round(6)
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
