import csv
import dataclasses
import shlex

import gymnasium as gym
import numpy as np
import pytest
from helpers import command, command_json
from toys import Match

import longstride
from longstride.experiments.search.result import read as read_search
from longstride.runtime.folder import open_run

pytestmark = pytest.mark.usefixtures("in_this_process")


def noisy(effect):
    return lambda macro, seed: (
        effect * bool(macro) + np.random.default_rng([seed, len(macro)]).normal()
    )


@pytest.mark.real_workers
def test_auto_stops_at_its_first_look_on_a_large_gain_and_resumes():
    first = longstride.optimize(noisy(10), 3, budget=4, confirm="auto", out="run")
    assert (len(first.scores), first.verdict, first.advice) == (5, "helps", "use")
    assert first.gain.level == 0.99
    again = longstride.optimize(noisy(10), 3, budget=4, confirm="AUTO", out="run", workers=2)
    assert again == first
    assert again.runs_reused == 14


def test_each_new_confirmation_of_a_folder_is_a_stricter_attempt():
    def attempt(budget, confirm):
        result = longstride.optimize(noisy(0), 3, budget=budget, confirm=confirm, out="run")
        assert (f"attempt {result.attempt}" in " ".join(result.warnings)) == (result.attempt > 1)
        assert longstride.load("run") == result
        return result.attempt, result.gain.level

    found = [attempt(4, 5), attempt(6, 5), attempt(6, 8), attempt(4, 5)]
    assert found == [(1, 0.95), (2, 0.98), (3, 0.99), (1, 0.95)]


def test_candidates_that_tie_are_not_confirmed():
    result = longstride.optimize(lambda macro, seed: 0.0, 3, budget=6)
    assert (result.runs, result.verdict, result.advice, result.tied) == (
        6,
        None,
        "more-steps",
        True,
    )
    assert "no winner" in result.sentence()


def test_the_next_command_runs_and_adds_seeds_to_the_folder():
    line = "compare FrozenLake-v1 --learner q --env-arg is_slippery=false --steps 3k --seeds 2"
    shown = command(f"{line} --macro 1,1,2 --set n_envs=2 --out here").stdout
    [advised] = [text for text in shown.splitlines() if text.startswith("Next:")]
    assert longstride.load("here").advice == "more-seeds"
    command(shlex.split(advised)[2:])
    extended = longstride.load("here")
    assert extended.runs_reused == 4
    assert len(extended.results[0].scores) >= 5


def test_an_explorer_that_merely_explores_less_is_not_advised():
    result = longstride.compare(
        "CliffWalking-v1",
        learner="q",
        explore=["monolithic:epsilon=0.3", "monolithic:epsilon=0.02"],
        env_args={"max_episode_steps": 200},
        steps="40k",
        seeds=4,
    )
    row = result.results[1]
    assert (row.verdict, row.greedy_verdict) == ("helps", "inconclusive")
    assert row.greedy_return.mean == -13  # the shortest way along the cliff
    assert result.advice != "use"
    assert result.gain_rows()[1].greedy_gain == row.greedy_gain
    assert "Greedy gain" in result._repr_html_()


def test_an_agent_that_trains_better_and_is_worse_when_deployed_is_not_advised():
    # The bonus keeps the plain agent nearly random, with the right likeliest action. A repeat
    # misses every other cue.
    variant = {"repeat": 2, "settings": {"ent_coef": 0}}
    result = longstride.compare(
        lambda: Match(gym.spaces.Discrete(2), [0, 1]),
        settings={"ent_coef": 5, "gamma": 0},
        variants=[variant],
        steps=3200,
        seeds=3,
    )
    plain, row = result.results
    assert (row.verdict, result.advice) == ("helps", "keep-plain")
    assert row.deployed_return.mean < plain.deployed_return.mean == 4
    assert "ends lower when deployed" in result.reason


def test_nor_does_a_search_advise_one():
    study = {"learner": "q", "steps": 500, "budget": 4, "confirm": 3}
    run = open_run(longstride.find_macro("gridworld", **study, workers=1).folder)

    def rewritten(record):
        lead = 5 * (record.labels.role == "confirm") + record.labels.seed % 10 / 100
        assert (record.measures.deployed_return is None) == (record.labels.role == "search")
        measures = dataclasses.replace(record.measures, score=lead, deployed_return=-lead)
        return dataclasses.replace(record, measures=measures)

    result = read_search(dataclasses.replace(run, records=list(map(rewritten, run.records))))
    assert (result.verdict, result.advice) == ("helps", "keep-plain")


def test_without_a_time_limit_an_agent_that_never_fails_is_seen_to_be_better():
    class Ledge(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, float(action), bool(action == 0), False, {}

    slow, fast = ({"learning_rate": rate} for rate in (1e-4, 0.03))
    variants = [{"settings": fast}]
    result = longstride.compare(Ledge, settings=slow, variants=variants, steps=5000, seeds=4)
    assert result.results[1].verdict == "helps"


def test_equal_scores_are_not_shown_with_an_interval_of_no_width():
    result = longstride.verdict({"holds": [1, 1, 1], "plain": [1, 1, 1]}, baseline="plain")
    assert "The gain over the baseline is 0 (all scores are equal)." in result.sentence()


def test_score_can_be_the_greedy_return():
    settings = {"score": "greedy"}
    arguments = {"learner": "q", "steps": "40k", "env_args": {"max_episode_steps": 200}}
    assert longstride.train("CliffWalking-v1", settings=settings, **arguments).score == -13


def test_uneven_gradient_steps_get_a_note_that_names_pace():
    def notes(**settings):
        result = longstride.compare("CartPole-v1", repeat=4, steps="4k", seeds=1, settings=settings)
        return [warning for warning in result.warnings if "pace=step" in warning]

    assert len(notes()) == 1
    assert notes(pace="step") == []


PLAIN, HOLDS = [1.0, 2.0, 3.0, 2.5, 1.5], [7.0, 8.5, 9.0, 6.0, 8.0]
LONG = "variant,seed,score\n" + "".join(
    f"{name},{seed},{score}\n"
    for name, scores in [("holds", HOLDS), ("plain", PLAIN)]
    for seed, score in enumerate(scores)
)
WIDE = "Scores, final\n\nHolds;PLAIN\n" + "".join(
    f"{a};{b}\n".replace(".", ",") for a, b in zip(HOLDS, PLAIN, strict=True)
)


@pytest.mark.parametrize("text", [LONG, WIDE, LONG.replace(",", "\t").upper()])
def test_a_score_file_gives_what_its_numbers_do(text, tmp_path):
    (tmp_path / "scores.csv").write_text(text)
    given = longstride.verdict({"holds": HOLDS, "plain": PLAIN}, baseline="plain")
    read = longstride.verdict(tmp_path / "scores.csv", baseline="plain")
    assert read.results[1].gain == given.results[1].gain
    assert read.results[1].gain.mean == pytest.approx(5.7)
    assert (read.advice, read.folder) == ("use", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG.replace("plain", "base"), "line 1: the baseline 'plain' is not among holds, base"),
        (LONG + "holds,1.0,3\n", "line 12: holds has the seed 1 a second time"),
        (LONG + "holds,9,high\n", "line 12: the score 'high' is not a finite number"),
        (WIDE.replace("PLAIN", "base"), "the header lacks plain"),
    ],
)
def test_a_bad_score_file_is_refused_with_its_line(text, message, tmp_path):
    (tmp_path / "scores.csv").write_text(text)
    with pytest.raises(longstride.InputError, match=message):
        longstride.verdict(tmp_path / "scores.csv", baseline="plain")


def test_verdict_writes_tables_in_which_names_stay_text(tmp_path):
    name = "=a_b|<i>&"
    rows = [f"{env},{row}" for env in "AB" for row in LONG.replace("holds", name).split()[1:]]
    (tmp_path / "scores.csv").write_text("\n".join(["env,variant,seed,score", *rows]))
    out = tmp_path / "out"
    found = command_json(f"verdict {tmp_path / 'scores.csv'} --baseline plain --out {out}")
    assert [row["verdict"] for row in found["results"]] == [None, "helps"] * 2
    assert [row["variant"] for row in found["aggregate"]] == ["plain", name]
    row = list(csv.DictReader((out / "gains.csv").open()))[1]
    assert (row["variant"], float(row["gain"])) == (f"'{name}", pytest.approx(5.7))
    assert r"=a\_b\|\<i\>\&" in (out / "gains.md").read_text()
    assert r"=a\_b\textbar{}\textless{}i\textgreater{}\&" in (out / "gains.tex").read_text()
    for html in ((out / "report.html").read_text(), longstride.load(out)._repr_html_()):
        assert "Use =a_b|&lt;i&gt;&amp;." in html
