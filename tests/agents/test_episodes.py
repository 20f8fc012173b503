import itertools

import gymnasium as gym
import numpy as np
import pytest
from helpers import build, config_of, planned
from toys import Endless, Script

from longstride.agents.episodes import play_episodes
from longstride.agents.policy import Categorical, Gaussian
from longstride.exploration.bandit import Bandit
from longstride.exploration.settings import parse_explorer


def play(make, count, **options):
    with build(config_of(make), (), 0) as (config, learner):
        return play_episodes(config, learner.policy, count, **options)


def test_short_episodes_are_not_favoured():
    lengths = itertools.cycle([1, 100])
    episodes = play(lambda: Script([0] * next(lengths)), 40)
    assert sorted(len(episode.actions) for episode in episodes) == [1] * 20 + [100] * 20


def test_an_episode_that_would_never_end_is_cut():
    [episode] = play(Endless, 1, longest=50)
    assert (sum(episode.rewards), episode.terminated) == (50, False)


def test_a_bandit_hears_of_returns_before_most_of_its_picks(monkeypatch):
    calls = []
    monkeypatch.setattr(Bandit, "pick", lambda self: calls.append("pick") or 0)
    monkeypatch.setattr(Bandit, "update", lambda self, arm, value: calls.append("update"))
    made = config_of("deep-sea", "q")
    with build(made) as (config, trainer):
        play_episodes(config, trainer.policy, 100, explorer=parse_explorer("adaptive", ()).settings)
    assert calls.index("update") <= 4


def test_each_distribution_samples_around_its_mode():
    rng, box = np.random.default_rng(0), gym.spaces.Box(0, 4, (1,))
    categorical = Categorical(np.tile([0, np.log(3), -np.inf], (20_000, 1)))
    assert np.bincount(categorical.sample(rng)) / 20_000 == pytest.approx([0.25, 0.75], abs=0.01)
    assert categorical.mode()[0] == 1
    gaussian = Gaussian(np.full((20_000, 1), 0.5), np.full((20_000, 1), 2.0))
    assert (gaussian.sample(rng).mean(), gaussian.sample(rng).std()) == pytest.approx(
        (0.5, 2), abs=0.05
    )
    squashed = gaussian._replace(squashed_into=box)
    assert squashed.mode()[0, 0] == pytest.approx(2 + 2 * np.tanh(0.5))
    assert 0 < squashed.sample(rng).min() < squashed.sample(rng).max() < 4


@pytest.mark.parametrize(
    ("learner", "settings"),
    [("PPO", {}), ("PPO", {"use_sde": True}), ("SAC", {}), ("SAC", {"use_sde": True}), ("TD3", {})],
)
def test_a_policy_in_a_box_has_the_mode_that_stable_baselines3_predicts(learner, settings):
    plan = planned("train", env="Pendulum-v1", learner=f"sb3:{learner}", settings=settings)
    seen = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    with build(plan.configs[0]) as (config, trainer):
        theirs = trainer.model.predict(seen, deterministic=True)[0]
        assert trainer.policy.predict(seen).distribution.mode() == pytest.approx(theirs, abs=1e-6)
        [episode] = play_episodes(config, trainer.policy, 1, longest=5)
    assert np.shape(episode.actions) == (5, 1)
