import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import contents, is_gone, start, wait_until
from scipy import ndimage
from vizdoom import GameVariable

import longstride
from longstride.envs.batch import TERMINATED, TRUNCATED
from longstride.envs.catalog import resolve
from longstride.envs.doom_maps import floor_plan
from longstride.envs.registration import DOOMS

NOOP, FORWARD, LEFT, RIGHT = range(4)
FIRST = np.array([0])
CELL, CORNER = 8, np.array([100, -1040])


def cell(point):
    return tuple(((np.array(point) - CORNER) / CELL).round().astype(int))


def distances_to_goal(task):
    """In cells, by a flood that keeps clear of the walls."""
    plan, walls = floor_plan(task), np.zeros((160, 160), bool)
    for a, b in plan.walls:
        for point in np.linspace(a, b, 60):
            walls[cell(point)] = True
    free = ~ndimage.binary_dilation(walls, np.ones((5, 5)))
    distances = np.full(walls.shape, np.inf)
    distances[cell(plan.goal)] = 0
    for _ in range(450):
        nearest = ndimage.grey_erosion(distances, footprint=[[0, 1, 0], [1, 0, 1], [0, 1, 0]])
        distances = np.where(free, np.minimum(distances, nearest + 1), np.inf)
    return distances


def steer(game, distances):
    x, y, angle, speed_x, speed_y = (
        game.get_game_variable(getattr(GameVariable, name))
        for name in ("POSITION_X", "POSITION_Y", "ANGLE", "VELOCITY_X", "VELOCITY_Y")
    )
    i, j = cell((x + 4 * speed_x, y + 4 * speed_y))
    around = distances[i - 3 : i + 4, j - 3 : j + 4]
    east, north = np.argwhere(around == around.min()).mean(axis=0) - 3
    error = (np.degrees(np.arctan2(north, east)) - angle + 180) % 360 - 180
    return FORWARD if abs(error) < 25 else LEFT if error > 0 else RIGHT


@pytest.mark.parametrize("task", DOOMS)
def test_a_scripted_walk_reaches_the_goal_and_is_paid(task):
    distances, rewards = distances_to_goal(task), []
    with contextlib.closing(resolve(task).open([3])) as batch:
        flags = 0
        while not flags:
            before = batch.observe()
            [reward], [flags] = batch.step(FIRST, np.array([steer(batch.games[0], distances)]))
            rewards.append(reward)
        assert flags == TERMINATED
        assert (batch.observe() == before).all()  # there is no frame after the goal
    assert rewards[:-1] == pytest.approx([-0.0004] * (len(rewards) - 1))
    assert rewards[-1] == pytest.approx(1, abs=0.0005)
    assert not contents()


def test_the_path_grows_with_sparsity():
    sparse, very, extreme = (distances_to_goal(t)[cell(floor_plan(t).spawns[0])] for t in DOOMS[1:])
    assert sparse < very
    assert extreme / very == pytest.approx(1.5, abs=0.1)
    assert len(floor_plan("doom").spawns) == 17


def test_a_time_out_is_a_truncation_with_a_real_frame():
    with contextlib.closing(resolve("doom-sparse").open([0])) as batch:
        flags = [batch.step(FIRST, np.array([LEFT]))[1][0] for _ in range(525)]
        assert flags == [0] * 524 + [TRUNCATED]
        *_, before, last = batch.observe()[0]
    assert last.mean() > 10
    assert (last != before).any()


def test_the_gymnasium_form_passes_the_checker_and_takes_a_macro_by_name():
    with gym.make("longstride/Doom-v0") as env:
        check_env(env.unwrapped, skip_render_check=True)
        assert longstride.MacroActions(env, "MOVE_FORWARD,TURN_RIGHT").macros == ((FORWARD, RIGHT),)


def engines_under(pid):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] * (child.name() == "vizdoom" and not is_gone(child))
    return found


def test_no_engine_outlives_a_trial_that_fails():
    settings = {"n_envs": 2, "learning_rate": 1e30, "optimizer": "adam"}
    with pytest.raises(longstride.StudyError, match="NaN"):
        longstride.train("doom", steps=500, settings=settings, workers=1)
    assert not engines_under(os.getpid())


def test_engines_and_their_files_go_with_a_killed_owner():
    code = "from longstride.envs.catalog import resolve; b = resolve('doom').open([0, 1]); "
    code += "print(b.games[0].get_instance_id(), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as owner:
        shared = f"*{owner.stdout.readline().strip()}"
        engines = engines_under(owner.pid)
        folder = Path(engines[0].cwd())
        assert len(engines) == 2
        owner.kill()
    wait_until(lambda: all(map(is_gone, engines)) and not folder.exists(), 20)
    assert not list(Path("/dev/shm").glob(shared))


def test_no_engine_outlives_an_interrupted_study():
    process = start("compare doom --seeds 1 --set n_envs=2", start_new_session=True)
    wait_until(lambda: len(engines_under(process.pid)) == 2)
    engines = engines_under(process.pid)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130
    wait_until(lambda: all(map(is_gone, engines)), 20)
    assert [path.name for path in Path().iterdir()] == ["runs"]
