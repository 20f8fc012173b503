import contextlib
import shlex

import gymnasium as gym
import numpy as np
import psutil
import pytest
from helpers import command, planned, run_trial

import longstride
from longstride.envs.batch import TERMINATED, TRUNCATED
from longstride.envs.catalog import resolve
from longstride.envs.envpool import EnvpoolBatch
from longstride.envs.gymnasium_batch import GymnasiumBatch
from longstride.envs.users import PreprocessingOptions

pytestmark = pytest.mark.usefixtures("in_this_process")

ONE = np.array([0])


def play(batch, n_actions, steps, favoured=0):
    """Random actions on random subsets of the members, with all that they see."""
    rng, seen = np.random.default_rng(0), [batch.observe()]
    with contextlib.closing(batch):
        for _ in range(steps):
            members = rng.permutation(batch.n_envs)[: rng.integers(1, batch.n_envs + 1)]
            actions = rng.integers(n_actions + 3, size=len(members))
            rewards, flags = batch.step(members, np.where(actions < n_actions, actions, favoured))
            seen += [rewards, flags, batch.observe()]
            if flags.any():
                batch.reset(members[flags > 0])
                seen.append(batch.observe())
    return seen


@pytest.mark.parametrize(
    ("name", "args", "favoured"),
    [
        ("MiniGrid-Empty-5x5-v0", {}, 2),
        ("MiniGrid-Empty-5x5-v0", {"max_episode_steps": 30}, 2),
        ("CliffWalking-v1", {"max_episode_steps": 40}, 1),
    ],
)
def test_a_deterministic_task_goes_exactly_as_its_gymnasium_twin(name, args, favoured):
    pooled, twin = resolve(f"envpool:{name}", args), resolve(name, args)
    assert (pooled.layout, pooled.preprocessing) == (twin.layout, twin.preprocessing)
    ours, theirs = (
        play(env.open([1, 2, 3]), env.layout.n_actions, 1500, favoured) for env in (pooled, twin)
    )
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-6)
    assert {flag for each in ours if each.dtype == int for flag in each} - {0} == {
        TERMINATED,
        TRUNCATED,
    }


@pytest.mark.parametrize("name", ["CartPole-v1", "MountainCarContinuous-v0"])
def test_each_step_and_each_final_observation_is_the_twins_from_the_same_state(name):
    pooled, twin = resolve(f"envpool:{name}"), resolve(name).make()
    twin.reset(seed=0)
    batch, terminations = pooled.open([7]), 0
    for _ in range(400):
        [state] = batch.observe()
        twin.unwrapped.state = state.astype(float)
        action = (pooled.layout.n_actions - 1) * int(state[1] >= 0)  # which ends either task
        observation, reward, terminated, _, _ = twin.step(action)
        [paid], [flags] = batch.step(ONE, np.array([action]))
        np.testing.assert_allclose(batch.observe()[0], observation, atol=1e-5)
        assert (paid, flags) == (pytest.approx(reward), terminated * TERMINATED)
        if terminated:
            terminations += 1
            batch.reset(ONE)
            twin.reset()
    assert terminations >= 2


def test_reaching_the_goal_on_the_last_step_is_no_time_out():
    path = [0, *[1] * 11, 2]
    for limit, ending in ((13, TERMINATED), (12, TRUNCATED)):
        batch = resolve("envpool:CliffWalking-v1", {"max_episode_steps": limit}).open([0])
        flags = [batch.step(ONE, np.array([action]))[1][0] for action in path[:limit]]
        assert flags == [0] * (limit - 1) + [ending]


def test_a_time_limit_can_be_longer_than_envpools_own():
    batch = resolve("envpool:MountainCar-v0", {"max_episode_steps": 300}).open([0])
    assert [batch.step(ONE, ONE)[1][0] for _ in range(300)] == [0] * 299 + [TRUNCATED]


@pytest.mark.parametrize(
    "name",
    ["MiniGrid-DoorKey-6x6-v0", "Pendulum-v1", "MountainCar-v0", "FrozenLake-v1", "Breakout-v5"],
)
def test_one_pool_equals_copies_that_are_each_prepared_by_gymnasiums_wrappers(name):
    env = resolve(f"envpool:{name}", {"max_episode_steps": 20}, PreprocessingOptions(rescale=True))
    seeds = [5, 2**31 + 9, 2]
    pooled, copies = env.open(seeds), GymnasiumBatch(env.make, seeds)
    assert isinstance(pooled, EnvpoolBatch)
    ours, theirs = (play(batch, env.layout.n_actions, 60) for batch in (pooled, copies))
    assert all(np.array_equal(a, b) for a, b in zip(ours, theirs, strict=True))


def test_a_members_seed_alone_decides_its_start():
    env = resolve("envpool:Acrobot-v1")
    first, second = env.open([1, 2]).observe(), env.open([2, 3, 1]).observe()
    assert first.tolist() == second[[2, 0]].tolist()
    assert len(np.unique(second, axis=0)) == 3


def test_actions_have_their_twins_names_and_unbounded_spaces_raise_no_note():
    assert resolve("ENVPOOL:breakout-v5").layout.action_names == ("NOOP", "FIRE", "RIGHT", "LEFT")
    assert resolve("envpool:LunarLander-v3").notes == []


def test_threads_dont_grow_with_the_members_and_end_with_the_batch():
    env, counts = resolve("envpool:CartPole-v1"), []
    before = psutil.Process().num_threads()
    for n_envs in (1, 16):
        with contextlib.closing(env.open(list(range(n_envs)))) as batch:
            counts.append(psutil.Process().num_threads())
            assert batch._pool._pool.config["num_threads"] == 1
    assert counts[1] <= counts[0]
    assert psutil.Process().num_threads() <= before


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("Acrobat-v1", {}, "Acrobot-v1"),
        ("Acrobot-v1", {"gravity": 1}, "gravity"),
        ("Acrobot-v1", {"num_envs": 4}, "n_envs"),
        ("Go9x9-v1", {}, "several players"),
    ],
)
def test_refusals_name_the_cause(name, args, cause):
    with pytest.raises(longstride.InputError, match=cause):
        resolve(f"envpool:{name}", args)


@pytest.mark.parametrize("learner", ["dqn", "sb3:A2C"])
def test_other_learners_train_with_macros_and_repeat_themselves(learner):
    one, other = (run_trial("envpool:CartPole-v1", learner, 1200, ((0, 1),)) for _ in range(2))
    assert one["curve"] == other["curve"]
    assert one["episodes"] > 10


def test_what_is_tuned_on_envpool_goes_to_the_gymnasium_twin():
    name = "MiniGrid-Empty-5x5-v0"
    result = longstride.tune(f"envpool:{name}", steps="1k", budget=3, confirm=2, out="run")
    env = longstride.wrap(gym.make(f"minigrid:{name}"), result)
    assert env.observation_space.shape == resolve(f"envpool:{name}").layout.shape
    assert longstride.load("run") == result
    assert f"envpool:{name}" in shlex.split(result.next_command)
    twin = gym.make(f"minigrid:{name}")
    assert twin.action_space.contains(longstride.load_agent(result).predict(twin.reset()[0])[0])


def test_it_is_offered_where_it_has_the_id_and_never_swapped_in():
    name = "MiniGrid-DoorKey-6x6-v0"
    assert not planned("train", env=name).workload[0][0].env.is_envpool
    assert f"As envpool:{name} it would" in command(f"tune {name} --dry-run").stderr
    assert "envpool" not in command("tune maze --learner q --dry-run").stderr
