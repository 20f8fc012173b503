"""The agent of `load_agent`, played by the user's own loop on the plain environment."""

import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from toys import Match, Script, Strict

import longstride
from longstride.runtime.folder import open_run

pytestmark = pytest.mark.usefixtures("in_this_process")

REPLAY = {"learning_starts": 100, "train_freq": 8}
ROLLOUTS = {"n_steps": 64, "batch_size": 64, "n_epochs": 1}
SHORT = {"max_episode_steps": 30}


def trained(env, learner="a2c", settings=None, steps=320, **study):
    """With `score=greedy` it never samples, so its episodes can be played again."""
    settings = {"score": "greedy"} | (settings or {})
    return longstride.train(env, learner=learner, settings=settings, steps=steps, **study)


def recorded(result):
    episodes = open_run(result.folder).records[0].measures.deployed_episodes
    assert len(episodes) >= 3
    return [seed for seed, _ in episodes], [value for _, value in episodes]


def returns_of(agent, env, seeds):
    """One state goes through all episodes, so each start has to drop what is in progress."""
    state, returns = None, []
    for seed in seeds:
        (seen, info), is_over, rewards = env.reset(seed=seed), False, []
        while not is_over:
            masks = info.get("action_mask")
            action, state = agent.predict(seen, state, not rewards, action_masks=masks)
            assert env.action_space.contains(action)
            seen, reward, terminated, truncated, info = env.step(action)
            is_over, rewards = terminated or truncated, [*rewards, reward]
        returns.append(sum(rewards))
    return returns


@pytest.mark.parametrize(
    ("env", "learner", "settings", "study"),
    [
        ("Pendulum-v1", "a2c", {}, {"macro": "0,2,2", "rescale": True}),
        ("Pendulum-v1", "ppo", {"n_envs": 2}, {"repeat": 4}),
        ("Pendulum-v1", "dqn", REPLAY, {"macro": "holds:4", "repeat": 2}),
        ("CartPole-v1", "curiosity", {"n_envs": 2}, {"macro": "0,1"}),
        ("CliffWalking-v1", "q", {}, {"macro": "0,1,2"}),
        ("Pendulum-v1", "sb3:PPO", ROLLOUTS | {"normalize": True}, {"repeat": 4}),
        ("CartPole-v1", "sb3:DQN", REPLAY, {"macro": "0,1"}),
        ("CartPole-v1", "sb3:RecurrentPPO", ROLLOUTS, {"steps": 100}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_on_the_same_seeds_it_gets_the_recorded_returns(env, learner, settings, study):
    result = trained(env, learner, settings, env_args=SHORT, **study)
    seeds, returns = recorded(result)
    played = returns_of(longstride.load_agent(result), gym.make(env, **SHORT), seeds)
    assert played == pytest.approx(returns, rel=1e-4)


def test_it_opens_in_a_new_process_without_the_environments_code():
    def shifted():
        return gym.wrappers.TransformObservation(
            gym.make("Pendulum-v1"), lambda seen: seen + 5, gym.spaces.Box(-20, 20, (3,))
        )

    action, _ = longstride.load_agent(trained(shifted, out="run")).predict(np.float32([5, 6, 7]))
    code = "import longstride, numpy as np\n"
    code += "print(longstride.load_agent('run').predict(np.float32([5, 6, 7]))[0].tolist())"
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == action.tolist()


def test_the_start_of_an_episode_drops_the_macro_in_progress():
    def combination():
        """Pays for -1, 0 and 1 in turn, and shows nothing, so that only the macro earns it all."""

        class Combination(Script):
            def step(self, action):
                t = int(self.observation[0])
                return super().step(action)[0], float(action == t - 1), t == 2, False, {}

        blind = gym.spaces.Discrete(1)
        return gym.wrappers.TransformObservation(Combination(start=-1), lambda seen: 0, blind)

    agent = longstride.load_agent(trained(combination, steps=3000, macro="LEFT,FIRE,RIGHT"))
    state, played = None, []
    for starts in ([True, True], [False, False], [True, False], [False, False]):
        actions, state = agent.predict(np.zeros(2, int), state, np.array(starts))
        played.append(actions.tolist())
    assert np.transpose(played).tolist() == [[-1, 0, -1, 0], [-1, 0, 1, -1]]
    with pytest.raises(longstride.InputError, match="state is of 2 episodes"):
        agent.predict(0, state)


@pytest.mark.parametrize("learner", ["a2c", "sb3:A2C"])
def test_a_batch_of_dictionaries_gets_each_ones_own_action(learner):
    space = gym.spaces.Dict(cue=gym.spaces.Box(-1, 1, (1,)), other=gym.spaces.Discrete(2))
    cues = [{"cue": np.float32([value]), "other": 1} for value in (-1, 1)]
    result = trained(lambda: Match(space, cues), learner, {"n_envs": 8, "gamma": 0}, steps=1600)
    agent = longstride.load_agent(result)
    assert [agent.predict(cue)[0] for cue in cues] == [0, 1]
    batch = {"cue": np.float32([[1], [-1], [1]]), "other": np.ones(3, int)}
    assert agent.predict(batch)[0].tolist() == [1, 0, 1]
    with pytest.raises(longstride.InputError, match="The agent observes Dict"):
        agent.predict(np.zeros(5))


@pytest.mark.parametrize(
    ("learner", "settings"), [("a2c", {"action_masks": True}), ("sb3:MaskablePPO", ROLLOUTS)]
)
def test_masks_keep_it_from_forbidden_actions_even_within_a_macro(learner, settings):
    result = trained(Strict, learner, settings, macro="2,2,2")
    agent, (seeds, returns) = longstride.load_agent(result), recorded(result)
    assert returns_of(agent, Strict(), seeds) == returns
    agent.deterministic = False
    returns_of(agent, Strict(), range(20))  # which raises on a forbidden action


def test_stable_baselines3_evaluates_it():
    result = trained("Pendulum-v1", repeat=4, env_args=SHORT)
    agent = longstride.load_agent(result)
    envs = make_vec_env(lambda: gym.make("Pendulum-v1", **SHORT), 2, seed=7)
    theirs, _ = evaluate_policy(agent, envs, 2, return_episode_rewards=True)
    assert theirs == pytest.approx(returns_of(agent, gym.make("Pendulum-v1", **SHORT), [7, 8]))


def test_what_holds_no_single_agent_is_refused():
    with pytest.raises(longstride.InputError, match="takes a result of tune or train"):
        longstride.load_agent({"repeat": 2})
    longstride.verdict({"plain": [1, 2], "mine": [3, 4]}, "plain", out="scores")
    with pytest.raises(longstride.InputError, match="advises no single agent"):
        longstride.load_agent("scores")
