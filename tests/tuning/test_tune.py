import shlex
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import command, command_json, config_of, planned, stored_trials
from toys import Dial, Match, Script

import longstride
from longstride.envs.environment import Environment
from longstride.inputs import parse_seconds
from longstride.runtime.folder import open_run
from longstride.runtime.record import AUC_AND_FINAL, Decisions, with_role
from longstride.runtime.trial import Workspace
from longstride.studies.clock import Clock
from longstride.studies.confirmation import ROLES
from longstride.studies.costs import estimate
from longstride.tuning.advice import is_judged_by_greedy
from longstride.tuning.demos import read_demos
from longstride.tuning.portfolio import BRACKETS
from longstride.tuning.race import Race
from longstride.tuning.race_log import RaceSpec

pytestmark = pytest.mark.usefixtures("in_this_process")

LAKE = {"learner": "q", "env_args": {"is_slippery": False}, "steps": "8k", "budget": 10}
CAR, SHORT = "MountainCarContinuous-v0", {"max_episode_steps": 50}


class Slope(Dial):
    """Pays the action itself, so an agent that learns slowly improves for a long time."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, action.item(), *rest


class Recall(Match):
    """Pays for naming the cue before the one that it shows. Episodes are 8 steps."""

    def __init__(self):
        super().__init__(gym.spaces.Discrete(2), [0, 1])

    def step(self, action):
        reward = float(self.t > 0 and action == self.before)
        self.t, self.before = self.t + 1, self.cue
        return self.show(), reward, self.t == 8, False, {}


def lake():
    return gym.make("FrozenLake8x8-v1", is_slippery=False)


def test_tune_ends_in_advice_that_can_be_acted_on():
    result = longstride.tune("FrozenLake8x8-v1", **LAKE, out="run")
    assert (result.verdict, result.advice, result.gain.metric) == ("helps", "use", "auc+final")
    records = open_run(Path("run")).records
    choosing = with_role(records, "race")
    confirming = [each for each in records if each.labels.role in ROLES]
    assert not {e.labels.seed for e in choosing} & {e.labels.seed for e in confirming}
    assert {each.labels.steps for each in confirming} == {8000}
    assert sum(each.measures.own_steps for each in choosing) <= 10.5 * 8000

    for found in (result, "run", "run/variant.json", result.variant):
        assert len(longstride.wrap(lake(), found).get_action_meanings()[-1].split(",")) > 1
    command(shlex.split(result.next_command)[1:])
    assert "sb3:DQN" in result.sb3_command
    command([*shlex.split(result.sb3_command)[1:], "--dry-run"])
    assert "The race" in Path("run/report.html").read_text()

    before = stored_trials("run")
    assert longstride.tune("FrozenLake8x8-v1", **LAKE, out="run", workers=1) == result
    assert longstride.load("run") == result
    assert stored_trials("run") == before
    extended = longstride.tune("FrozenLake8x8-v1", **LAKE | {"budget": 14}, confirm=2, out="run")
    assert extended.runs_reused >= 10  # the first rung
    assert extended.attempt == 2


def test_where_nothing_is_learnt_the_advice_is_more_steps_and_wrap_adds_nothing():
    found = command_json(
        "tune toys:Script --learner a2c --steps 300 --budget 2 --confirm 2 --out run"
    )
    assert (found["verdict"], found["advice"]) == ("inconclusive", "more-steps")
    assert "no better than untrained" in found["shortfalls"][0]
    assert "--steps 900" in found["next_command"]
    assert longstride.wrap(gym.make("Acrobot-v1"), "run").action_space.n == 3


def test_wrap_brings_the_codebook_and_the_rescaling_but_no_unconfirmed_variant():
    result = longstride.tune(
        CAR,
        learner="ppo",
        env_args=SHORT,
        steps="2k",
        budget=2,
        confirm=0,
        actions=3,
        rescale=True,
        out="run",
    )
    assert result.advice != "use"
    env = longstride.wrap(gym.make(CAR), "run")
    assert env.action_space == gym.spaces.Discrete(3)
    assert env.observation_space.high.tolist() == [1, 1]
    records = open_run(Path("run")).records
    whole = [each.measures.gradient_steps for each in records if each.labels.steps == 2000]
    assert max(whole) == whole[0]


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
    sizes = {"steps": 200, "budget": 8, "confirm": 0, "workers": 1}
    longstride.tune("toys:Dial", learner=learner, settings=settings, out="run", **sizes)
    records = open_run(Path("run")).records
    assert {each.status for each in records} == {"done"}
    assert max(each.labels.repeat for each in records) > 1
    assert max(each.labels.durations for each in records) > 1


@pytest.fixture
def step_takes(monkeypatch):
    """Give every step these seconds, in estimates and on the clock, so that no test is timed."""

    def expect(seconds):
        def left(clock):
            spent = sum(each.measures.own_steps for each in open_run(clock._folder.path).records)
            return max(0, clock.limit - spent * seconds)

        for module in ("tuning.schedule", "studies.timed_run"):
            monkeypatch.setattr(f"longstride.{module}.stepping_seconds", lambda config: seconds)
            monkeypatch.setattr(f"longstride.{module}.learning_seconds", lambda config: 0)
        for module in ("studies.clock", "tuning.agent"):
            monkeypatch.setattr(
                f"longstride.{module}.trial_seconds", lambda measures: seconds * measures.own_steps
            )
        monkeypatch.setattr(Clock, "left", property(left))

    return expect


def steps_by_role(folder):
    spent = Counter()
    for each in open_run(Path(folder)).records:
        spent[each.labels.role] += each.measures.own_steps
    return spent


def test_the_race_leaves_half_of_the_time_to_an_agent_that_improves_and_a_resume_decides_the_same(
    step_takes,
):
    step_takes(1e-3)
    study = {"learner": "ppo", "time": 60, "confirm": 0, "workers": 1, "out": "run"}
    study |= {"steps": 1500, "settings": {"n_envs": 4, "learning_rate": 2e-5}}
    result = longstride.tune(Slope, **study)
    spent = steps_by_role("run")
    assert 0 < spent["race"] <= 30_000 < spent["agent"] <= 60_000 - spent["race"]
    assert result.agent_steps == pytest.approx(1500 + spent["agent"], rel=0.01)
    assert result.agent_score > result.default_score
    assert result.still_improving
    step_takes(1e-9)
    assert longstride.tune(Slope, **study) == result


def test_an_agent_that_has_stopped_improving_gets_no_more_time(step_takes):
    step_takes(1e-6)
    study = {"learner": "q", "steps": 400, "budget": 2, "confirm": 0, "workers": 1}
    result = longstride.tune("deep-sea", env_args={"size": 3}, **study, time="1h", out="run")
    assert steps_by_role("run")["agent"] == 400 + 800
    assert (result.agent_steps, result.shortfalls) == (400, ())


@pytest.mark.parametrize(
    ("env", "env_args", "threshold", "score"),
    [
        pytest.param("deep-sea", {"size": 2}, 2, 0.99, id="below the threshold"),
        pytest.param("FrozenLake-v1", {"max_episode_steps": 5}, None, 0, id="learns nothing"),
    ],
)
def test_a_poor_agent_gets_longer_to_improve(
    env, env_args, threshold, score, step_takes, monkeypatch
):
    step_takes(1e-6)
    monkeypatch.setattr(Environment, "reward_threshold", property(lambda _: threshold))
    study = {"learner": "q", "steps": 400, "budget": 2, "confirm": 0, "workers": 1}
    result = longstride.tune(env, env_args=env_args, **study, time="1h", out="run")
    assert result.agent_score == pytest.approx(score)
    assert steps_by_role("run")["agent"] == 400 + 800 + 1600 + 3200


def test_a_runner_up_that_ends_higher_is_handed_over_with_its_settings(
    step_takes, monkeypatch, capsys
):
    step_takes(1e-3)
    ranked = Race._ranked  # The race is made to mislead, by ranking its recipes backwards.
    monkeypatch.setattr(Race, "_ranked", lambda race, contenders: ranked(race, contenders)[::-1])
    study = {"learner": "ppo", "time": 40, "confirm": 0, "workers": 4, "out": "run"}
    study |= {"steps": 1000, "settings": {"n_envs": 4, "learning_rate": 2e-5}}
    result = longstride.tune(Slope, **study)
    run = open_run(result.folder)
    winner, _ = [each.name for each in run.decisions.rungs[-1].standings if each.goes_on]
    extended = with_role(run.records, "agent")
    best = max(extended, key=lambda each: each.measures.deployed_return)
    assert len({each.labels.variant for each in extended}) == 4
    assert best.key == result.agent
    shown = [line for line in capsys.readouterr().err.splitlines() if "best so far" in line]
    assert shown[-1].endswith(f"after {result.agent_steps:,} steps: {best.labels.variant}")
    assert best.labels.variant != winner
    assert run.folder.trial(best.key).spec["settings"] == result.settings
    # This clock counts the runs as if they took turns, and the limit still holds.
    assert 30_000 < steps_by_role("run").total() <= 40_000
    step_takes(1e-9)
    assert longstride.tune(Slope, **study | {"workers": 1}) == result


def test_a_time_that_cannot_pay_for_a_race_trains_one_agent_and_says_so(step_takes):
    step_takes(0.02)
    result = longstride.tune("CartPole-v1", time="2m", workers=1, out="run")
    assert 4000 < steps_by_role("run")["agent"] == result.agent_steps <= 6000
    assert (result.advice, result.verdict, result.variant) == (None, None, None)
    assert "Nothing was compared" in result.sentence()
    assert "below the 475" in result.agent_sentence()
    further = command_json(" ".join(shlex.split(result.next_command)[1:]))
    assert further["env_steps"] >= 3 * result.agent_steps
    assert longstride.wrap(gym.make("CartPole-v1"), result).action_space.n == 2


def test_a_dry_run_respects_the_time_limit(step_takes):
    step_takes(2e-4)
    free, limited = (
        estimate(planned("tune", env="CartPole-v1", time=time, workers=2), 2)
        for time in (None, "5m")
    )
    assert limited.env_steps * 2e-4 / 2 <= 150 < free.env_steps * 2e-4 / 2
    assert limited.estimated_seconds <= 300


@pytest.mark.parametrize("env", [lambda: Script([0] * 1000), "MountainCarContinuous-v0"])
def test_a_time_limit_never_makes_runs_too_short_to_end_an_episode(env, step_takes):
    step_takes(1e-3)
    plan = planned("tune", env=env, time="14m", workers=2)
    assert len(plan.configs) > 1
    assert 30_000 < plan.configs[0].steps < 100_000  # for 16 environments, with episodes of 1,000


def test_a_default_study_spends_at_most_30_runs_and_its_brackets_as_much_as_each_other():
    given = {"env_args": {"max_episode_steps": 50}, "steps": "4k", "out": "run"}
    result = longstride.tune("FrozenLake-v1", learner="q", **given)
    raced = with_role(open_run(Path("run")).records, "race")
    spent = [sum(e.measures.own_steps for e in raced if e.labels.kind == b) for b in BRACKETS]
    assert all(4.5 * 4000 <= each <= 7.1 * 4000 for each in spent)
    assert result.env_steps <= 30 * 4020  # A run plays its last strides to their end.
    assert [path.name.partition(".")[0] for path in Path("run/trials").glob("*.state.*")] == [
        result.agent
    ]


def test_by_default_learners_are_raced_too_and_history_wins_where_memory_is_needed():
    result = longstride.tune(Recall, steps=6000, confirm=0, out="run")
    raced = with_role(open_run(Path("run")).records, "race")
    assert {"ppo", "dqn"} <= {each.labels.learner for each in raced}
    assert result.baseline_settings["history"] > 1
    assert (result.learner, result.agent_score) == (result.baseline_learner, 7)


@pytest.mark.real_workers
def test_idle_workers_run_later_seeds_which_changes_no_result():
    def fitness(macro, seed):  # with a gain that the first look settles
        return 10 * bool(macro) + np.random.default_rng(seed).normal()

    narrow, wide = (
        longstride.optimize(fitness, 3, budget=4, confirm="auto", workers=count, out=str(count))
        for count in (2, 14)
    )
    assert (wide.scores, wide.gain, wide.runs_reused) == (narrow.scores, narrow.gain, 0)
    assert len(stored_trials("2")) == narrow.runs == wide.runs < len(stored_trials("14"))


@pytest.mark.real_workers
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
confirm = 2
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
    assert "1,1,2" in {each.labels.macro for each in open_run(Path("run/cheap")).records}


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


def test_a_run_of_the_race_notes_its_best_episodes():
    config = config_of("CartPole-v1", "a2c", 1000)
    measures = RaceSpec(config, epochs=0).run(Workspace()).measures
    assert len(measures.best_episodes[0]) >= measures.curve[-1]  # CartPole pays 1 a step


@pytest.mark.parametrize(
    ("variant", "learner", "by_greedy"),
    [({"macro": "0,0"}, "q", False), ({"explore": "switching"}, "q", True), ({}, "dqn", True)],
)
def test_a_winner_that_explores_otherwise_must_win_by_its_greedy_return(
    variant, learner, by_greedy
):
    decisions = Decisions(variant=variant, learner=learner, baseline_learner="q")
    assert is_judged_by_greedy(decisions, "auc") == by_greedy
    assert not is_judged_by_greedy(decisions, AUC_AND_FINAL)


def test_the_command_for_more_seeds_has_the_time_that_they_need():
    study = {"learner": "q", "steps": "4k", "budget": 4, "confirm": 2, "time": 600}
    result = longstride.tune("deep-sea", env_args={"size": 6}, **study, workers=1, progress=False)
    assert result.advice == "more-seeds"
    words = shlex.split(result.next_command)
    seeds, time = (float(words[words.index(flag) + 1]) for flag in ("--confirm", "--time"))
    assert time == 600 * seeds / 2
