import dataclasses

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import build, config_of, new_log, planned, run_trial
from toys import Match, Script

from longstride.agents.curiosity import CuriosityModule
from longstride.agents.on_policy import Rollout
from longstride.runtime.stored import restore_config, stored_config
from longstride.studies.notes import idle_notes


def rollout_of(before, choices, after):
    ones = np.ones((1, len(choices)))
    steps = np.array([choices]), None, 0 * ones, ones, ones == 0, ones == 1
    return Rollout(before[None], None, None, *steps, after.copy(), [])


@pytest.mark.parametrize(
    "space", [spaces.Box(0, 1, (12,)), spaces.Box(0, 255, (4, 42, 42), np.uint8)], ids=str
)
def test_the_bonus_falls_on_a_transition_seen_often_and_stays_higher_on_a_new_one(space):
    space.seed(0)
    states = np.array([space.sample() for _ in range(4)])
    familiar, new = (
        rollout_of(states[:2], [0, 1], states[1::-1]),
        rollout_of(states[2:3], [0], states[3:]),
    )
    made = config_of(lambda: Match(space, states), "curiosity", learning_rate=1e-3)
    with build(made, (), 0) as (_, learner):
        first = learner.bonuses_and_loss(familiar)[0].mean()
        for _ in range(150):
            learner.network.optimizer.gradient.zero_()
            learner.bonuses_and_loss(familiar)[1].backward()
            learner.network.optimizer_step(1e-3)
        later, novel = (learner.bonuses_and_loss(rollout)[0].mean() for rollout in (familiar, new))
    assert later < first / 10
    assert novel > 10 * later


@pytest.mark.parametrize("unit", [False, True])
def test_the_bonus_and_the_loss_are_the_papers_on_the_true_next_observations(unit):
    settings = {"n_envs": 2, "n_steps": 7, "unit_features": unit, "normalize": False}
    made = config_of(lambda: Script([0, 0, 0]), "curiosity", **settings)
    with (
        build(made, ((0, 1),), 0) as (config, learner),
        config.open([0, 1]) as envs,
    ):
        torch.nn.init.normal_(learner.curiosity.encoder[0].bias)  # so that no phi is 0
        rollout = learner.collect(envs, new_log(config))
        bonuses, loss = learner.bonuses_and_loss(rollout)
    following = np.roll(rollout.inputs, -1, axis=0)
    following[rollout.is_last] = rollout.last_inputs
    # The script's observation counts its steps, so it rises within an episode, and to its end.
    assert (following > rollout.inputs).all()
    parts = rollout.inputs, rollout.choices[:, :, 0], following
    before, choices, after = (torch.tensor(np.concatenate(part)) for part in parts)
    module = learner.curiosity
    phi, next_phi = module.encoder(before), module.encoder(after)
    start, target = (x / x.norm(dim=1, keepdim=True) if unit else x for x in (phi, next_phi))
    predicted = module.forward_model(torch.hstack([start, torch.eye(4)[choices]]))
    errors = 0.5 * ((predicted - target) ** 2).sum(1)
    guesses = module.inverse_model(torch.hstack([phi, next_phi])).softmax(1)
    inverse = -guesses[range(14), choices].log()
    assert rollout.ends.any()
    assert bonuses.ravel() == pytest.approx(0.01 * errors.detach().numpy(), rel=1e-3)
    assert loss.item() == pytest.approx((0.8 * inverse + 0.2 * errors).mean().item(), rel=1e-3)


@pytest.mark.parametrize(("ending", "is_paid"), [("terminated", False), ("truncated", True)])
def test_a_missing_frame_earns_no_bonus(ending, is_paid):
    made = config_of(lambda: Script([0], ending), "curiosity")
    layout = dataclasses.replace(made.env.layout, has_terminal_observation=False)
    made = dataclasses.replace(made, env=dataclasses.replace(made.env, layout=layout))
    with build(made, (), 0) as (config, learner), config.open([0]) as envs:
        assert learner.bonuses_and_loss(learner.collect(envs, new_log(config)))[0].any() == is_paid


def test_on_images_the_bonus_does_not_grow_with_the_encoders_weights():
    space = spaces.Box(0, 255, (4, 42, 42), np.uint8, seed=0)
    states = np.array([space.sample() for _ in range(2)])
    rollout = rollout_of(states, [0, 1], states[::-1])
    with build(config_of(lambda: Match(space, states), "curiosity"), (), 0) as (
        _,
        learner,
    ):
        for weights in learner.curiosity.encoder.parameters():
            weights.data.mul_(10)
        # An untrained forward model predicts about 0, for a target of length 1.
        assert learner.bonuses_and_loss(rollout)[0].ravel() == pytest.approx([0.005] * 2, rel=0.02)


def test_a_stored_trial_without_unit_features_is_restored_without_them():
    config = config_of("doom", "curiosity")
    stored = stored_config(config)
    assert stored["settings"].pop("unit_features")
    assert not restore_config(stored, config.env).settings.unit_features


def test_doom_frames_become_288_features():
    module = CuriosityModule(config_of("doom", "curiosity").env.layout, 5)
    assert module.encoder(torch.zeros(1, 4, 42, 42, dtype=torch.uint8)).shape == (1, 288)


def test_it_learns_and_the_bonus_stays_out_of_the_score():
    assert run_trial(lambda: Match(spaces.Discrete(2), [0, 1]), "curiosity", 8000)["score"] > 3.5
    assert run_trial(lambda: Script([0, 0]), "curiosity", bonus_scale=100)["score"] == 0


def test_a_short_run_on_doom_points_to_the_settings_that_learn():
    def points(**given):
        plan = planned("train", env="doom", learner="curiosity", **given)
        return any("doom-overnight" in note for note in idle_notes(plan))

    assert points(steps="2M")
    assert not points(steps="2M", settings={"n_envs": 4})
    assert not points(steps="10M")
