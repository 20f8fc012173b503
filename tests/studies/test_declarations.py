"""Refusals, defaults, estimates and notes follow from what each learner declares."""

import pytest
from helpers import config_in_box, config_of, planned, varied

from longstride import InputError
from longstride.learners import LEARNERS, idle_settings
from longstride.studies import memory
from longstride.studies.costs import learning_seconds


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_learners_family_agrees_with_its_sizes(learner):
    settings = LEARNERS[learner].settings()
    assert (settings.rollout_size > 0) == (settings.family == "on-policy")
    assert (settings.replay_size > 0) == (settings.family == "replay")
    assert (settings.minibatch_size > 0) == settings.has_network
    presets = [name for preset in settings.presets.values() for name in preset]
    assert {*presets, *settings.idle(None)} <= type(settings).model_fields.keys()


@pytest.mark.parametrize(
    ("learner", "settings", "message"),
    [
        (
            "sb3:PPO",
            {"history": 4},
            "history is no setting of sb3:PPO.*a2c, ppo, curiosity, dqn or sac",
        ),
        ("q", {"q.history": 4}, "history is no setting of q.*use a2c"),
        ("ppo", {"n_step": 3}, "use dqn or sac. Or did you mean n_steps"),
        ("q", {}, "needs discrete observations.*Use dqn, sb3:DQN or sb3:QRDQN"),
    ],
)
def test_a_refusal_names_the_learners_that_can(learner, settings, message):
    with pytest.raises(InputError, match=message):
        planned("train", env="CartPole-v1", learner=learner, settings=settings)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ("CartPole-v1", (3, "explorer")),
        ("toys:pictures", (1, "uniform")),
        ("maze", (1, "uniform")),
    ],
)
def test_dqn_has_longer_targets_on_users_environments_without_the_pixel_preset(env, expected):
    settings = config_of(env, "dqn").settings
    assert (settings.n_step, settings.warm_up) == expected


def test_sacs_exploration_schedule_is_idle_without_an_explorer():
    plain = config_in_box("Pendulum-v1", "sac", exploration_fraction=0.5)
    assert "no explorer" in idle_settings(plain)["exploration_fraction"]
    assert "exploration_fraction" not in idle_settings(varied(plain, explore="ez-greedy"))


def test_sacs_estimates_count_its_replay_networks_and_gradient_steps():
    wide = config_in_box("Pendulum-v1", "sac", 10**6, net_arch=[1000, 1000], batch_size=1)
    assert memory._buffer_bytes(wide) == 10**6 * (4 * (3 + 3 + 1) + 16)
    # Three networks have a gradient and two averages each, and two of them have a target.
    assert memory._network_bytes(wide) == pytest.approx(4 * 10**6 * (3 * 4 + 2), rel=0.01)
    usual = config_in_box("Pendulum-v1", "sac", 10**6, n_envs=1, gradient_steps=1)
    assert learning_seconds(usual) == pytest.approx(0.9e-3, rel=0.1)
    assert learning_seconds(varied(usual, repeat=4)) < 0.3 * learning_seconds(usual)
