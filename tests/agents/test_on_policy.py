import random

import numpy as np
import pytest
import torch
from helpers import RAW, build, config_of, new_log, run_trial
from toys import Script

from longstride.agents.returns import advantages


@pytest.mark.parametrize(("ending", "target"), [("truncated", 10), ("terminated", 1)])
def test_a_target_uses_the_final_observation_and_never_the_next_episode(ending, target):
    settings = {"gamma": 0.9, "n_envs": 1, "n_steps": 3, "net_arch": []}
    made = config_of(lambda: Script([1], ending), **settings, **RAW)
    with build(made, (), 0) as (config, learner), config.open([0]) as envs:
        # V is 100 at the start, where the observation is 0, and 10 at the end, where it is 1.
        value = {"network.value.0.weight": -90, "network.value.0.bias": 100}
        learner.load(learner.weights() | value)
        samples = learner.samples(learner.collect(envs, new_log(config)))
    assert samples.returns.tolist() == [target] * 3


def test_lambda_one_gives_the_discounted_return_and_lambda_zero_the_td_error():
    rewards, values, discounts = np.random.default_rng(0).random((3, 6, 1))
    ends, next_values = np.zeros((6, 1), bool), np.append(values[1:], [[2]], axis=0)
    whole = np.cumprod([1, *discounts[:, 0]]) @ [*rewards[:, 0], 2]
    steps = rewards, discounts, ends, values, next_values
    assert advantages(*steps, 1.0)[0] + values[0] == pytest.approx(whole)
    assert advantages(*steps, 0.0) == pytest.approx(rewards + discounts * next_values - values)


def test_ppo_solves_cartpole_with_its_defaults():
    assert run_trial("CartPole-v1", "ppo", steps=40_000)["deployed_return"] >= 400


@pytest.mark.parametrize("learner", ["a2c", "ppo"])
def test_budgets_count_primitive_steps_unless_told_otherwise(learner):
    long = tuple((action,) * 10 for action in range(3))
    plain = run_trial("maze", learner, 4000)
    with_macros = run_trial("maze", learner, 4000, long)
    by_decision = run_trial("maze", learner, 4000, long, step_unit="decision")
    assert plain["env_steps"] == by_decision["decisions"] == 4000
    assert 4000 <= with_macros["env_steps"] < 4000 + 16 * 10
    assert with_macros["decisions"] < 2000 < 8000 < by_decision["env_steps"]


def test_a_seed_decides_the_result_and_global_state_is_left_alone():
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = state(), torch.get_num_threads()
    curves = [run_trial("toys:Noisy", seed=seed)["curve"] for seed in (0, 0, 1)]
    assert curves[0] == curves[1] != curves[2]
    assert (state(), torch.get_num_threads()) == before


def test_atari_gets_the_papers_table_s1():
    common = {"n_envs": 16, "gamma": 0.99, "ent_coef": 0.01, "network": "nature"}
    a2c = {"n_steps": 5, "vf_coef": 0.25, "max_grad_norm": 4, "learning_rate": 1e-3}
    ppo = {"n_steps": 128, "vf_coef": 0.5, "max_grad_norm": 0.5, "learning_rate": 3e-4}
    for learner, own in {"a2c": a2c, "ppo": ppo}.items():
        expected = common | own | {"lr_schedule": "linear", "clip_rewards": True}
        assert expected.items() <= dict(config_of("Pong", learner).settings).items()
