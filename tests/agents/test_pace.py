"""Repeats, and the gradient steps that a variant gets under each pace."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import new_log
from toys import Match, pictures, short_cartpole

import longstride
from longstride import plugins
from longstride.agents.pace import minibatch_bounds
from longstride.agents.trainer import RunConfig
from longstride.envs.catalog import resolve
from longstride.exploration.settings import parse_explorer
from longstride.learners import LEARNERS, resolve_settings, with_variant
from longstride.variant import Variant

ROLLOUTS = {"n_steps": 8}
EPOCHS = ROLLOUTS | {"batch_size": 6, "n_epochs": 2}
REPLAY = {"train_freq": 4, "gradient_steps": 2, "learning_starts": 21, "target_update_interval": 30}
# 199 steps in 2 environments are 100 rounds: 12 rollouts of 16 steps, and one of 8 that
# Stable-Baselines3 leaves out. They have 3 and 2 minibatches. DQN updates in rounds 12, 16 .. 100,
# and Stable-Baselines3's not in the last.
PLAIN = {
    "a2c": (ROLLOUTS, 13),
    "curiosity": (ROLLOUTS, 13),
    "ppo": (EPOCHS, 2 * (12 * 3 + 2)),
    "dqn": (REPLAY, 2 * 23),
    "sb3:A2C": (ROLLOUTS, 12),
    "sb3:PPO": (EPOCHS, 2 * 12 * 3),
    "sb3:DQN": (REPLAY, 2 * 22),
    "sb3:MaskablePPO": (EPOCHS, 2 * 12 * 3),
    "sb3:QRDQN": (REPLAY | {"policy_kwargs": {"n_quantiles": 4}}, 2 * 22),
}
pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")


@pytest.fixture(autouse=True)
def _own_torch_state():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.random.fork_rng():
        yield
    torch.set_num_threads(threads)


class Endless(gym.Env):
    action_space = observation_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return int(action), float(action), False, False, {}


def config_of(learner, make=short_cartpole, macros=(), repeat=1, **given):
    env = resolve(make, None)
    defaults = PLAIN[learner][0] if learner in PLAIN else {}
    settings = resolve_settings(learner, env, {"n_envs": 2} | defaults | given)
    explorer = (
        parse_explorer("monolithic:rate=0.5", ()) if LEARNERS[learner].default_explorer else None
    )
    return RunConfig(env, learner, settings, 199, variant=Variant(macros, repeat, explorer))


def build(config):
    torch.manual_seed(0)
    return plugins.load(LEARNERS[config.learner].code, "learner")(config)


def refuse_unsupported(config):
    with_variant(config, config.variant)


def train(config, steps=199):
    learner, log = build(config), new_log(config, steps)
    list(learner.train(log))
    return learner, log


def adam_steps(learner):
    state = learner.state()
    return next(
        v for k, v in state.items() if k.startswith(("optimizer.steps", "optimizer.0.step"))
    )


@pytest.mark.parametrize("name", PLAIN)
def test_a_plain_agent_is_the_same_under_both_paces(name):
    (first, log), (second, paced_log) = (
        train(config_of(name, pace=pace)) for pace in ("decision", "step")
    )
    # Stable-Baselines3 may be stopped before it stores the last step, which it never learns from.
    learnt = ({k: v for k, v in e.state().items() if "replay." not in k} for e in (first, second))
    np.testing.assert_equal(*learnt)
    assert log.curve == paced_log.curve
    assert log.gradient_steps == paced_log.gradient_steps == PLAIN[name][1]


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize(
    "variant",
    [
        {"macros": ((0, 1, 0), (1,) * 5)},
        {"repeat": 3},
        {"repeat": 30, "make": Endless},
        {"repeat": 1000, "make": Endless},
    ],
    ids=["macros", "repeat", "longer than a rollout", "longer than the budget"],
)
def test_by_step_a_variant_gets_exactly_the_plain_agents_gradient_steps(name, variant):
    learner, log = train(config_of(name, pace="step", **variant))
    assert log.decisions < 160
    assert log.gradient_steps == adam_steps(learner) == PLAIN[name][1]


@pytest.mark.parametrize(
    ("name", "gradient_steps"),
    # 25 rounds: 3 rollouts and one of 2 steps. DQN updates in rounds 4, 8 .. 24.
    [("a2c", 4), ("ppo", 2 * 10), ("dqn", 2 * 6), ("sb3:PPO", 2 * 9), ("q", None)],
)
def test_by_decision_a_repeat_of_four_gets_a_quarter_of_the_rounds(name, gradient_steps):
    _, log = train(config_of(name, Endless, repeat=4))
    assert (log.decisions, log.env_steps, log.macro_decisions) == (50, 200, 0)
    assert log.gradient_steps == gradient_steps


@pytest.mark.parametrize("name", ["a2c", "curiosity", "ppo"])
def test_a_convolutional_network_learns_from_one_rollout_several_times(name):
    _, log = train(config_of(name, pictures, repeat=7, pace="step", n_steps=2), 24)
    assert log.decisions < 2 * 6  # so there are fewer rollouts than the plain agent's 6
    assert log.gradient_steps == 6 * (2 if name == "ppo" else 1)


@pytest.mark.parametrize("name", ["a2c", "ppo", "sb3:PPO"])
def test_a_resumed_variant_keeps_to_the_plain_agents_rollouts(name):
    config = config_of(name, Endless, repeat=3, pace="step")
    first, second, log = build(config), build(config), new_log(config, config.steps)

    next(policy for policy in first.train(log) if log.env_steps > 100)
    second.load(first.state())
    list(second.train(log))
    assert log.gradient_steps == PLAIN[name][1]


def test_sb3_paces_dict_observations_and_rollouts_of_one_decision():
    cues = [{"cue": np.array([value], np.float32)} for value in (0, 1)]
    space = spaces.Dict(cue=spaces.Box(0, 1, (1,)))
    given = {"n_envs": 1, "n_steps": 2, "normalize_advantage": True, "pace": "step"}
    _, log = train(config_of("sb3:A2C", lambda: Match(space, cues), repeat=4, **given))
    assert log.gradient_steps == 99


def test_sb3s_dqn_takes_one_gradient_step_for_each_primitive_step_if_told_to():
    _, log = train(config_of("sb3:DQN", repeat=3, pace="step", gradient_steps=-1))
    assert log.gradient_steps == 22 * 4 * 2


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (16, [(0, 6), (6, 12), (12, 16)]),
        (8, [(0, 3), (3, 6), (6, 8)]),
        (2, [(0, 1), (0, 1), (1, 2)]),
    ],
)
def test_minibatches_shrink_with_the_rollout_and_keep_their_number(size, expected):
    assert list(map(tuple, minibatch_bounds(size, 16, 6))) == expected


@pytest.mark.parametrize(
    ("name", "given", "reason"),
    [
        ("q", {}, "no gradient steps"),
        ("ppo", {"step_unit": "decision"}, "step_unit=decision"),
        ("sb3:PPO", {"target_kl": 0.1}, "target_kl"),
    ],
)
def test_a_pace_that_cannot_be_kept_is_refused_by_name(name, given, reason):
    refuse_unsupported(config_of(name, Endless, **given))
    with pytest.raises(longstride.InputError, match=f"{name} can't use pace=step.*{reason}"):
        refuse_unsupported(config_of(name, Endless, pace="step", **given))


@pytest.mark.parametrize("repeat", [0, 1001])
def test_a_repeat_of_zero_or_past_the_macro_limit_is_refused(repeat):
    with pytest.raises(longstride.InputError, match="from 1 to 1,000"):
        refuse_unsupported(config_of("ppo", repeat=repeat))
