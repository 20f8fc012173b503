import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import search

import longstride
from longstride.runtime.folder import RunFolder
from longstride.search.gaussian_process import Posterior
from longstride.search.kernels import PRIOR_WEIGHTS, features, kernels
from longstride.search.strategy import SearchSpace
from longstride.search.surrogate import MacroSurrogate

MACROS = [macro for n in (2, 3, 4) for macro in itertools.product(range(3), repeat=n)]


def test_every_kernel_is_a_correlation_matrix():
    for matrix in kernels(features(MACROS), features(MACROS)):
        assert np.diag(matrix) == pytest.approx(1)
        assert np.linalg.eigvalsh(matrix).min() > -1e-9


def test_the_posterior_is_the_textbook_one_on_the_single_runs():
    rng, similarities = np.random.default_rng(0), kernels(features(MACROS), features(MACROS))
    scores = [rng.normal(size=n) for n in (1, 3, 2, 1, 4)]
    posterior = Posterior(similarities[:, :5, :5], scores, [*PRIOR_WEIGHTS.values()])
    means, variances, _ = posterior.predict(similarities[:, :, :5])

    prior, runs = posterior.prior_covariance(similarities), np.repeat(range(5), (1, 3, 2, 1, 4))
    gains = prior[:, runs] @ np.linalg.inv(prior[runs][:, runs] + posterior.noise * np.eye(11))
    assert means == pytest.approx(gains @ np.concatenate(scores))
    assert variances == pytest.approx(np.diag(prior - gains @ prior[runs]))


def test_the_noise_is_learnt_from_repeats():
    rng, similarities = (
        np.random.default_rng(0),
        kernels(features(MACROS[:8]), features(MACROS[:8])),
    )
    for noise in (0.1, 1):
        scores = [rng.normal(worth, noise, 50) for worth in rng.normal(size=8)]
        assert Posterior(similarities, scores, [*PRIOR_WEIGHTS.values()]).noise == pytest.approx(
            noise**2, rel=0.25
        )


def test_a_macro_that_is_good_often_beats_one_lucky_run():
    strategy = MacroSurrogate(SearchSpace(3, 4), np.random.default_rng(0))
    strategy.tell([(0, 0, 1)] * 6, [9, 3, 9, 8, 9, 4])
    strategy.tell([(2, 2), (2, 1), (1, 2), (2, 2, 2), (2, 2, 1)], [0, -2, 1, -1, 9.5])
    assert strategy.best() == (0, 0, 1)


def test_a_crash_is_not_held_against_similar_macros_and_is_not_asked_for_again():
    strategy = MacroSurrogate(SearchSpace(3, 4), np.random.default_rng(0), batch_size=50)
    strategy.tell([(0, 0, 0), (1, 1, 1), (2, 2), (2, 1), (0, 0, 0, 0)], [1, 0.9, 0.2, 0.3, None])
    assert strategy.best() == (0, 0, 0)
    assert (0, 0, 0, 0) not in strategy.ask()


def noisy_search(space, budget, worth):
    rng, asked = np.random.default_rng(0), []

    def evaluate(macros):
        asked.extend(macros)
        return [worth(macro) + rng.normal(0, 0.3) for macro in macros]

    return search(MacroSurrogate(space, rng), space, budget, evaluate), Counter(asked)


def test_it_climbs_in_a_space_too_large_to_list():
    def worth(macro):
        return min(macro.count(7), 4) + (11 in macro) - 0.2 * len(macro)

    assert worth(noisy_search(SearchSpace(18, 12), 60, worth)[0]) > 2.5


def test_it_trains_close_rivals_again_and_not_the_hopeless():
    winner, runs = noisy_search(SearchSpace(2, 2), 24, lambda macro: 3 * macro[0])
    assert winner[0] == 1
    assert runs[1, 0] + runs[1, 1] >= 20


def test_where_no_macro_has_any_effect_helps_is_rare():
    def fitness(macro, seed):
        return np.random.default_rng([seed, *macro, 9]).lognormal()

    found = [
        longstride.optimize(fitness, 3, budget=8, max_length=3, seed=seed, progress=False)
        for seed in range(200)
    ]
    assert np.mean([each.verdict == "helps" for each in found]) <= 0.05


def test_the_batch_size_is_a_setting_and_known_macros_are_checked():
    options = {"budget": 9, "confirm": 0, "settings": {"surrogate.batch_size": 3}}
    longstride.optimize(lambda macro, seed: sum(macro), 3, start_from="2,1", out="run", **options)
    plan = RunFolder(Path("run")).records()
    assert [record.labels.batch for record in plan] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert plan[0].labels.macro == "2,1"
    with pytest.raises(longstride.InputError, match="has 3 actions"):
        longstride.optimize(lambda macro, seed: 0, 3, start_from="2,1,1", max_length=2)
