"""With `history`, an agent sees its last observations and the primitive actions between them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import planned, varied

import longstride
from longstride.agents.ppo import PPO
from longstride.deploy.agent import Agent
from longstride.runtime.training import RunSpec
from longstride.runtime.trial import Workspace


class Recall(gym.Env):
    """A step pays 1 for naming the card that was shown two steps ago, which 8 of 10 steps can."""

    observation_space, action_space, max_steps = spaces.Discrete(3), spaces.Discrete(3), 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cards = [int(self.np_random.integers(3))]
        return self.cards[-1], {}

    def step(self, action):
        is_right = len(self.cards) > 2 and action == self.cards[-3]
        self.cards.append(int(self.np_random.integers(3)))
        return self.cards[-1], float(is_right), False, len(self.cards) > 10, {}


class Counter(gym.Env):
    """Its observation is full of the step's number, from 1 to 6."""

    max_steps = 5

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.step(None)[0], {}

    def step(self, action):
        self.count += 1
        space = self.observation_space
        observation = np.full(space.shape, self.count * int(space.high.max()) // 6, space.dtype)
        return observation, 0.0, False, self.count == 6, {}


NUMBER, TWO = spaces.Box(0, 6, (1,)), spaces.Discrete(2)
GRID = spaces.Box(0, 255, (10, 10, 2), np.uint8)


def config_for(env, learner="ppo", steps=1000, variant=None, **settings):
    values = {"env": env, "learner": learner, "steps": steps, "settings": settings}
    return planned("train", **values, **variant or {}).configs[0]


def counter(observations=NUMBER, actions=TWO):
    return lambda: Counter(observations, actions)


def test_a_macro_is_stacked_step_by_step_and_a_new_episode_starts_from_zeros():
    config = config_for(counter(), variant={"macro": "0,1,1,0"}, history=3)
    with config.open([0]) as executor:
        assert executor.observations.tolist() == [[0, 0, 0, 0, 0, 0, 1]]
        assert executor.step(np.array([2])).next_observations.tolist() == [[3, 0, 1, 4, 1, 0, 5]]
        assert executor.step(np.array([1])).next_observations.tolist() == [[4, 1, 0, 5, 0, 1, 6]]
        assert executor.observations.tolist() == [[0, 0, 0, 0, 0, 0, 1]]
    assert config.layout.shape == (7,)


@pytest.mark.parametrize(
    ("space", "action", "features"),
    [
        (spaces.Box(0, 8, (2,)), [2.0, 11.0], [-0.5, 1]),  # as it was played, inside the Box
        (spaces.MultiDiscrete([3, 2], start=[5, 5]), [2, 0], [0, 0, 1, 1, 0]),
    ],
)
def test_actions_are_scaled_or_one_hot(space, action, features):
    with config_for(counter(actions=space), history=2).open([0]) as executor:
        assert executor.step(np.array([action])).next_observations.tolist() == [[1, *features, 2]]


def test_a_small_grid_is_stacked_as_channels_and_a_large_image_is_refused():
    config = config_for(counter(GRID), history=2)
    with config.open([0]) as executor:
        [stack] = executor.step(np.array([1])).next_observations
    assert stack.shape == config.layout.shape == (6, 10, 10)
    assert stack[:, 3, 4] * 255 == pytest.approx([42, 42, 0, 255, 85, 85])
    with pytest.raises(longstride.InputError, match="image of 16 pixels"):
        config_for(counter(spaces.Box(0, 255, (16, 16, 3), np.uint8)), history=2)


def test_minigrid_keeps_its_sparse_first_layer():
    plain = config_for("MiniGrid-Empty-5x5-v0")
    config = varied(plain, settings={"history": 3})
    assert config.n_nonzero == 3 * plain.n_nonzero + 2 > 2
    with config.open([0]) as executor:
        stacks = [executor.step(np.array([0])).next_observations for _ in range(2)][-1]
    assert np.count_nonzero(stacks) == config.n_nonzero
    assert PPO(config).policy.predict(stacks).values.shape == (1,)


def test_novelty_is_judged_by_the_newest_observation():
    def rewards(history):
        with config_for(Recall, history=history, novelty=5.0).open([0]) as executor:
            return [executor.step(np.array([0])).rewards[0] for _ in range(9)]

    assert rewards(3) == rewards(1)


@pytest.mark.parametrize("learner", ["curiosity", "dqn"])
@pytest.mark.parametrize("observations", [NUMBER, GRID])
def test_other_learners_train_with_a_history(learner, observations):
    more = {"learning_starts": 16, "batch_size": 4} if learner == "dqn" else {}
    config = config_for(counter(observations), learner, 30, history=2, n_envs=2, **more)
    assert RunSpec(config).run(Workspace()).measures.gradient_steps > 0


@pytest.mark.parametrize("actions", [TWO, spaces.Box(0, 8, (2,)), spaces.MultiBinary(2)])
def test_the_agent_stacks_what_training_does(actions, monkeypatch):
    config = config_for(counter(actions=actions), variant={"durations": 2}, history=3)
    policy, seen = PPO(config).policy, []
    predict = policy.predict
    monkeypatch.setattr(policy, "predict", lambda *given: seen.append(given[0]) or predict(*given))
    agent, env = Agent(config, policy, deterministic=False), Counter(NUMBER, actions)
    decisions, state = [], None
    for _ in range(3):
        observation, _ = env.reset()
        for step in range(5):
            action, state = agent.predict(observation, state, episode_start=step == 0)
            observation = env.step(action)[0]
            decisions += [state.actions] * int(state.steps_taken[0] == 1)
    assert len(decisions) < 15
    with config.open([0]) as executor:
        for stacks, decision in zip(seen, decisions, strict=True):
            np.testing.assert_array_equal(executor.observations, stacks)
            executor.step(decision)


def test_ppo_recalls_a_card_and_so_does_its_loaded_agent():
    options = {"learner": "ppo", "steps": 10_000, "workers": 1, "progress": False}
    result = longstride.train(Recall, settings={"history": 3}, **options)
    agent, env, state, total = longstride.load_agent(result), Recall(), None, 0
    observation, _ = env.reset(seed=0)
    for _ in range(10):
        action, state = agent.predict(observation, state)
        observation, reward, *_ = env.step(action)
        total += reward
    assert total == result.deployed_return == 8
