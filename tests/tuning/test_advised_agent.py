"""What `tune` advises, and the agent and the recipe that it hands over."""

import dataclasses
import statistics
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from helpers import planned
from toys import Match

import longstride
from longstride.deploy.saved import agent_trial
from longstride.runtime.folder import open_run
from longstride.runtime.record import Measures, with_role
from longstride.tuning.result import read

pytestmark = pytest.mark.usefixtures("in_this_process")


class Trail(gym.Env):
    """Pays 1 at the end of a path of right actions. A wrong one leads back to its start."""

    def __init__(self, actions):
        self.actions = actions
        self.observation_space = gym.spaces.Discrete(len(actions) + 1)
        self.action_space = gym.spaces.Discrete(max(actions) + 1)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place = self.place + 1 if action == self.actions[self.place] else 0
        is_done = self.place == len(self.actions)
        return self.place, float(is_done), is_done, False, {}


def corridor(length=20):
    """Single steps hardly ever reach the end at random, and holds often do."""
    return gym.wrappers.TimeLimit(Trail([1] * length), 2 * length + 8)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    settings = {"gamma": 0.8, "n_envs": 2}
    return longstride.tune(corridor, learner="q", settings=settings, steps=4000, budget=9, out=out)


def test_the_scores_are_means_over_fresh_seeds_and_the_agent_is_the_best_of_them(tuned):
    records = open_run(tuned.folder).records

    def mean(role, measure="deployed_return"):
        return statistics.fmean(getattr(e.measures, measure) for e in with_role(records, role))

    assert (tuned.advice, tuned.baseline_score) == ("use", mean("baseline"))
    assert tuned.score == pytest.approx(mean("confirm"))
    assert tuned.agent_score == 1 > tuned.score > 0.8
    [defaults] = [
        e
        for e in records
        if (e.labels.variant, e.labels.steps) == ("q", 4000) and e.labels.role == "race"
    ]
    assert tuned.default_score == defaults.measures.deployed_return
    assert tuned.untrained_score == mean("confirm", "untrained_return") < 1
    assert tuned.agent in [each.key for each in with_role(records, "confirm")]
    agent, env, state = longstride.load_agent(tuned), corridor(), None
    seen, _ = env.reset()
    for _ in range(20):
        action, state = agent.predict(seen, state)
        seen, reward, *_ = env.step(action)
    assert reward == 1


def test_settings_that_were_given_stay_fixed(tuned):
    run = open_run(tuned.folder)
    used = [run.folder.trial(each.key).spec["settings"] for each in run.records[:-1]]
    assert {each["gamma"] for each in used} == {tuned.settings["gamma"]} == {0.8}
    assert len({each["learning_rate"] for each in used}) > 1


@pytest.mark.parametrize(
    ("curve", "untrained", "plain_curve", "advice", "words"),
    [
        pytest.param([9] * 10, 0, [0] * 9 + [8], "use", "Use", id="sooner"),
        pytest.param([9] * 9 + [7], 0, [0] * 9 + [9], "keep-plain", "ends lower", id="lower"),
        pytest.param([9] * 10, 9, [0] * 9 + [9], "keep-plain", "no learning", id="born with it"),
        pytest.param([9] * 10, 9, [0] * 10, "more-steps", "no learning", id="nobody learns"),
    ],
)
def test_use_needs_learning_and_an_end_that_is_not_lower(
    tuned, curve, untrained, plain_curve, advice, words
):
    def rewritten(record):
        sides = {"confirm": (untrained, curve), "baseline": (0, plain_curve)}
        if record.labels.role not in sides:
            return record
        start, points = sides[record.labels.role]
        start, *points = np.add([start, *points], record.labels.seed % 10 / 100).tolist()
        ends = dict.fromkeys(["score", "deployed_return"], points[-1])
        new = dataclasses.replace(record.measures, curve=points, untrained_return=start, **ends)
        return dataclasses.replace(record, measures=new)

    run = open_run(tuned.folder)
    result = read(dataclasses.replace(run, records=list(map(rewritten, run.records))))
    assert (result.verdict, result.advice) == ("helps", advice)
    assert words in result.reason
    assert (result.score == result.baseline_score) == (advice != "use")


def test_holds_that_only_walk_further_at_random_are_not_advised():
    frozen = {"learning_rate": 1e-12, "n_envs": 4}
    study = {"learner": "a2c", "env_args": {"length": 16}, "steps": 800, "budget": 14}
    result = longstride.tune(corridor, **study, settings=frozen)
    assert (
        max(
            each.measures.training_curve[-1]
            for each in with_role(open_run(result.folder).records, "race")
        )
        > 0.5
    )
    assert result.advice != "use"


def test_a_macro_that_is_the_whole_answer_is_not_chosen():
    code = [2, 0, 1, 1, 2, 0]
    lock = gym.wrappers.TimeLimit(Trail(code), len(code))
    study = {"learner": "q", "steps": 1500, "budget": 7, "confirm": 0, "demos": [code] * 3}
    result = longstride.tune(lambda: lock, **study, settings={"n_envs": 1})
    env = longstride.wrap(lock, result.variant or {})
    assert not any(env.reset() and env.step(action)[1] for action in range(env.action_space.n))


def test_train_takes_the_whole_recipe_from_the_folder(tuned):
    def spec_of(result, key=None):
        run = open_run(result.folder)
        return run.folder.trial(key or run.records[0].key).spec | {"seed": None}

    advised = spec_of(tuned, tuned.agent)
    assert spec_of(longstride.train(corridor, variant=tuned.folder)) == advised
    longer = longstride.train(corridor, variant=tuned, steps=4800, settings={"gamma": 0.7})
    changes = {"steps": 4800, "settings": advised["settings"] | {"gamma": 0.7}}
    assert spec_of(longer) == advised | changes


def test_the_recipe_has_the_preparation_and_no_variant_that_was_not_advised():
    study = {"env_args": {"max_episode_steps": 10}, "actions": 5, "rescale": True}
    study |= {"learner": "a2c", "steps": 320, "budget": 4, "confirm": 0}
    result = longstride.tune("Pendulum-v1", **study, workers=1)
    [again] = planned("train", env="Pendulum-v1", variant=result.folder).configs
    assert again.env.preprocessing.to_json() == result.wrapping["preparation"]
    assert (again.env.args, again.steps) == (study["env_args"], 320)
    assert not again.variant.has_strides


@pytest.mark.parametrize(("bound", "size"), [(1000, 1), (0.001, 0.001)])
def test_observations_are_scaled_by_what_is_seen_and_not_by_their_bounds(bound, size):
    def make():
        return Match(gym.spaces.Box(-bound, bound, (1,)), np.float32([[-size], [size]]))

    result = longstride.tune(make, learner="a2c", steps=800, budget=2, confirm=0, workers=1)
    assert result.default_score == 4
    assert abs(longstride.wrap(make(), result).reset(seed=0)[0]) == pytest.approx(size)
    assert longstride.train(make, variant=result.folder).score == 4


def test_a_crash_counts_against_the_variant():
    study = {"learner": "q", "settings": {"gamma": 0.8, "n_envs": 2}, "steps": 4000, "budget": 9}
    whole = longstride.tune(corridor, **study, confirm=7, workers=1)
    assert whole.advice == "use"
    run = open_run(whole.folder)
    first = with_role(run.records, "confirm")[0]
    crashed = dataclasses.replace(first, is_finished=False, measures=Measures(), error="KeyError")
    result = read(
        dataclasses.replace(run, records=[crashed if e is first else e for e in run.records])
    )
    assert (result.verdict, result.advice) == ("helps", "keep-plain")
    assert "crashed" in result.reason


def test_the_agent_is_scored_on_episodes_that_did_not_choose_it(tuned):
    *earlier, scored = open_run(tuned.folder).records
    assert scored.measures.env_steps == 0
    seeds = [{seed for seed, _ in each.measures.deployed_episodes} for each in (scored, *earlier)]
    assert (tuned.agent_score, tuned.agent_steps >= 4000) == (scored.measures.deployed_return, True)
    assert seeds[0].isdisjoint(set().union(*seeds[1:]) - {None})


def test_a_larger_study_that_is_interrupted_leaves_the_agent_and_makes_discarded_states_again(
    monkeypatch,
):
    study = {"learner": "q", "steps": 600, "confirm": 0, "workers": 1}
    first = longstride.tune("FrozenLake-v1", **study, budget=3, out="run")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("longstride.tuning.race.promoted", mock.Mock(side_effect=KeyboardInterrupt))
        longstride.tune("FrozenLake-v1", **study, budget=8, out="run")
    assert agent_trial(open_run(first.folder)).key == first.agent
    longstride.load_agent("run")
    extended, fresh = (
        longstride.tune("FrozenLake-v1", **study, budget=8, out=out) for out in ("run", "new")
    )
    assert (extended.agent, extended.agent_score) == (fresh.agent, fresh.agent_score)


def test_a_huge_penalty_that_no_trained_agent_pays_hides_no_gain():
    class Shop(Match):
        def step(self, action):
            observation, _, *rest = super().step(0)
            return observation, [-1e4, 1.0, 1.5][action], *rest

    def make():
        env = Shop(gym.spaces.Discrete(2), [0, 1])
        env.action_space = gym.spaces.Discrete(3)
        return env

    def learner(make_env, steps, seed):
        """It finds the best action only with strides."""
        env = make_env()
        action = 2 if env.action_space.n > 3 else 1
        while True:
            env.reset()
            while not any(env.step(action)[2:4]):
                pass
            yield lambda observation: action

    result = longstride.tune(make, learner=learner, steps=200, workers=1)
    assert (result.advice, result.score, result.baseline_score) == ("use", 6, 4)
