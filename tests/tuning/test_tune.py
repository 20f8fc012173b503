import json
import re
import shlex
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import command, command_json, planned, stored_trials, training_of
from toys import Script

import longstride
from longstride.inputs import parse_seconds
from longstride.runtime.folder import open_run
from longstride.runtime.record import SOONER_OR_HIGHER, Labels, Measures, Record
from longstride.runtime.trial import Workspace
from longstride.studies.confirmation import ROLES
from longstride.studies.costs import estimate
from longstride.tuning.candidates import PLAIN_NAME
from longstride.tuning.demos import read_demos
from longstride.tuning.pilot import enough_steps
from longstride.tuning.race_log import RaceSpec
from longstride.tuning.result import is_judged_by_greedy

LAKE = {"learner": "q", "env_args": {"is_slippery": False}, "steps": "8k", "budget": 10}
CAR, SHORT = "MountainCarContinuous-v0", {"max_episode_steps": 50}


def lake():
    return gym.make("FrozenLake8x8-v1", is_slippery=False)


def test_tune_ends_in_advice_that_can_be_acted_on():
    result = longstride.tune("FrozenLake8x8-v1", **LAKE, out="run")
    assert (result.verdict, result.advice, result.gain.metric) == ("helps", "use", "auc+final")
    records = open_run(Path("run")).records
    choosing = [each for each in records if each.labels.role not in ROLES]
    confirming = records[len(choosing) :]
    assert not {e.labels.seed for e in choosing} & {e.labels.seed for e in confirming}
    assert {each.labels.steps for each in confirming} == {8000}
    assert sum(each.measures.env_steps for each in choosing) <= 10.5 * 8000

    for found in (result, "run", "run/variant.json", result.variant):
        assert len(longstride.wrap(lake(), found).get_action_meanings()[-1].split(",")) > 1
    command(shlex.split(result.next_command)[1:])
    assert "sb3:DQN" in result.sb3_command
    command([*shlex.split(result.sb3_command)[1:], "--dry-run"])
    assert "Which kinds of variant helped" in Path("run/report.html").read_text()

    before = stored_trials("run")
    assert longstride.tune("FrozenLake8x8-v1", **LAKE, out="run", workers=1) == result
    assert longstride.load("run") == result
    assert stored_trials("run") == before
    extended = longstride.tune("FrozenLake8x8-v1", **LAKE | {"budget": 14}, out="run")
    assert extended.runs_reused >= 7  # the heats
    assert extended.attempt == 2


def test_where_nothing_is_learnt_the_advice_is_more_steps_and_wrap_adds_nothing():
    found = command_json("tune toys:Script --learner a2c --steps 300 --budget 6 --out run")
    assert (found["variant"], found["verdict"], found["advice"]) == (None, None, "more-steps")
    assert "--steps 900" in found["next_command"]
    assert longstride.wrap(gym.make("Acrobot-v1"), "run").action_space.n == 3


def test_wrap_brings_the_codebook_and_the_rescaling_but_no_unconfirmed_variant():
    result = longstride.tune(
        CAR, env_args=SHORT, steps="2k", budget=4, confirm=0, actions=3, rescale=True, out="run"
    )
    assert result.advice != "use"
    env = longstride.wrap(gym.make(CAR), "run")
    assert env.action_space == gym.spaces.Discrete(3)
    assert env.observation_space.high.tolist() == [1, 1]
    records = open_run(Path("run")).records
    assert max(e.measures.gradient_steps for e in records) == records[0].measures.gradient_steps


def test_wrap_repeats_in_a_box():
    env = longstride.wrap(gym.make("Pendulum-v1"), {"repeat": 4})
    env.reset(seed=0)
    assert env.step(np.zeros(1, np.float32))[-1]["env_steps"] == 4


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("sb3:PPO", {"n_steps": 32, "batch_size": 32, "n_epochs": 1}),
        ("sb3:SAC", {"train_freq": 50, "batch_size": 8}),
        ("sb3:TD3", {"train_freq": 50, "batch_size": 8}),
    ],
)
def test_a_learner_that_keeps_its_box_is_tuned_by_repeats(learner, settings):
    sizes = {"steps": 200, "budget": 5, "confirm": 0, "workers": 1}
    longstride.tune("toys:Dial", learner=learner, settings=settings, out="run", **sizes)
    records = open_run(Path("run")).records
    assert {each.status for each in records} == {"done"}
    assert max(each.labels.repeat for each in records) > 1
    assert max(each.labels.durations for each in records) > 1


@pytest.fixture
def step_takes(monkeypatch):
    """Set the seconds that a plan expects a step to take, so that no test depends on a timing."""

    def expect(seconds):
        monkeypatch.setattr("longstride.tuning.study.stepping_seconds", lambda training: seconds)

    return expect


def test_what_a_time_limit_decided_is_repeated(step_takes):
    step_takes(0)
    given = LAKE | {"steps": "2k", "budget": 500, "confirm": 0, "workers": 2, "out": "run"}
    first = longstride.tune("FrozenLake8x8-v1", **given, time="1s")
    assert first.runs <= 6
    ledger = json.loads(Path("run/ledger.json").read_text())
    ledger["clock"]["within 1 s: budget"] = 10  # as on a much faster machine
    Path("run/ledger.json").write_text(json.dumps(ledger))
    assert longstride.tune("FrozenLake8x8-v1", **given, time=1).runs >= 10


def test_a_time_limit_does_not_outlast_its_command(step_takes):
    step_takes(0)
    given = {"learner": "q", "budget": 3, "confirm": 0, "workers": 1}
    hurried = longstride.tune("maze", **given, time="1s", out="used")
    again, fresh = (longstride.tune("maze", **given, out=out) for out in ("used", "new"))
    assert hurried.steps < again.steps == fresh.steps


def test_a_time_that_cannot_be_kept_is_refused_with_one_that_can(step_takes):
    step_takes(0.05)
    with pytest.raises(longstride.InputError, match=r"Give --time \d+m or more") as refusal:
        longstride.tune("CartPole-v1", time="3m", workers=2, out="run")
    assert not Path("run").exists()
    planned("tune", env="CartPole-v1", time=re.search(r"\d+m\b", str(refusal.value))[0], workers=2)


def test_a_dry_run_respects_the_time_limit(step_takes):
    step_takes(1e-3)
    free, limited = (
        estimate(planned("tune", env="CartPole-v1", time=time, workers=2), 2)
        for time in (None, "5m")
    )
    assert limited.env_steps * 1e-3 / 2 <= 300 < free.env_steps * 1e-3 / 2
    assert limited.estimated_seconds <= 300


@pytest.mark.parametrize("env", [lambda: Script([0] * 1000), "MountainCarContinuous-v0"])
def test_a_time_limit_never_makes_runs_too_short_to_end_an_episode(env, step_takes):
    step_takes(1e-3)
    plan = planned("tune", env=env, time="7m", workers=2)
    [(training, _)] = plan.workload
    assert 30_000 < training.steps < 100_000  # for 16 environments, with episodes of 1,000


def test_a_default_study_spends_20_runs_and_at_most_40_and_a_larger_budget_goes_on_from_it():
    given = {"learner": "q", "env_args": {"max_episode_steps": 50}, "steps": "4k", "out": "run"}
    result = longstride.tune("FrozenLake-v1", **given)
    choosing = [each for each in open_run(Path("run")).records if each.labels.role not in ROLES]
    assert 18 * 4000 <= sum(each.labels.steps for each in choosing) <= 20 * 4000
    assert result.env_steps <= 40 * 4000
    kinds = {each.labels.kind for each in choosing}
    assert {"durations", "novelty", "explorer", "holds", "repeat", "plain"} <= kinds
    longer = longstride.tune("FrozenLake-v1", **given, budget=36, confirm=0)
    assert (longer.runs_reused, longer.runs) == (len(choosing), len(choosing) + 16)


def test_idle_workers_run_later_seeds_which_changes_no_result():
    def fitness(macro, seed):  # with a gain that the first look settles
        return 10 * bool(macro) + np.random.default_rng(seed).normal()

    narrow, wide = (
        longstride.optimize(fitness, 3, budget=4, confirm="auto", workers=count, out=str(count))
        for count in (2, 14)
    )
    assert (wide.scores, wide.gain, wide.runs_reused) == (narrow.scores, narrow.gain, 0)
    assert len(stored_trials("2")) == narrow.runs == wide.runs < len(stored_trials("14"))


def test_a_later_stage_confirms_the_variant_elsewhere():
    Path("study.toml").write_text("""
learner = "q"
steps = "8k"
env_args = { is_slippery = false }

[[stage]]
name = "cheap"
command = "tune"
env = "FrozenLake8x8-v1"
budget = 6
confirm = 0
demos = [[1, 1, 2, 1, 1, 2, 1, 1, 2]]

[[stage]]
name = "costly"
command = "compare"
env = "FrozenLake-v1"
variants = ["stage:cheap"]
seeds = 2
""")
    stages = longstride.run("study.toml", out="run").stages
    assert [row.variant for row in stages["costly"].results] == ["no macro", "cheap"]
    trained = longstride.load("run/costly").results[1]
    chosen = stages["cheap"].variant
    assert (bool(trained.macro), trained.durations) == (
        "macro" in chosen,
        chosen.get("durations", 1),
    )
    kinds = {e.labels.kind: e.labels.macro for e in open_run(Path("run/cheap")).records}
    assert kinds["mined from demos"] == "1,1,2"


def test_demos_keep_the_better_half_and_need_no_mode():
    rows = [
        "Demos",
        "Policy;Episode;Action;Reward",
        "a;1;left;0",
        "a;2;Fire;1",
        "",
        "a;1;1;0",
        "a;2;2.0;0,5",
    ]
    Path("demos.csv").write_text("\n".join(rows))
    assert read_demos("demos.csv", ["LEFT", "FIRE", "RIGHT"], "toy") == [[1, 2]]
    with pytest.raises(longstride.InputError, match="line 3: Unknown action for toy: 'left'"):
        read_demos("demos.csv", ["UP", "FIRE", "RIGHT"], "toy")


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("10M", 600), ("1h30m", 5400), ("2 min", 120), ("45", 45)]
)
def test_times(text, seconds):
    assert parse_seconds(text) == seconds


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"time": "soon"}, "not a time"),
        ({"time": 0}, "greater than 0"),
        ({"demos": [[7]]}, "no action 7"),
        ({"demos": [0, 1]}, "a list of actions for each episode"),
        ({"settings": {"step_unit": "decision"}}, "same primitive steps"),
    ],
)
def test_bad_input(given, message):
    with pytest.raises(longstride.InputError, match=message):
        longstride.tune("CartPole-v1", **given)


def piloted(curve, episodes=1000):
    measures = Measures(score=0, episodes=episodes, curve=list(curve))
    return [Record("", Labels("pilot", steps=100_000), False, True, measures)] * 2


def test_the_pilot_leaves_room_after_the_plain_agent_has_learnt():
    def ramp(points):
        return np.minimum(np.arange(1, 101) / points, 1)

    assert enough_steps(piloted(ramp(25))) == pytest.approx(2.5 * 0.9 * 25_000, rel=0.05)
    assert enough_steps(piloted(ramp(25), episodes=80)) == 80_000
    assert enough_steps(piloted(ramp(95))) is None
    assert enough_steps(piloted(np.zeros(100))) is None


def test_a_run_of_the_race_notes_its_best_episodes():
    training = training_of("CartPole-v1", "a2c", 1000)
    measures = RaceSpec(training, epochs=0).run(Workspace()).measures
    assert len(measures.best_episodes[0]) >= measures.curve[-1]  # CartPole pays 1 a step


@pytest.mark.parametrize(
    ("variant", "share", "by_greedy"),
    [
        ({"macro": "0,0"}, 0.02, False),
        ({"explore": "switching"}, 0.3, True),
        ({"macro": "0,0", "explore": "switching"}, 0.1, False),
        ({"macro": "0,0", "explore": "switching"}, 0.05, True),
    ],
)
def test_a_winner_that_explores_less_must_win_by_its_greedy_return(variant, share, by_greedy):
    def run_of(name, share):
        labels = Labels("search", "env", "q", name, macro="none", metric="auc")
        return Record("", labels, False, True, measures=Measures(explore_share=share))

    runs = [run_of(PLAIN_NAME, 0.1), run_of("winner", share), run_of("loser", 0.0)]
    assert is_judged_by_greedy(variant, "winner", runs, "auc") == by_greedy
    assert not is_judged_by_greedy(variant, "winner", runs, SOONER_OR_HIGHER)


def test_the_command_for_more_seeds_has_the_time_that_they_need():
    study = LAKE | {"budget": 4, "confirm": 2, "time": 600}
    result = longstride.tune("FrozenLake8x8-v1", **study, workers=1, progress=False)
    assert result.advice == "more-seeds"
    words = shlex.split(result.next_command)
    seeds, time = (float(words[words.index(flag) + 1]) for flag in ("--confirm", "--time"))
    assert time == 600 * seeds / 2
