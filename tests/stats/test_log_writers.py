"""Logs are read as their writers meant them: roles, attempts and tasks are never pooled."""

import json
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.logger import configure
from torch.utils.tensorboard import SummaryWriter

import longstride
from longstride import InputError
from longstride.stats.log_folders import read_logs

EPISODIC = "charts/episodic_return"


def monitor(path, returns, start=0.0, env="None"):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    rows = "".join(f"{value},10,{i + 1}\n" for i, value in enumerate(returns))
    path.write_text(f"#{json.dumps({'t_start': start, 'env_id': env})}\nr,l,t\n{rows}")


def evaluations(path, steps, level=1):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, timesteps=steps, results=np.full((len(steps), 2), level))


def events(steps, value, start, tag=EPISODIC, **more):
    with SummaryWriter("a/0", **more) as writer:
        for i, step in enumerate(steps):
            writer.add_scalar(tag, value, step, walltime=start + i)


def progress(rows):
    logger = configure("a/0", ["csv"])
    for step, values in rows:
        for key, value in {"time/total_timesteps": step, **values}.items():
            logger.record(key, value)
        logger.dump(step)
    logger.close()


def read(pattern="a/*", column="score"):
    """Return each run's score, and the steps at which it was taken."""
    return [(s.score, s.steps) for s in read_logs({"a": [pattern]}, column, False).scores]


@pytest.mark.parametrize("early", [-1e17, "nan", "inf"])
def test_an_early_episode_leaves_the_last_hundred_alone(early):
    monitor("a/0/monitor.csv", [early] + [5] * 100)
    assert read() == [(5, 1010)]


@pytest.mark.parametrize("name", ["eval_monitor.csv", "test.monitor.csv", "evalEnv0.monitor.csv"])
def test_evaluation_episodes_are_not_pooled_with_training(name):
    monitor("a/0/0.monitor.csv", [1] * 5, env="A-v0")
    monitor(f"a/0/{name}", [9] * 3, env="Harder-v0")
    assert (read(), read(f"a/*/{name}")) == ([(1, 50)], [(9, 30)])
    with pytest.raises(InputError, match=f"{name} is named as an evaluation"):
        read("a/0/*.csv")


def test_the_folders_of_training_and_evaluation_are_not_two_seeds():
    monitor("a/train/monitor.csv", [1])
    monitor("a/eval/monitor.csv", [9])
    with pytest.raises(InputError, match=r"eval/monitor\.csv is named as an evaluation"):
        read("a")


@pytest.mark.parametrize("names", [("0.", ""), ("greedy.", "noisy."), ("seed1.", "seed2.")])
def test_monitors_that_are_not_numbered_copies_are_refused(names):
    for name in names:
        monitor(f"a/0/{name}monitor.csv", [1])
    with pytest.raises(InputError, match="not numbered copies"):
        read()


def test_monitors_of_two_attempts_are_not_joined():
    for rank, (start, value) in enumerate([(500, 1), (500, 3), (0, -50)]):
        monitor(f"a/0/{rank}.monitor.csv", [value] * 5, start)
    assert read() == [(2, 100)]
    monitor("a/0/2.monitor.csv", [7], start=900)
    with pytest.raises(InputError, match=r"2\.monitor\.csv starts after 1\.monitor\.csv ends"):
        read()


@pytest.mark.parametrize("logs", ["monitors", "both", "evaluations"])
def test_tasks_are_judged_apart_each_at_its_own_steps(logs):
    for name, bonus in (("a", 0), ("b", 1)):
        for env, level in (("Short-v0", 1), ("Long-v1", 8)):
            run = f"{name}/{env}_1" if logs == "evaluations" else f"{name}/{level}"
            if logs != "evaluations":
                monitor(f"{run}/0.monitor.csv", [level + bonus] * level, env=env)
            if logs != "monitors":
                evaluations(f"{run}/evaluations.npz", [10 * level], level + bonus)
    found = read_logs({"a": ["a"], "b": ["b"]}, "score", False).scores
    assert {(s.env, s.variant): (s.score, s.steps) for s in found} == {
        ("Short-v0", "a"): (1, 10),
        ("Short-v0", "b"): (2, 10),
        ("Long-v1", "a"): (8, 80),
        ("Long-v1", "b"): (9, 80),
    }


def test_variants_on_different_tasks_are_compared_only_on_request():
    monitor("a/0/monitor.csv", [1], env="A-v0")
    monitor("b/0/monitor.csv", [2], env="B-v0")
    with pytest.raises(InputError, match=r"A-v0, B-v0.*--role env_id=ignore"):
        longstride.verdict({"a": "a", "b": "b"})
    result = longstride.verdict({"a": "a", "b": "b"}, roles={"env_id": "ignore"})
    assert [row.scores for row in result.results] == [(1,), (2,)]
    monitor("b/1/monitor.csv", [2])
    with pytest.raises(InputError, match="b/1 doesn't say of which"):
        longstride.verdict({"a": "a", "b": "b"})
    monitor("b/0/0.monitor.csv", [2], env="A-v0")
    with pytest.raises(InputError, match="both A-v0 and B-v0"):
        read("b/*")


def test_a_run_that_broke_off_is_lost_and_does_not_shorten_the_others():
    for seed, count in enumerate([20, 3, 19]):
        monitor(f"a/{seed}/monitor.csv", range(count))
    assert read() == [(9, 190), (None, 190), (9, 190)]


def test_evaluations_of_two_calls_or_two_callbacks_are_refused():
    evaluations("a/0/evaluations.npz", [10, 20, 10])
    with pytest.raises(InputError, match=r"evaluations\.npz start again: 10 follows 20"):
        read()
    evaluations("a/0/evaluations_hard.npz", [10])
    with pytest.raises(InputError, match=r"both evaluations\.npz and evaluations_hard\.npz"):
        read()


@pytest.mark.parametrize(
    ("steps", "purge_step", "expected"),
    [
        ([70, 80], None, (2, 80)),  # It went on: six episodes of 1, and two of 5.
        ([40, 50, 60], None, (3, 60)),  # It went on from a checkpoint: three of each.
        ([70, 80], 25, (3, 80)),  # The writer says which steps are void: two of each.
        ([25, 50], None, (5, 50)),  # It started afresh.
    ],
)
def test_a_later_event_file_replaces_the_steps_that_it_logs_again(steps, purge_step, expected):
    events(range(10, 70, 10), 1, start=100)
    events(steps, 5, start=200, purge_step=purge_step)
    assert read() == [expected]


def test_a_restart_also_voids_a_tag_that_only_the_first_attempt_had():
    events([10, 20], -1, start=100, tag="eval/mean_reward")
    events([10, 20], 1, start=100)
    events([10, 20], 5, start=200)
    assert read() == [(5, 20)]


def test_events_that_may_be_of_two_runs_are_refused():
    events([10, 20, 10], 1, start=100)
    with pytest.raises(InputError, match="a/0 start again"):
        read()
    events([10, 20], 5, start=101)
    with pytest.raises(InputError, match="written at once"):
        read()


def test_the_loggers_progress_file_is_read_by_column():
    train, test = "rollout/ep_rew_mean", "eval/mean_reward"
    progress([(5, {}), (10, {train: 1.5}), (20, {train: 2.125}), (25, {test: 7, "note": "a,b"})])
    assert (read(), read(column=test)) == ([(2.125, 20)], [(7, 25)])
    with pytest.raises(InputError, match="Give --column one of"):
        read(column="reward")
    progress([(10, {train: 1}), (20, {train: 2}), (10, {train: 3})])
    with pytest.raises(InputError, match=r"progress\.csv start again"):
        read()


@pytest.mark.parametrize(("end", "expected"), [("20,2", (1, 10)), ("20,25,8", (25, 20))])
def test_an_unended_row_of_progress_counts_only_if_its_cells_are_whole(end, expected):
    Path("progress.csv").write_text(f"time/total_timesteps,rollout/ep_rew_mean,fps\n10,1,80\n{end}")
    assert read("progress.csv") == [expected]
