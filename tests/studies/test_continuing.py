"""Runs that go on from where they stopped: in one folder, from another folder, and for a time."""

import dataclasses
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import build, command_json, config_of, contents, new_log, planned, varied

import longstride
from longstride.runtime.checkpoint import read_state
from longstride.runtime.folder import open_run
from longstride.runtime.training import STATE, RunSpec
from longstride.runtime.trial import Workspace
from longstride.studies.clock import Clock

pytestmark = pytest.mark.usefixtures("in_this_process")

REPLAYING = {"learning_starts": 100, "batch_size": 8, "train_freq": 4, "gradient_steps": 1}
LEARNERS = {
    "ppo": {"n_steps": 5, "n_envs": 4},
    "dqn": REPLAYING,
    "sac": REPLAYING,
    "sb3:SAC": REPLAYING | {"n_envs": 8, "policy_kwargs": {"net_arch": [8]}},
}


def state_of(result):
    run = open_run(result.folder)
    return read_state(run.folder.read(f"{run.records[-1].key}.{STATE}")).arrays


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_continued_run_counts_all_steps_and_keeps_its_optimiser_statistics_and_replay(learner):
    study = {"learner": learner, "settings": LEARNERS[learner] | {"normalize": True}}
    first = longstride.train("toys:Dial", steps=320, out="first", **study)
    unbroken = longstride.train("toys:Dial", steps=640, **study)
    before = contents("first")
    second = longstride.train("toys:Dial", continue_from=first, steps=320, out="second")
    assert contents("first") == before
    assert (second.env_steps, second.episodes) == (640, 80)
    skipped = learner == "sb3:SAC"  # Stable-Baselines3 makes no update after its last step.
    assert second.gradient_steps + skipped == unbroken.gradient_steps
    old, new, whole = map(state_of, (first, second, unbroken))
    counters = [name for name in new if name.endswith((".count", ".step")) or ".steps." in name]
    assert len(counters) >= 2
    for name in counters:
        assert old[name] < new[name] == pytest.approx(whole[name], rel=0.07)
    if learner != "ppo":
        kept = old["replay.actions"]
        np.testing.assert_array_equal(new["replay.actions"][: len(kept)], kept)


def test_a_continued_run_learns_about_as_well_as_an_unbroken_one():
    first = longstride.train("CartPole-v1", steps=3000, out="first")
    second = command_json("train CartPole-v1 --continue-from first --steps 27k --out second")
    assert first.deployed_return < 300 < 450 < second["deployed_return"]
    curve = open_run(Path("second")).records[0].measures.curve
    assert (len(curve), curve[9]) == (100, first.score)
    assert longstride.run("second/study.toml", out="again").score == second["score"]


@pytest.mark.parametrize("env", ["CartPole-v1", "small image"])
@pytest.mark.parametrize("capacity", [50, 1000])
def test_a_restored_replay_gives_the_same_transitions(env, capacity):
    def small_image():
        space = gym.spaces.Box(-9, 9, (1, 6, 6))
        made = gym.make("CartPole-v1")
        return gym.wrappers.TransformObservation(made, lambda x: np.resize(x, space.shape), space)

    made = config_of(small_image if env == "small image" else env, "dqn", buffer_size=capacity)
    with build(made, explorer=varied(made).variant.explorer) as (config, first):
        list(first.train(new_log(config, 400)))
    with build(made) as (_, second):
        second.load(first.state())
    count = len(first.replay)
    oldest_first = np.arange(400 - count, 400) % capacity
    np.testing.assert_equal(second.replay.take(np.arange(count)), first.replay.take(oldest_first))


def test_stretches_of_one_run_share_its_schedule_and_its_curve():
    config = config_of("maze", "ppo", 10_240, score="evaluation")
    first = RunSpec(config, pause=5120, keeps_state=True)
    half = first.run(Workspace())
    second = dataclasses.replace(first, pause=None, origin=first)
    whole = second.run(Workspace(files={second.needs[0]: half.files[STATE]})).measures
    assert second.key != dataclasses.replace(second, origin=None).key
    assert (whole.env_steps, whole.own_steps, len(whole.curve)) == (10_240, 5120, 10)
    assert whole.curve[:5] == half.measures.curve
    assert whole.untrained_return == half.measures.untrained_return


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": "Acrobot-v1"}, "another observation space"),
        ({"env": lambda: gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), -1, 1)}, "action"),
        ({"repeat": 2}, "repeat can't be given"),
        ({"settings": {"net_arch": [8]}}, "depends on net_arch"),
        ({"out": "first"}, "holds another study"),
        ({"continue_from": Path(__file__).parents[1] / "release/5d50bad/train"}, "earlier"),
    ],
)
def test_what_cannot_go_on_is_refused_and_the_folder_stays_as_it_is(change, message):
    longstride.train("Pendulum-v1", steps=32, out="first")
    before = contents("first")
    with pytest.raises(longstride.InputError, match=message):
        longstride.train(**{"env": "Pendulum-v1", "continue_from": "first"} | change)
    assert contents("first") == before


def test_a_timed_run_plans_its_steps_from_its_speed_and_a_resume_decides_the_same(monkeypatch):
    """Each step takes a millisecond on this clock, of which the plan knows nothing at first."""

    def left(clock):
        stored = open_run(Path("run")).records
        return (
            clock.limit - max((each.measures.env_steps or 0 for each in stored), default=0) / 1000
        )

    monkeypatch.setattr(Clock, "left", property(left))
    monkeypatch.setattr("longstride.studies.timed_run.stepping_seconds", lambda config: 3e-4)
    monkeypatch.setattr("longstride.studies.timed_run.seconds_per_step", lambda measures: 1e-3)
    result = longstride.train("CartPole-v1", time="20s", out="run")
    assert 18_000 < result.env_steps <= 20_000
    assert len(list(Path("run/trials").glob(f"*.{STATE}"))) == 1
    assert longstride.load_agent(result).predict(np.zeros(4, np.float32), None)[0] in (0, 1)
    monkeypatch.setattr(Clock, "left", 1e9)
    assert longstride.train("CartPole-v1", time="20s", out="run") == result


def test_a_time_in_which_no_agent_can_be_scored_is_refused_with_one_that_fits(monkeypatch):
    monkeypatch.setattr("longstride.studies.timed_run.stepping_seconds", lambda config: 0.5)
    with pytest.raises(longstride.InputError, match=r"Give --time 27m or more"):
        longstride.train("Pendulum-v1", time="3m", out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize("command", ["train", "compare", "search"])
def test_the_default_learner_is_ppo_except_on_the_papers_environments(command):
    key = "envs" if command == "compare" else "env"
    more = {"repeat": 2} if command == "compare" else {}
    learners = [
        planned(command, **{key: env}, **more).configs[0].learner for env in ("CartPole-v1", "maze")
    ]
    assert learners == ["ppo", "a2c"]


def test_a_zoo_entrys_wrappers_stay_with_an_agent_that_goes_on():
    entry = "CartPole-v1: {policy: MlpPolicy, n_timesteps: 10, frame_stack: 2}"
    Path("a2c.yml").write_text(entry)
    longstride.train("CartPole-v1", learner="sb3:A2C", settings="a2c.yml", out="first")
    second = longstride.train("CartPole-v1", continue_from="first")
    shutil.rmtree("first")
    assert longstride.load_agent(second).predict(np.zeros(4, np.float32), None)[0] in (0, 1)


def test_an_argument_that_a_folder_cannot_hold_exactly_must_be_given_again():
    study = {"env": "toys:Script", "steps": 16, "env_args": {"rewards": (1, 2)}}
    first = longstride.train(**study)
    with pytest.raises(longstride.InputError, match="argument rewards exactly"):
        longstride.train("toys:Script", continue_from=first)
    assert longstride.train(**study, continue_from=first).deployed_return == 3
