"""Score, trace and demo files are read as their authors meant them."""

import itertools
import random
from pathlib import Path

import pandas
import pytest
from helpers import command_json

import longstride
from longstride import InputError
from longstride.stats.score_file import read_score_files
from longstride.stats.traces import read_trace_file
from longstride.tuning.demos import read_demos

pytestmark = pytest.mark.usefixtures("in_this_process")

RANDOM = random.Random(0)
PLAIN, MINE = ([round(RANDOM.gauss(mean, 1), 4) for _ in range(6)] for mean in (10, 20))
BOTH = {"plain": PLAIN, "mine": MINE}
RUNS = [(name, i, score) for name, scores in BOTH.items() for i, score in enumerate(scores)]
POOLED = {("", name): scores for name, scores in BOTH.items()}
LOST = ",NaN,-nan,NA,N/A,<NA>,null,None,-,—,?,#N/A,#DIV/0!,failed,CRASHED,timed out,error: 137"
ACTIONS = ["LEFT", "RIGHT"]


def write(header, rows):
    Path("table.csv").write_text("\n".join([header, *(",".join(map(str, r)) for r in rows)]))
    return Path("table.csv")


def scores(header, rows, **keywords):
    found = {}
    for each in read_score_files([write(header, rows)], "plain", **keywords):
        found.setdefault((each.env, each.variant), []).append(each.score)
    return found


def by_task(first, second):
    tasks = {first: slice(3), second: slice(3, 6)}
    return {(str(task), name): BOTH[name][part] for task, part in tasks.items() for name in BOTH}


@pytest.mark.parametrize(
    "title", ["", "Unnamed: 0", "index", "#", "Run #", "trial_id", "repeat", "RandomSeed", "Lauf"]
)
def test_a_column_that_numbers_the_rows_is_no_variant(title):
    assert scores(f"{title},plain,mine", zip(range(1, 7), PLAIN, MINE, strict=True)) == POOLED


@pytest.mark.parametrize("title", ["step", "Episode", "total_timesteps", "budget"])
def test_a_curve_is_not_many_runs(title):
    rows = list(zip(range(6000, 0, -1000), PLAIN, MINE, strict=True))
    with pytest.raises(InputError, match=f"--role {title}=last"):
        scores(f"{title},plain,mine", rows)
    last = {("", "plain"): PLAIN[:1], ("", "mine"): MINE[:1]}
    assert scores(f"{title},plain,mine", rows, roles={title: "last"}) == last


def test_the_rows_of_a_run_give_one_score():
    rows = [(name, i, step, score + step) for name, i, score in RUNS for step in (0, -2)]
    with pytest.raises(InputError, match=r"line 3: .* --role step=last"):
        scores("variant,seed,step,score", rows)
    assert scores("variant,seed,step,score", rows, roles={"step": "last"}) == POOLED
    means = scores("variant,seed,step,score", rows, roles={"step": "mean"})
    assert means["", "mine"] == pytest.approx([score - 1 for score in MINE])


@pytest.mark.parametrize("header", ["agent,run,return", "who,trial,score", "Algo,id,mean_reward"])
def test_columns_under_other_titles(header):
    assert scores(header, RUNS) == POOLED


@pytest.mark.parametrize(
    "header", [",0,1,2,3,4,5", "method," + ",".join(f"run {i}" for i in "123456")]
)
def test_a_row_for_each_variant(header):
    assert scores(header, [(name, *own) for name, own in BOTH.items()]) == POOLED


def test_a_column_for_each_task():
    rows = [(name, own[i], own[i + 3]) for name, own in BOTH.items() for i in range(3)]
    with pytest.raises(InputError, match="which of a, b holds"):
        scores("agent,a,b", rows)
    assert scores("agent,a,b", rows, roles={"a": "score", "b": "score"}) == by_task("a", "b")


def test_columns_that_only_describe_runs_change_nothing():
    rows = [
        (n, *run, f"node{n % 2}", 1000 + n, len(run[0]), f"{run[0]}-{n}", run[1] + 1, n % 3 / 7)
        for n, run in enumerate(RUNS)
    ]
    assert scores(",variant,seed,score,host,steps,n_envs,tag,run,success_std", rows) == POOLED


@pytest.mark.parametrize("tasks", [("normal", "MissileCommand"), (1, 2)])
@pytest.mark.parametrize("has_own_seeds", [False, True])
@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("title", ["Game", "level", "env_id", "arena"])
def test_tasks_are_never_pooled(title, is_wide, has_own_seeds, tasks):
    names = [(tasks[i // 3], i if has_own_seeds else i % 3) for i in range(6)]
    header, rows = "variant,score", [(*names[i], name, score) for name, i, score in RUNS]
    if is_wide:
        header, rows = "plain,mine", [(*names[i], PLAIN[i], MINE[i]) for i in range(6)]
    roles = {}
    if title == "arena":
        with pytest.raises(InputError, match="--role arena=env"):
            scores(f"{title},seed,{header}", rows)
        roles = {"arena": "env"}
    assert scores(f"{title},seed,{header}", rows, roles=roles) == by_task(*tasks)


@pytest.mark.parametrize("cell", LOST.split(","))
def test_a_lost_run_in_any_spelling(cell):
    mine = [MINE[0], cell, *MINE[2:]]
    expected = POOLED | {("", "mine"): [MINE[0], None, *MINE[2:]]}
    assert scores("plain,mine", zip(PLAIN, mine, strict=True)) == expected
    rows = [(name, i, mine[i] if name == "mine" else score) for name, i, score in RUNS]
    assert scores("variant,seed,score", rows) == expected


def test_padding_and_summaries_are_no_runs():
    rows = [*zip(range(6), PLAIN, [*MINE[:4], "", ""], strict=True), ("mean", 10, 20), ["Saved"]]
    assert scores(",plain,mine", rows) == POOLED | {("", "mine"): MINE[:4]}


def test_variants_keep_titles_and_scores_that_look_like_counts():
    assert len(scores("plain,repeat", [(4, 1), (5, 2), (6, 3)])) == 2
    assert len(scores("repeat,plain,4,step", zip(MINE, PLAIN, MINE, MINE, strict=True))) == 4


def test_the_flag_and_the_keyword_settle_a_column():
    path = write("variant,seed,score,arena", [(*run, "ab"[run[1] // 3]) for run in RUNS])
    found = command_json(f"verdict {path} --baseline plain --role arena=env")
    assert [row["env"] for row in found["results"]] == ["a", "a", "b", "b"]
    assert len(longstride.verdict(path, "plain", roles={"Arena": "ignore"}).results) == 2
    with pytest.raises(InputError, match="Did you mean arena"):
        longstride.verdict(path, "plain", roles={"aren": "env"})


def steps(values, renumbers=True):
    """Return two episodes of three steps for each value, under `TITLE,step,policy,episode,...`."""
    grid = itertools.product(enumerate(values), range(2), range(3))
    return [
        (value, t, "mine", episode if renumbers else 2 * i + episode, "exploit", episode, i)
        for (i, value), episode, t in grid
    ]


def lengths(title, rows, **roles):
    path = write(f"{title},step,policy,episode,mode,action,reward", rows)
    return {
        group.env: each.lengths.tolist() for group, each in read_trace_file(path, roles).items()
    }


@pytest.mark.parametrize("title", ["seed", "run_id", "Trial", "worker", "env_idx"])
def test_the_episodes_of_several_runs_stay_apart(title):
    assert lengths(title, steps([7, 8])) == {"traces": [3] * 4}
    assert read_demos("table.csv", ACTIONS, "toy") == [[0] * 3, [1] * 3]


@pytest.mark.parametrize("renumbers", [False, True])
def test_the_episodes_of_several_tasks_stay_apart(renumbers):
    rows, apart = steps("ab", renumbers), {"a": [3, 3], "b": [3, 3]}
    assert lengths("game", rows) == lengths("level", rows) == apart
    with pytest.raises(InputError, match="--role arena=env"):
        lengths("arena", rows)
    assert lengths("arena", rows, arena="env") == apart
    assert longstride.behavior(traces="table.csv", roles={"arena": "env"}).finished


def test_a_column_that_changes_in_an_episode_does_not_split_it():
    rows = [(row[1] // 2, *row[1:]) for row in steps("a")]
    assert lengths("lives", rows) == lengths("level", rows, level="ignore") == {"traces": [3, 3]}
    with pytest.raises(InputError, match="--role level=ignore"):
        lengths("level", rows)


def test_steps_that_start_again_are_not_one_episode():
    with pytest.raises(InputError, match="'step' goes back"):
        lengths("note", steps("aa"))


@pytest.mark.parametrize(
    "row", [("", 0, "a", "NaN", "exploit", 0, 0), ("", 0, "a", 1, "exploit", "NA", 0)]
)
def test_a_missing_value_is_no_episode_or_action(row):
    with pytest.raises(InputError, match=r"line 2: the \w+ is missing"):
        lengths("note", [row])


def test_demos_are_ranked_within_their_task():
    write(
        "game,ep,action,reward", [("a", 1, 0, 1), ("a", 2, 1, 2), ("b", 1, 0, 90), ("b", 2, 1, 80)]
    )
    assert read_demos("table.csv", ACTIONS, "toy") == [[1], [0]]
    assert read_demos("table.csv", ACTIONS, "A") == [[1]]


def test_a_data_frame_is_read_as_its_file_would_be():
    wide = {"seed": [0, 1, 2], "plain": [1.5, 2.5, 2.0], "mine": [4.5, 5.5, 5.0]}
    long = pandas.DataFrame(wide).melt("seed", var_name="variant", value_name="score")
    for frame in (pandas.DataFrame(wide), pandas.DataFrame(wide).set_index("seed"), long):
        rows = longstride.verdict(frame, baseline="plain").results
        assert [(row.variant, row.score.mean) for row in rows] == [("plain", 2), ("mine", 5)]


def test_lost_runs_count_as_the_worst_across_tasks():
    scores = {"plain": [0, 1, 1, 1], "mine": [2, None, None, None]}
    rows = [(env, k, i, s) for env in "ab" for k in scores for i, s in enumerate(scores[k])]
    frame = pandas.DataFrame(rows, columns=["env", "variant", "seed", "score"])
    plain, mine = longstride.verdict(frame, baseline="plain").aggregate
    assert (plain.interquartile_mean.mean, mine.interquartile_mean.mean) == (0.5, 0)


@pytest.mark.parametrize("name", ["Total", "TOTAL:", "Grand Total", "mine Total", "Average"])
def test_a_row_that_sums_up_is_no_variant_task_or_run(name):
    assert scores("variant,seed,score", [*RUNS, (name, "", 180)]) == POOLED
    rows = [*RUNS[:6], (name, "", 60), *RUNS[6:], (name, "", 120)]
    assert scores("variant,seed,score", rows) == POOLED
    assert scores("agent,score", [*(run[::2] for run in RUNS), (name, 180)]) == POOLED
    rows = [*zip("aaabbb", PLAIN, MINE, strict=True), (name, 60, 120)]
    assert scores("game,plain,mine", rows) == by_task("a", "b")
    rows = [*zip("uvwxyz", PLAIN, MINE, strict=True), (name, 60, 120)]
    assert scores("run,plain,mine", rows) == POOLED


def test_a_variant_may_be_called_as_a_statistic_is():
    rows = [("plain", 1), ("plain", 2), ("max", 3), ("max", 4)]
    assert scores("variant,score", rows)["", "max"] == [3, 4]
    assert scores("variant,seed,score", [*RUNS, ("max", 0, 3)])["", "max"] == [3]
    rows = [("plain", *PLAIN), ("mine", *MINE)]
    assert scores(",0,1,2,3,4,5", [*rows, ("Total", *MINE)]) == POOLED
    with pytest.raises(InputError, match="line 4: 'max' may be a variant"):
        scores(",0,1,2,3,4,5", [*rows, ("max", *MINE)])
