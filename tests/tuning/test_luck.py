"""A return that comes from luck neither wins a bracket nor passes for a good agent."""

import statistics

import gymnasium as gym
import numpy as np
import pytest
from helpers import config_of
from toys import Dial, Strict

import longstride
from longstride.agents.episodes import play_episodes
from longstride.agents.random_policy import RandomPolicy
from longstride.runtime.record import Labels, Measures, Record
from longstride.tuning.race import Contender, Race
from longstride.tuning.recipe import Recipe

pytestmark = pytest.mark.usefixtures("in_this_process")


def contender(learner, returns, untrained):
    mean = statistics.fmean(returns)
    measures = Measures(
        score=mean,
        deployed_return=mean,
        deployed_episodes=list(enumerate(returns)),
        untrained_return=untrained,
    )
    record = Record(learner, Labels("race", "env", learner, ""), False, True, measures)
    return Contender(Recipe(learner), "plain", 1, records=[record])


@pytest.mark.parametrize(
    ("first", "other", "untrained", "winner"),
    [
        ([0] * 50, [1] + [0] * 49, 0, "ppo"),  # It stumbled on the goal once.
        ([0] * 50, [1] * 10 + [0] * 40, 0, "a2c"),
        ([0] * 50, [1] * 50, 1, "a2c"),  # It was as good untrained, but the first is far worse.
        ([1] * 44 + [0] * 6, [1] * 45 + [0] * 5, 0, "a2c"),  # Both learnt, so the score decides.
    ],
)
def test_the_first_entry_wins_if_the_leader_has_only_been_lucky(first, other, untrained, winner):
    contenders = [contender("ppo", first, 0), contender("a2c", other, untrained)]
    ranked = Race({}, {}, 2, "evaluation", 0)._final_ranking(contenders)
    assert (ranked[0].recipe.learner, len(ranked)) == (winner, 2)


class Switches(Dial):
    """Pays the sum of a digit from 0 to 1 and a digit from 0 to 4."""

    action_space = gym.spaces.MultiDiscrete([2, 5])

    def step(self, action):
        return np.zeros(1, np.float32), float(action.sum()), True, False, {}


@pytest.mark.parametrize(
    ("env", "expected"),
    [(Strict, 6 * 1), (Dial, -8 * (1 / 3 + 0.5**2)), (Switches, 0.5 + 2)],
    ids=["masks", "Box", "MultiDiscrete"],
)
def test_random_actions_earn_their_expected_return(env, expected):
    config = config_of(env, "sac" if env is Dial else "ppo")
    episodes = play_episodes(config, RandomPolicy(config), 1000)
    mean = statistics.fmean(sum(each.rewards) for each in episodes)
    assert mean == pytest.approx(expected, rel=0.05)


class Restless(gym.Env):
    """Pays 1 for changing the action, but doesn't show the last one. Episodes are 21 steps."""

    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return 0, {}

    def step(self, action):
        has_changed = bool(self.actions) and action != self.actions[-1]
        self.actions.append(action)
        is_near_the_end = len(self.actions) == 20
        return int(is_near_the_end), float(has_changed), len(self.actions) == 21, False, {}


def test_an_agent_that_beats_its_untrained_self_but_not_random_actions_is_called_poor():
    result = longstride.tune(Restless, learner="q", steps=4000, budget=2, confirm=0)
    assert result.agent_score == 1  # It can only know to change its action at the last step.
    words, _, earns = result.shortfalls[0].rstrip(".").rpartition(" ")
    assert words == "That is not clearly better than random actions, which earn"
    assert float(earns) == pytest.approx(20 / 2, abs=1)
