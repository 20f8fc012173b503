"""Search for macros by Bayesian optimisation, with a Gaussian process of their expected scores.

Each training run goes to the macro for which one more score would most improve the final choice, as
measured by the knowledge gradient (Frazier et al. 2008). That can be an untried macro that
resembles the good ones, or a good macro again.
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
_MOST_MODELLED = 250  # the most macros in the model, whose cost is cubic in their number
_MOST_ENUMERATED = 1500  # In a space up to this size, every macro is a candidate.
# In a larger space, the candidates come from a few rounds of mutating the most promising macros.
_ROUNDS = 3
_PARENTS = 8
_MUTANTS_PER_ROUND = 600


class SurrogateSettings(Model):
    """The settings of the `surrogate` strategy.

    `batch_size` is the number of macros proposed at a time. `optimism` multiplies the model's
    uncertainty, so a larger value explores more.
    """

    batch_size: Annotated[int, Field(ge=1, le=MOST_BATCH_SIZE)] = BATCH_SIZE
    optimism: Annotated[float, Field(gt=0)] = 2.0


class MacroSurrogate:
    """A search strategy that models macros' scores, and proposes the most informative macros."""

    def __init__(self, space: SearchSpace, rng: np.random.Generator, **settings: float) -> None:
        self._space = space
        self._rng = rng
        self._settings = SurrogateSettings.model_validate(settings)
        self._scores: dict[Macro, list[float]] = defaultdict(list)
        # Macros whose runs all failed stay out of the model, since a crash is not a low score.
        self._scoreless: set[Macro] = set()
        # BLAS is held to one thread, since the number of threads would change the rounding.
        self._blas = ThreadpoolController()

    def ask(self) -> list[Macro]:
        known = self._untried(self._space.start_from)
        missing = self._settings.batch_size - len(known)
        if missing <= 0:
            return known
        if not self._scores:
            return known + self._initial_macros(missing)
        with self._blas.limit(limits=1, user_api="blas"):
            return self._pick_batch(*self._fit())

    def _initial_macros(self, count: int) -> list[Macro]:
        """Return `count` short macros to try before there are any scores.

        Each repeats one action and ends with a random one. The repeated actions differ as far as
        possible.
        """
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
        """Return the macros from which the next batch is picked.

        These are all macros of a small space. In a large space they are the tried macros, and
        mutants of the macros with the highest upper confidence bounds.
        """
        n, lengths = self._space.n_actions, range(MIN_LENGTH, self._space.max_length + 1)
        if (
            len(lengths) <= _MOST_ENUMERATED
            and sum(n**length for length in lengths[:12]) <= _MOST_ENUMERATED
        ):
            listed = [m for length in lengths for m in itertools.product(range(n), repeat=length)]
            return [listed[i] for i in self._rng.permutation(len(listed))]
        # Each round mutates the macros with the highest bounds so far, earlier mutants included.
        upper_bounds: dict[Macro, float] = {}
        new = tried
        for _ in range(_ROUNDS):
            means, variances, _ = posterior.predict(self._kernel_matrices(new, tried))
            upper_bounds |= zip(
                new, means + self._settings.optimism * np.sqrt(variances), strict=True
            )
            ranked = sorted(upper_bounds, key=lambda macro: -round(upper_bounds[macro], 6))
            mutants = _mutants(ranked[:_PARENTS], self._space, self._rng)
            new = list(dict.fromkeys(itertools.islice(mutants, _MUTANTS_PER_ROUND)))
        return list(dict.fromkeys([*upper_bounds, *new]))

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
            means, _, _ = posterior.predict(self._kernel_matrices(tried, tried))
            return tried[int(means.argmax())]

    def _untried(self, candidates: Iterable[Macro]) -> list[Macro]:
        return [c for c in candidates if c not in self._scores and c not in self._scoreless]

    def _kernel_matrices(self, rows: list[Macro], columns: list[Macro]) -> np.ndarray:
        all_features = features(rows + columns)
        split = len(rows)
        return kernels(all_features.take(slice(split)), all_features.take(slice(split, None)))

    def _standardised(self) -> dict[Macro, np.ndarray]:
        """Return each macro's scores, clipped from below and standardised over all runs."""
        all_scores = np.concatenate(list(self._scores.values()))
        scale = np.abs(all_scores).max() or 1.0
        # A very low score says little about which macro is best, but would swamp the differences
        # between the others. So the floor is as far below the lower quartile as the best is above.
        low, high = np.quantile(all_scores / scale, [0.25, 1])
        lowest = all_scores.min() / scale
        floor = max(lowest, low - (high - low)) if high > low else lowest
        clipped = np.maximum(all_scores / scale, floor)
        centre, std = clipped.mean(), clipped.std() if clipped.std() > 1e-13 else 1.0
        return {
            candidate: (np.maximum(np.divide(each, scale), floor) - centre) / std
            for candidate, each in self._scores.items()
        }

    def _fit(self) -> tuple[list[Macro], Posterior]:
        """Fit the Gaussian process, and return the macros that it models and the posterior."""
        scores = self._standardised()
        tried = list(scores)
        if len(tried) > _MOST_MODELLED:  # Half are the best macros, and the rest the latest.
            ranked = sorted(tried, key=lambda each: -scores[each].mean())
            best_then_latest = ranked[: _MOST_MODELLED // 2] + tried[::-1]
            tried = list(dict.fromkeys(best_then_latest))[:_MOST_MODELLED]
        matrices, weights = self._kernel_matrices(tried, tried), tuple(PRIOR_WEIGHTS.values())
        return tried, Posterior(matrices, [scores[each] for each in tried], weights)

    def _pick_batch(self, tried: list[Macro], posterior: Posterior) -> list[Macro]:
        """Pick the next batch of macros, one at a time, by the highest knowledge gradient."""
        candidates = [m for m in self._candidates(tried, posterior) if m not in self._scoreless]
        all_features = features(tried + candidates)
        candidate_features = all_features.take(slice(len(tried), None))
        to_tried = kernels(candidate_features, all_features.take(slice(len(tried))))
        means, variances, explained = posterior.predict(to_tried)
        batch = []
        for _ in range(self._settings.batch_size):
            # The standard deviation of the update that one run would make to each mean. The model
            # is only roughly right about candidates, so this is widened.
            update_stds = self._settings.optimism * variances / np.sqrt(variances + posterior.noise)
            pick = int(np.argmax(_log_knowledge_gradient(means, update_stds).round(6)))
            batch.append(candidates[pick])
            # The picked macro's score is not known yet, but the variance that it will remove is.
            picked_features = candidate_features.take(np.array([pick]))
            prior = posterior.prior_covariance(kernels(candidate_features, picked_features))
            covariances = prior[:, 0] - explained @ explained[pick]
            removed = covariances / np.sqrt(variances[pick] + posterior.noise)
            explained = np.column_stack([explained, removed])
            variances = (variances - removed**2).clip(min=0)
        return batch


def _log_knowledge_gradient(means: np.ndarray, update_stds: np.ndarray) -> np.ndarray:
    """Return the log of each candidate's knowledge gradient, the expected rise in the best mean.

    The rise is from one more score of that candidate, which would move only its own mean, by a
    normal update with the standard deviation in `update_stds`.
    """
    ranked = np.sort(means)[-2:]
    gaps = np.abs(means - np.where(means == ranked[-1], ranked[0], ranked[-1]))
    z = np.minimum(gaps / (update_stds + 1e-12), 1e3)
    # phi(z) - z (1 - Phi(z)), in a form that doesn't underflow
    tails = 1 - z * np.sqrt(np.pi / 2) * erfcx(z / np.sqrt(2))
    return np.log((update_stds + 1e-12) * tails) - z**2 / 2


def _mutants(parents: list[Macro], space: SearchSpace, rng: np.random.Generator) -> Iterator[Macro]:
    """Yield random mutations of the parents without end, taking the parents in turn.

    A mutation replaces, inserts, copies, appends or deletes one action, or rotates the macro. It
    may also give a macro that repeats one action, or a wholly random macro.
    """
    for parent in itertools.cycle(parents):
        edit_draw, position_draw, action_draw, copy_draw = rng.random(4)
        i, action = int(position_draw * len(parent)), int(action_draw * space.n_actions)
        edits = [
            (*parent[:i], action, *parent[i + 1 :]),
            (*parent[:i], action, *parent[i:]),
            (*parent[:i], parent[int(copy_draw * len(parent))], *parent[i:]),
            (*parent, action),
            parent[:i] + parent[i + 1 :],
            parent[i:] + parent[:i],
            (action,) * (MIN_LENGTH + i),
            space.random_macro(rng, len(parent)) if edit_draw >= 7 / 8 else (),
        ]
        mutant = edits[int(edit_draw * len(edits))][: space.max_length]
        if len(mutant) >= MIN_LENGTH:
            yield mutant
