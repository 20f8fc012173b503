"""The default search for one macro: the surrogate, with the macros that it chooses among."""

import itertools
from collections.abc import Iterator

import numpy as np

from longstride.macros.parsing import Macro
from longstride.search import similarity
from longstride.search.model import Posterior
from longstride.search.strategy import MIN_LENGTH, SearchSpace
from longstride.search.surrogate import Surrogate

_LISTED = 1500  # a space up to this size is searched whole
_SAMPLED = 600  # otherwise, this many candidates in each of a few rounds
_ROUNDS = 3
_PARENTS = 8


class MacroSurrogate(Surrogate[Macro]):
    def __init__(self, space: SearchSpace, rng: np.random.Generator, **settings: float) -> None:
        super().__init__(similarity.SIMILARITY, rng, **settings)
        self._space = space

    def ask(self) -> list[Macro]:
        known = self._untried(self._space.start_from)
        missing = self._settings.batch_size - len(known)
        if missing <= 0:
            return known
        return self._propose() if self._scores else known + self._opening(missing)

    def _opening(self, count: int) -> list[Macro]:
        """Short macros that between them use as many of the actions as they can."""
        n, longest = self._space.n_actions, min(self._space.max_length, 4)
        actions = itertools.chain.from_iterable(self._rng.permutation(n) for _ in itertools.count())
        macros = []
        for action in itertools.islice(actions, count):
            macro = self._space.random_macro(
                self._rng, int(self._rng.integers(MIN_LENGTH, longest + 1))
            )
            macros.append((int(action),) * (len(macro) - 1) + macro[-1:])
        return macros

    def _candidates(self, tried: list[Macro], posterior: Posterior) -> list[Macro]:
        n, lengths = self._space.n_actions, range(MIN_LENGTH, self._space.max_length + 1)
        if len(lengths) <= _LISTED and sum(n**length for length in lengths[:12]) <= _LISTED:
            listed = [m for length in lengths for m in itertools.product(range(n), repeat=length)]
            return [listed[i] for i in self._rng.permutation(len(listed))]
        # Climb: mutate the macros with the best bounds, and again the best of the mutants.
        bounds: dict[Macro, float] = {}
        new = tried
        for _ in range(_ROUNDS):
            means, variances, _ = posterior.predict(self._similarities(new, tried))
            bounds |= zip(new, means + self._settings.optimism * np.sqrt(variances), strict=True)
            parents = sorted(bounds, key=lambda macro: -round(bounds[macro], 6))[:_PARENTS]
            new = list(
                dict.fromkeys(itertools.islice(mutants(parents, self._space, self._rng), _SAMPLED))
            )
        return list(dict.fromkeys([*bounds, *new]))


def mutants(parents: list[Macro], space: SearchSpace, rng: np.random.Generator) -> Iterator[Macro]:
    for parent in itertools.cycle(parents):
        kind, where, which, own = rng.random(4)
        i, action = int(where * len(parent)), int(which * space.n_actions)
        edits = [
            (*parent[:i], action, *parent[i + 1 :]),
            (*parent[:i], action, *parent[i:]),
            (*parent[:i], parent[int(own * len(parent))], *parent[i:]),
            (*parent, action),
            parent[:i] + parent[i + 1 :],
            parent[i:] + parent[:i],
            (action,) * (MIN_LENGTH + i),
            space.random_macro(rng, len(parent)) if kind >= 7 / 8 else (),
        ]
        mutant = edits[int(kind * len(edits))][: space.max_length]
        if len(mutant) >= MIN_LENGTH:
            yield mutant
