"""The default search: model the worth of all macros, and train those that may be the best.

Each run goes to the macro where one more score would most improve the final choice: the knowledge
gradient (Frazier et al. 2008). That can be a new macro like the good ones, or a good one again.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import erfcx
from threadpoolctl import ThreadpoolController

from longstride.inputs import Model
from longstride.macros.parsing import Macro
from longstride.search.model import Posterior
from longstride.search.similarity import features, kernels
from longstride.search.strategy import MIN_LENGTH, Scores, SearchSpace

_LISTED = 1500  # a space up to this size is searched whole
_SAMPLED = 600  # otherwise, this many candidates in each of a few rounds
_ROUNDS = 3
_PARENTS = 8
_MODELLED = 250  # the most macros in the model, whose cost is cubic in them


class SurrogateSettings(Model):
    batch_size: Annotated[int, Field(ge=1, le=1000)] = 4
    optimism: Annotated[float, Field(gt=0)] = 2.0


class Surrogate:
    def __init__(self, space: SearchSpace, rng: np.random.Generator, **settings: float) -> None:
        self._space = space
        self._rng = rng
        self._settings = SurrogateSettings.model_validate(settings)
        self._scores: dict[Macro, list[float]] = defaultdict(list)
        self._scoreless: set[Macro] = set()  # kept out of the model, since a crash is no low score
        self._blas = ThreadpoolController()  # its thread count would change the bits

    def ask(self) -> list[Macro]:
        told = self._scoreless | self._scores.keys()
        known = [macro for macro in self._space.start_from if macro not in told]
        missing = self._settings.batch_size - len(known)
        if missing <= 0:
            return known
        if not self._scores:
            return known + self._opening(missing)
        with self._blas.limit(limits=1, user_api="blas"):
            return self._propose(*self._fit())

    def tell(self, macros: Sequence[Macro], scores: Scores) -> None:
        for macro, score in zip(macros, scores, strict=True):
            if score is not None:
                self._scores[macro].append(score)
        self._scoreless = self._scoreless.union(macros) - self._scores.keys()

    def best(self) -> Macro | None:
        """The macro with the highest estimated worth, among those that have a score."""
        if not self._scores:
            return None
        with self._blas.limit(limits=1, user_api="blas"):
            tried, posterior = self._fit()
            means = posterior.predict(_similarities(tried, tried))[0]
        return tried[int(np.argmax(means))]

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

    def _fit(self) -> tuple[list[Macro], Posterior]:
        every = np.concatenate(list(self._scores.values()))
        size = np.abs(every).max() or 1.0
        # A disaster says little about which macro is best, but would swamp the other differences.
        low, high = np.quantile(every / size, [0.25, 1])
        floor = max(every.min() / size, low - (high - low)) if high > low else every.min() / size
        clipped = np.maximum(every / size, floor)
        centre, spread = clipped.mean(), clipped.std() if clipped.std() > 1e-13 else 1.0
        scores = {
            macro: (np.maximum(np.divide(each, size), floor) - centre) / spread
            for macro, each in self._scores.items()
        }
        tried = list(scores)
        if len(tried) > _MODELLED:  # the best, and the latest
            ranked = sorted(tried, key=lambda macro: -scores[macro].mean())
            tried = list(dict.fromkeys(ranked[: _MODELLED // 2] + tried[::-1]))[:_MODELLED]
        return tried, Posterior(_similarities(tried, tried), [scores[macro] for macro in tried])

    def _propose(self, tried: list[Macro], posterior: Posterior) -> list[Macro]:
        candidates = [m for m in self._candidates(tried, posterior) if m not in self._scoreless]
        described = features(tried + candidates)
        offered = described.take(slice(len(tried), None))
        to_tried = kernels(offered, described.take(slice(len(tried))))
        means, variances, explained = posterior.predict(to_tried)
        batch = []
        for _ in range(self._settings.batch_size):
            # How far one run could move each estimate. The model is only roughly right about
            # macros, so this is widened.
            swings = self._settings.optimism * variances / np.sqrt(variances + posterior.noise)
            pick = int(np.argmax(_log_knowledge_gradient(means, swings).round(6)))
            batch.append(candidates[pick])
            # Its score is not known yet, but how much doubt it will remove is.
            prior = posterior.prior_covariance(kernels(offered, offered.take(np.array([pick]))))
            shared = prior[:, 0] - explained @ explained[pick]
            removed = shared / np.sqrt(variances[pick] + posterior.noise)
            explained = np.column_stack([explained, removed])
            variances = (variances - removed**2).clip(min=0)
        return batch

    def _candidates(self, tried: list[Macro], posterior: Posterior) -> list[Macro]:
        n, lengths = self._space.n_actions, range(MIN_LENGTH, self._space.max_length + 1)
        if len(lengths) <= _LISTED and sum(n**length for length in lengths[:12]) <= _LISTED:
            listed = [m for length in lengths for m in itertools.product(range(n), repeat=length)]
            return [listed[i] for i in self._rng.permutation(len(listed))]
        # Climb: mutate the macros with the best bounds, and again the best of the mutants.
        bounds: dict[Macro, float] = {}
        new = tried
        for _ in range(_ROUNDS):
            means, variances, _ = posterior.predict(_similarities(new, tried))
            bounds |= zip(new, means + self._settings.optimism * np.sqrt(variances), strict=True)
            parents = sorted(bounds, key=lambda macro: -round(bounds[macro], 6))[:_PARENTS]
            new = list(dict.fromkeys(itertools.islice(self._mutants(parents), _SAMPLED)))
        return list(dict.fromkeys([*bounds, *new]))

    def _mutants(self, parents: list[Macro]) -> Iterator[Macro]:
        for parent in itertools.cycle(parents):
            kind, where, which, own = self._rng.random(4)
            i, action = int(where * len(parent)), int(which * self._space.n_actions)
            edits = [
                (*parent[:i], action, *parent[i + 1 :]),
                (*parent[:i], action, *parent[i:]),
                (*parent[:i], parent[int(own * len(parent))], *parent[i:]),
                (*parent, action),
                parent[:i] + parent[i + 1 :],
                parent[i:] + parent[:i],
                (action,) * (MIN_LENGTH + i),
                self._space.random_macro(self._rng, len(parent)) if kind >= 7 / 8 else (),
            ]
            mutant = edits[int(kind * len(edits))][: self._space.max_length]
            if len(mutant) >= MIN_LENGTH:
                yield mutant


def _log_knowledge_gradient(means: np.ndarray, swings: np.ndarray) -> np.ndarray:
    """log E[the rise of the highest mean], if each mean in turn moved by a normal swing."""
    ranked = np.sort(means)[-2:]
    gaps = np.abs(means - np.where(means == ranked[-1], ranked[0], ranked[-1]))
    z = np.minimum(gaps / (swings + 1e-12), 1e3)
    # phi(z) - z (1 - Phi(z)), in a form that doesn't underflow
    tails = 1 - z * np.sqrt(np.pi / 2) * erfcx(z / np.sqrt(2))
    return np.log((swings + 1e-12) * tails) - z**2 / 2


def _similarities(macros: list[Macro], others: list[Macro]) -> np.ndarray:
    described = features(macros + others)
    return kernels(described.take(slice(len(macros))), described.take(slice(len(macros), None)))
