import numpy as np
import pytest
from helpers import config_of, planned, run_trial
from scipy import stats
from toys import Script

import longstride
from longstride.agents.actor_critic import sample
from longstride.exploration import novelty
from longstride.exploration.noise import Noise
from longstride.exploration.settings import parse_explorer


def test_persistent_noise_is_kept_and_each_step_still_has_the_policys_distribution():
    explorer = parse_explorer("persistent:duration=4", ()).settings
    noise, n = Noise((4000, 3, 1), explorer, np.random.default_rng(0)), 4000
    outputs = np.float32([[*np.log([0.2, 0.3, 0.5]), 2, 0, np.log(3)]] * n)
    ends, drawn = np.arange(n) < 1000, []
    for each in noise.draws(6):
        choices, points = sample(outputs, np.ones((n, 3), bool), each, np.array([0, 3]))
        assert np.bincount(choices[:, 0]) / n == pytest.approx([0.2, 0.3, 0.5], abs=0.03)
        assert stats.kstest(points[:, 0], stats.norm(2, 3).cdf).pvalue > 0.001
        drawn.append(points[:, 0])
        noise.observe(ends)
    assert (np.diff(drawn, axis=0) == 0).mean(axis=1).tolist() == [0.75, 0.75, 0.75, 0, 0.75]


def test_persistent_noise_is_for_policy_gradients_whose_baseline_has_none():
    plan = planned("compare", envs="maze", learner="ppo", explore="persistent")
    assert [bool(each.explorer) for each in plan.configs[:2]] == [False, True]
    with pytest.raises(longstride.InputError, match="Use a2c, ppo or curiosity"):
        longstride.train("maze", learner="q", explore="persistent")
    with pytest.raises(longstride.InputError, match="for training"):
        planned("behavior", envs="maze", explore=["persistent"])


KINDS = {
    "discrete": np.eye(4, dtype=np.float32),
    "continuous": np.random.default_rng(0).normal(0, 1e-3, (4, 20)),
    "pixels": np.random.default_rng(0).integers(256, size=(4, 1, 20, 20), dtype=np.uint8),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_bonus_is_for_what_is_new_in_the_episode(kind):
    states, bonus = KINDS[kind], novelty.EpisodicNovelty(1, 0.5)
    for i in range(1100):  # by when the cells have settled
        bonus.bonuses(states[[0]], states[[i % 4]], np.ones(1))
    path, ends = [0, 1, 0, 2, 1, 2, 1], [0, 0, 0, 0, 1, 0]
    paid = [
        bonus.bonuses(states[[a]], states[[b]], [end])[0]
        for a, b, end in zip(path, path[1:], ends, strict=False)
    ]
    assert paid == [0.5, 0, 0.5, 0, 0, 0.5]


def test_nearby_points_share_a_cell_and_an_endless_episode_has_bounded_memory(monkeypatch):
    cells, points = novelty.Cells(), np.random.default_rng(0).normal(size=(500, 2))
    assert 30 < len(set(cells.of(points))) < 150
    monkeypatch.setattr(novelty, "_MOST_REMEMBERED", 10)
    bonus = novelty.EpisodicNovelty(1, 1.0)
    for i in range(100):
        bonus.bonuses(np.array([[i]]), np.array([[i + 1]]), np.zeros(1))
    assert len(bonus._seen[0]) == 10


@pytest.mark.parametrize("learner", ["a2c", "ppo", "curiosity", "dqn", "q"])
def test_the_learner_gets_the_bonus_and_no_score_does(learner):
    with config_of("deep-sea", learner, novelty=7).open([0]) as executor:
        step = executor.step(np.zeros(1, int))
    assert (step.rewards, step.raw_rewards) == (7, 0)
    if learner != "q":
        result = run_trial(lambda: Script([0, 0]), learner, 200, novelty=7)
        assert result["score"] == result["deployed_return"] == 0


def test_the_mode_novelty_gets_further_along_a_chain_than_random_actions():
    def furthest(name):
        explorer, place, most = longstride.make_explorer(name, 1, 4), 0, 0
        for _ in range(3000):
            [action], _ = explorer.select([0], observations=[[place]])
            explorer.observe([0], [False])
            most = max(most, place := max(0, place + 1 if action == 3 else place - 1))
        return most

    assert furthest("switching:mode=novelty,rate=1") > 3 * furthest("switching:rate=1")
    with pytest.raises(longstride.InputError, match="observations"):
        longstride.make_explorer("switching:mode=novelty", 1, 2).select([0])


@pytest.mark.parametrize("learner", ["q", "sb3:DQN"])
def test_learners_give_the_mode_novelty_their_observations(learner):
    result = run_trial("FrozenLake-v1", learner, 600, explore="switching:mode=novelty,share=0.5")
    assert result["explore_share"] > 0.1
