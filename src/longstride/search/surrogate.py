"""Bayesian optimisation: model every candidate's expected score, and train those that may be best.

Each run goes to the candidate where one more score would most improve the final choice: the
knowledge gradient (Frazier et al. 2008). That can be a new one like the good ones, or a good one
again.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import erfcx
from threadpoolctl import ThreadpoolController

from longstride.inputs import Model
from longstride.macros.parsing import Macro
from longstride.search.gaussian_process import Posterior
from longstride.search.kernels import PRIOR_WEIGHTS, features, kernels
from longstride.search.strategy import MIN_LENGTH, Scores, SearchSpace

BATCH_SIZE, MOST_BATCH_SIZE = 4, 1000
_MODELLED = 250  # the most candidates in the model, whose cost is cubic in them
_LISTED = 1500  # a space up to this size is searched whole
_SAMPLED = 600  # otherwise, this many candidates in each of a few rounds
_ROUNDS = 3
_PARENTS = 8


class SurrogateSettings(Model):
    batch_size: Annotated[int, Field(ge=1, le=MOST_BATCH_SIZE)] = BATCH_SIZE
    optimism: Annotated[float, Field(gt=0)] = 2.0


class MacroSurrogate:
    def __init__(self, space: SearchSpace, rng: np.random.Generator, **settings: float) -> None:
        self._space = space
        self._rng = rng
        self._settings = SurrogateSettings.model_validate(settings)
        self._scores: dict[Macro, list[float]] = defaultdict(list)
        self._scoreless: set[Macro] = set()  # kept out of the model, since a crash is no low score
        self._blas = ThreadpoolController()  # its thread count would change the bits

    def ask(self) -> list[Macro]:
        known = self._untried(self._space.start_from)
        missing = self._settings.batch_size - len(known)
        if missing <= 0:
            return known
        return self._propose() if self._scores else known + self._opening(missing)

    def _opening(self, count: int) -> list[Macro]:
        """Return short macros that between them use as many of the actions as they can."""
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
            means, variances, _ = posterior.predict(self._kernel_matrices(new, tried))
            bounds |= zip(new, means + self._settings.optimism * np.sqrt(variances), strict=True)
            parents = sorted(bounds, key=lambda macro: -round(bounds[macro], 6))[:_PARENTS]
            new = list(
                dict.fromkeys(itertools.islice(mutants(parents, self._space, self._rng), _SAMPLED))
            )
        return list(dict.fromkeys([*bounds, *new]))

    def tell(self, candidates: Sequence[Macro], scores: Scores) -> None:
        for candidate, score in zip(candidates, scores, strict=True):
            if score is not None:
                self._scores[candidate].append(score)
        self._scoreless = self._scoreless.union(candidates) - self._scores.keys()

    def best(self) -> Macro | None:
        """Return the trained macro with the highest posterior mean."""
        if not self._scores:
            return None
        with self._blas.limit(limits=1, user_api="blas"):
            tried, posterior = self._fit()
            return tried[int(posterior.predict(self._kernel_matrices(tried, tried))[0].argmax())]

    def _untried(self, candidates: Iterable[Macro]) -> list[Macro]:
        return [c for c in candidates if c not in self._scores and c not in self._scoreless]

    def _kernel_matrices(self, these: list[Macro], those: list[Macro]) -> np.ndarray:
        described = features(these + those)
        split = len(these)
        return kernels(described.take(slice(split)), described.take(slice(split, None)))

    def _standardised(self) -> dict[Macro, np.ndarray]:
        every = np.concatenate(list(self._scores.values()))
        size = np.abs(every).max() or 1.0
        # A disaster says little about which is best, but would swamp the other differences.
        low, high = np.quantile(every / size, [0.25, 1])
        floor = max(every.min() / size, low - (high - low)) if high > low else every.min() / size
        clipped = np.maximum(every / size, floor)
        centre, std = clipped.mean(), clipped.std() if clipped.std() > 1e-13 else 1.0
        return {
            candidate: (np.maximum(np.divide(each, size), floor) - centre) / std
            for candidate, each in self._scores.items()
        }

    def _fit(self) -> tuple[list[Macro], Posterior]:
        scores = self._standardised()
        tried = list(scores)
        if len(tried) > _MODELLED:  # the best, and the latest
            ranked = sorted(tried, key=lambda each: -scores[each].mean())
            tried = list(dict.fromkeys(ranked[: _MODELLED // 2] + tried[::-1]))[:_MODELLED]
        matrices, weights = self._kernel_matrices(tried, tried), tuple(PRIOR_WEIGHTS.values())
        return tried, Posterior(matrices, [scores[each] for each in tried], weights)

    def _propose(self) -> list[Macro]:
        with self._blas.limit(limits=1, user_api="blas"):
            return self._batch(*self._fit())

    def _batch(self, tried: list[Macro], posterior: Posterior) -> list[Macro]:
        candidates = [m for m in self._candidates(tried, posterior) if m not in self._scoreless]
        described = features(tried + candidates)
        offered = described.take(slice(len(tried), None))
        to_tried = kernels(offered, described.take(slice(len(tried))))
        means, variances, explained = posterior.predict(to_tried)
        batch = []
        for _ in range(self._settings.batch_size):
            # The standard deviation of the update that one run would make to each mean. The model
            # is only roughly right about candidates, so this is widened.
            update_stds = self._settings.optimism * variances / np.sqrt(variances + posterior.noise)
            pick = int(np.argmax(_log_knowledge_gradient(means, update_stds).round(6)))
            batch.append(candidates[pick])
            # Its score is not known yet, but how much variance it will remove is.
            prior = posterior.prior_covariance(kernels(offered, offered.take(np.array([pick]))))
            covariances = prior[:, 0] - explained @ explained[pick]
            removed = covariances / np.sqrt(variances[pick] + posterior.noise)
            explained = np.column_stack([explained, removed])
            variances = (variances - removed**2).clip(min=0)
        return batch


def _log_knowledge_gradient(means: np.ndarray, update_stds: np.ndarray) -> np.ndarray:
    """Return log E[the rise of the highest mean], if each mean in turn had a normal update."""
    ranked = np.sort(means)[-2:]
    gaps = np.abs(means - np.where(means == ranked[-1], ranked[0], ranked[-1]))
    z = np.minimum(gaps / (update_stds + 1e-12), 1e3)
    # phi(z) - z (1 - Phi(z)), in a form that doesn't underflow
    tails = 1 - z * np.sqrt(np.pi / 2) * erfcx(z / np.sqrt(2))
    return np.log((update_stds + 1e-12) * tails) - z**2 / 2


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
