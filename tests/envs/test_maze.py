import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.sparse import csgraph

from longstride.envs.batch import TERMINATED, TRUNCATED
from longstride.envs.catalog import resolve
from longstride.envs.registration import MAZES, gymnasium_id

FORWARD, LEFT, RIGHT = range(3)


def pose(observation):
    row, column, heading = np.flatnonzero(observation)
    rows = len(observation) - 21 - 8
    return row, column - rows, heading - rows - 21


def test_a_walk_from_the_sparse_start_reaches_the_goal_and_is_paid():
    env = gym.make("longstride/MazeSparse-v0")
    assert pose(env.reset(seed=0)[0]) == (6, 2, 0)
    walk = [FORWARD] * 12 + [LEFT] * 2 + [FORWARD] * 4 + [RIGHT] * 2 + [FORWARD] * 4
    walk += [RIGHT] * 2 + [FORWARD] * 8
    steps = [env.step(action) for action in walk]
    assert [step[2] for step in steps] == [False] * (len(walk) - 1) + [True]
    assert sum(step[1] for step in steps) == pytest.approx(1 - 0.001 * len(walk))


def test_super_sparse_is_the_farthest_from_the_goal():
    def distance(name):
        world = resolve(name).world
        links = np.zeros((len(world.cells),) * 2)
        links[np.arange(len(links))[:, None], world.next_states] = 1
        distances = csgraph.shortest_path(links, indices=world.starts[0])
        return distances[(world.cells == world.goal).all(axis=1)].min()

    sparse, very, extreme = map(distance, MAZES[1:])
    assert sparse < very < extreme / 1.3


@pytest.mark.parametrize("name", MAZES)
def test_the_batch_and_the_gymnasium_form_are_the_same_world(name):
    env = gym.make(gymnasium_id(name))
    check_env(env.unwrapped)
    batch = resolve(name).open([0, 1, 2])
    env.reset()
    env.unwrapped.state = int(batch.states[1])
    others = batch.observe()[[0, 2]]
    for t, action in enumerate(np.random.default_rng(0).integers(3, size=300), 1):
        observation, reward, terminated, truncated, _ = env.step(action)
        assert batch.step(np.array([1]), action[None]) == (
            reward,
            terminated * TERMINATED + truncated * TRUNCATED,
        )
        assert (batch.observe()[1] == observation).all()
        assert truncated == (t == 300)
    assert (batch.observe()[[0, 2]] == others).all()
