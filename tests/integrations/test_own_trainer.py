"""A generator function as the learner."""

import functools
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import TAXI, command_json

import longstride
from longstride.runtime.folder import open_run

EVALUATION = {"score": "evaluation"}


class Echo(gym.Env):
    """It pays its action, in episodes of four steps."""

    observation_space, action_space, max_steps = Discrete(1), Box(0, 1e5, (1,)), 4

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, float(action[0]) / 4, False, self.time == 4, {}


def counting(make_env, steps, seed, every=30, taken=None):
    """Its policy earns the number of primitive steps that it has learnt from."""
    envs, count, learnt = [make_env(), make_env()], 0, np.zeros(1)
    for env in envs:
        env.reset()
    yield lambda observation: learnt
    while True:
        for env in envs:
            try:
                *_, truncated, info = env.step(np.zeros(1))
            except Exception:
                continue
            if truncated:
                env.reset()
            count += info["env_steps"]
            Path("taken").write_text(str(count))
        if count % every == 0:
            learnt[0] = count
            yield lambda observation: learnt


def measures_of(result):
    return open_run(result.folder).records[0].measures


@pytest.mark.parametrize("repeat", [1, 2])
def test_a_point_scores_the_last_policy_that_took_no_more_steps(repeat):
    settings = EVALUATION | {"every": 60}
    result = longstride.train(Echo, learner=counting, steps=1000, repeat=repeat, settings=settings)
    measures = measures_of(result)
    assert list(measures.curve) == [point // 60 * 60 for point in range(100, 1001, 100)]
    assert (measures.untrained_return, result.deployed_return) == (0, 960)
    assert int(Path("taken").read_text()) == result.env_steps == 1000
    assert (result.decisions, result.episodes) == (1000 // repeat, 250)


def test_a_simulator_that_allows_one_instance_is_still_evaluated():
    class Single(Echo):
        is_open = False

        def __init__(self):
            assert not Single.is_open
            Single.is_open = True

        def close(self):
            Single.is_open = False

    def learner(make_env, steps, seed):
        env = make_env()
        while env.reset() and env.step(np.zeros(1)):
            yield lambda observation: [7]

    assert longstride.train(Single, learner=learner, steps=40, settings=EVALUATION).score == 7


def test_evaluation_changes_nothing_in_training_and_runs_share_no_seed():
    def learner(make_env, steps, seed):
        env = make_env()
        seen.append([env.reset(seed=seed + i)[0].tolist() for i in range(2)])
        while True:
            if any(env.step(np.random.randint(2))[2:4]):
                env.reset()
            yield lambda observation: np.random.randint(2)

    seen = []
    runs = [
        longstride.train("CartPole-v1", learner=learner, steps=300, settings={"score": score})
        for score in ("final", "evaluation")
    ]
    assert list(measures_of(runs[0]).curve) == list(measures_of(runs[1]).training_curve)
    assert seen[0] == seen[1] and seen[0][0] != seen[0][1]


def test_a_model_is_played_with_its_own_statistics_memory_and_masks():
    class Model:
        def predict(self, observation, state=None, deterministic=False, action_masks=None):
            assert observation == "normalised" and action_masks.shape == (6,)
            ages.append(state or 0)
            return action_masks.argmax(), (state or 0) + 1

        def get_vec_normalize_env(self):
            return type("Statistics", (), {"normalize_obs": lambda *_: "normalised"})()

    def learner(make_env, steps, seed):
        env = make_env()
        while env.reset() and env.step(env.action_masks().argmax()):
            yield Model()

    ages = []
    longstride.train(TAXI, learner=learner, steps=20, env_args={"max_episode_steps": 3})
    assert ages[:6] == [0, 1, 2] * 2


def never_yields(make_env, steps, seed):
    env = make_env()
    while env.reset():
        env.step(0)
    yield


def own_environment(make_env, steps, seed):
    while True:
        yield lambda observation: 0


def forks(make_env, steps, seed):
    yield gym.vector.AsyncVectorEnv([make_env], context="fork").reset()


def spawns(make_env, steps, seed):
    yield gym.vector.AsyncVectorEnv([make_env], context="spawn").reset()


def raises(make_env, steps, seed):
    yield 1 / 0


def yields_nothing(make_env, steps, seed):
    yield


@pytest.mark.parametrize(
    ("learner", "words"),
    [
        (never_yields, "yielded no policy within its 50 steps"),
        (own_environment, "takes no steps in an environment from make_env"),
        (forks, "other processes"),
        (spawns, "other processes"),
        (raises, "division by zero"),
        (yields_nothing, "yielded NoneType"),
        (lambda make_env, steps, seed: None, "gave no generator"),
    ],
)
def test_a_trainer_that_breaks_the_protocol_is_told_how(learner, words):
    with pytest.raises(longstride.StudyError, match=words):
        longstride.train("CartPole-v1", learner=learner, steps=50)


def test_what_cannot_be_called_as_a_learner_is_refused_before_any_work():
    with pytest.raises(longstride.InputError, match="no generator function"):
        longstride.tune("CartPole-v1", learner=measures_of)
    with pytest.raises(longstride.InputError, match="every"):
        longstride.tune("CartPole-v1", learner=counting, settings={"evry": 3})
    with pytest.raises(longstride.InputError, match="one name"):
        longstride.compare(Echo, learner=[functools.partial(counting, every=n) for n in (2, 4)])


MODULE = """
from pathlib import Path

def learner(make_env, steps, seed, Bias=0):
    env, action = make_env(), int(Path("action.txt").read_text()) + Bias
    env.reset()
    while True:
        if any(env.step(action)[2:4]):
            env.reset()
        yield lambda observation: action
"""


def test_a_module_is_tuned_in_workers_handed_over_and_known_by_what_it_reads():
    Path("mine.py").write_text(MODULE)
    Path("action.txt").write_text("0")
    line = "tune CartPole-v1 --learner mine:learner --steps 200 --budget 4 --confirm 2 --set Bias=1"
    result = command_json(line)
    raced = [e.labels for e in open_run(Path(result["folder"])).records if e.labels.role == "race"]
    assert any(each.kind == "strides" for each in raced)
    assert len({each.variant for each in raced if each.kind == "plain"}) == 1
    assert runpy.run_path(f"{result['folder']}/train.py")["model"](None) == 1
    with pytest.raises(longstride.InputError, match="function of your own"):
        longstride.load_agent(result["folder"])

    def reused():
        return longstride.train("CartPole-v1", learner="mine:learner", steps=50).runs_reused

    assert (reused(), reused()) == (0, 1)
    Path("action.txt").write_text("1")
    assert reused() == 0
