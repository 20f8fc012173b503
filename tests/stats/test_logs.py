"""Verdicts on folders of logs, on several score files, and on arrays."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import command_json
from stable_baselines3.common.monitor import Monitor
from torch.utils.tensorboard import SummaryWriter

import longstride

pytestmark = pytest.mark.usefixtures("in_this_process")

RUNS = {"plain": "logs/plain-*", "mine": "logs/mine-*"}


def folder(name):
    (path := Path("logs", name)).mkdir(parents=True, exist_ok=True)
    return path


def monitor(name, returns, rank=0, start=0.0):
    rows = "".join(f"{value},10,{i + 1}\n" for i, value in enumerate(returns))
    (path := folder(name) / f"{rank}.monitor.csv").write_text(
        f'#{{"t_start": {start}}}\nr,l,t\n{rows}'
    )
    return path


def scores(given=RUNS, **more):
    return {row.variant: row.scores for row in longstride.verdict(given, **more).results}


def test_runs_are_compared_at_the_steps_that_all_reached_with_curves_and_a_speed_up():
    for seed in range(4):
        monitor(f"plain-{seed}", np.arange(1000) + seed)
        monitor(f"mine-{seed}", 2 * np.arange(3000) + seed)
    result = command_json("verdict plain=logs/plain-* mine=logs/mine-* --out run")
    assert [row["scores"][0] for row in result["results"]] == [949.5, 1899]
    assert (result["advice"], result["speedup"]["mean"]) == ("use", pytest.approx(1.9, abs=0.1))
    assert "Learning curves" in Path("run/report.html").read_text()


def test_a_runs_monitor_files_are_joined_in_the_order_of_time():
    for name in ("plain-0", "mine-0"):
        monitor(name, [5] * 100, rank=0, start=1000.0)
        monitor(name, [1] * 100, rank=1)
    assert scores() == scores({"plain": "logs/plain-0/*.csv", "mine": Path("logs/mine-0")})
    assert scores()["mine"] == (5,)


def test_the_librarys_own_monitor_is_read_also_from_a_folder_of_runs_and_as_saved_again():
    env = Monitor(gym.make("MountainCar-v0", max_episode_steps=3), str(folder("a/seed0")))
    for _ in range(2):
        env.reset()
        [env.step(0) for _ in range(3)]
    env.close()
    text = Path("logs/a/seed0/monitor.csv").read_text().splitlines()
    lines = [
        "Run 1",
        "By me",
        text[0],
        "",
        *(line.upper().replace(",", ";").replace(".", ",") for line in text[1:]),
    ]
    (folder("b/seed0") / "monitor.csv").write_text("\r\n".join([*lines, ";;", ""]), "utf-8-sig")
    assert scores({"a": "logs/a", "b": "logs/b"}) == {"a": (-3,), "b": (-3,)}


def test_empty_and_cut_logs_are_lost_or_shorter_and_are_named():
    monitor("plain-0", [1] * 50)
    cut = monitor("mine-0", [2] * 20)
    cut.write_text(cut.read_text() + "999,1")
    monitor("mine-1", [])
    monitor("mine-2", []).write_text("")
    folder("mine-3")
    monitor("mine-4", []).write_text('#{"t_start": 0, "env_id": "A-v0"}\n')
    result = longstride.verdict(RUNS)
    assert result.results[1].scores == (2, None, None, None, None)
    said = " ".join(result.warnings)
    assert "200 steps" in said and "whole: logs/mine-0" in said
    assert "lost: logs/mine-1, logs/mine-2, logs/mine-3, logs/mine-4" in said


def test_evaluations_come_before_monitor_files_unless_a_column_says_otherwise():
    for name, timesteps in {"plain-0": [10, 20], "mine-0": [10, 20, 30]}.items():
        results = [[each, each + 2] for each in timesteps]
        np.savez(folder(name) / "evaluations.npz", timesteps=timesteps, results=results)
        monitor(name, [7])
    assert scores() == {"plain": (21,), "mine": (21,)}
    assert scores(column="r")["mine"] == (7,)


def test_tensorboard_events_are_read_by_tag():
    for name in ("plain-0", "mine-0"):
        with SummaryWriter(folder(name) / "PPO_1") as writer:
            for step in range(1, 4):
                writer.add_scalar("rollout/ep_rew_mean", step, step)
                writer.add_scalar("Mine", 10 * step, step, new_style=True)
    assert (scores()["mine"], scores(column="mine")["mine"]) == ((3,), (30,))
    with pytest.raises(longstride.InputError, match="one of rollout/ep_rew_mean, Mine"):
        scores(column="reward")
    [events] = Path("logs/mine-0/PPO_1").iterdir()
    events.write_bytes(events.read_bytes()[:-5])
    result = longstride.verdict(RUNS, column="Mine")
    assert result.results[0].scores == (20,) and "cut off" in " ".join(result.warnings)


def test_a_run_cannot_be_on_both_sides_nor_a_pattern_empty():
    monitor("plain-0", [1])
    with pytest.raises(longstride.InputError, match="both plain and all"):
        scores({"plain": "logs/plain-*", "all": "logs/*"})
    with pytest.raises(longstride.InputError, match=r"Nothing matches logs/mine-\*"):
        scores()


def test_several_files_are_one_table_whichever_variants_each_has():
    texts = [",B,C\n0,5,7.5\n", ",A,B\n0,1.5,3\n1,2.5,4\n", "variant;seed;score\nc;9;8\n"]
    paths = [Path(f"{i}.csv") for i in range(3)]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    assert scores(paths, baseline="A") == {"A": (1.5, 2.5), "B": (3, 4, 5), "C": (7.5, 8)}
    with pytest.raises(longstride.InputError, match="is in both"):
        scores([paths[1], paths[2], paths[2]], baseline="A")


def test_an_array_is_of_runs_by_tasks():
    plain = np.arange(6.0).reshape(3, 2)
    result = longstride.verdict({"plain": plain, "mine": plain + 1})
    assert [(row.env, row.scores) for row in result.results[1::2]] == [
        ("task 1", (1, 3, 5)),
        ("task 2", (2, 4, 6)),
    ]
    with pytest.raises(longstride.InputError, match="same tasks"):
        longstride.verdict({"plain": plain, "mine": plain.T})
