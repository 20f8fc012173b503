"""The diagnostics of an update are those that Stable-Baselines3 logs for the same batch."""

import numpy as np
import pytest
import torch
from helpers import RAW, build, config_in_box, config_of, new_log, use_torch, varied, with_noise
from sb3_twins import N_ENVS, ONLY, SHARED, fill_buffer, sb3_twin
from toys import cartpole_in_a_box, short_cartpole

from longstride.agents.on_policy_diagnostics import explained_variance


@pytest.mark.parametrize("name", ["a2c", "ppo"])
@pytest.mark.parametrize("engine", ["compiled", "autograd"])
@pytest.mark.parametrize("make", [short_cartpole, cartpole_in_a_box])
def test_the_diagnostics_are_stable_baselines3s(name, engine, make, monkeypatch):
    if engine == "autograd":
        use_torch(monkeypatch)
    made = config_in_box(make, name, n_envs=N_ENVS, **RAW, **SHARED, **ONLY[name])
    with build(made) as (config, learner), config.open([0, 1, 2, 3]) as executor:
        with_noise(learner.network, 0.01)
        model = sb3_twin(name, make, learner)
        rollout = learner.collect(executor, new_log(config))
    fill_buffer(model, rollout)
    ours = learner.diagnostics(rollout, learner.update(rollout, learner.settings.learning_rate))
    model.train()

    logged = {key[len("train/") :]: value for key, value in model.logger.name_to_value.items()}
    expected = {key: logged[key] for key in ("value_loss", "explained_variance")}
    expected["entropy"] = -logged["entropy_loss"]
    if name == "ppo":
        expected |= {key: logged[key] for key in ("approx_kl", "clip_fraction")}
    else:  # Their A2C logs no KL, so it is worked out from their policy after its step.
        [batch] = model.rollout_buffer.get()
        actions = batch.actions if config.is_continuous else batch.actions.flatten()
        with torch.no_grad():
            log_probs = model.policy.evaluate_actions(batch.observations, actions)[1]
        log_ratios = (log_probs - batch.old_log_prob).double()
        expected["approx_kl"] = float((log_ratios.exp() - 1 - log_ratios).mean())
    assert min(map(abs, expected.values())) > 1e-5
    assert ours == pytest.approx(expected, rel=2e-3, abs=1e-6)


def test_the_entropy_leaves_out_the_prior_of_durations():
    made = varied(config_of("CartPole-v1", "a2c"), durations=2)
    with build(made) as (config, learner), config.open(list(range(16))) as executor:
        update = learner.update(learner.collect(executor, new_log(config)), 0.0)
    prior = np.array([2, 2, 1, 1]) / 6
    assert update.diagnostics["entropy"] == pytest.approx(-prior @ np.log(prior), abs=1e-3)


def test_training_records_them_only_when_the_log_wants_them(monkeypatch):
    made = config_of("CartPole-v1", "a2c", n_envs=1, n_steps=2)
    with build(made) as (config, learner):
        log, recorded = new_log(config, 1000), []
        record = log.record_diagnostics
        monkeypatch.setattr(
            log, "record_diagnostics", lambda each: record(each) or recorded.append(each)
        )
        updates = len(list(learner.train(log)))
    assert updates == 500
    assert len(recorded) in (100, 101)  # The last update comes after the curve's last point.
    assert recorded[0].keys() == {"value_loss", "entropy", "approx_kl", "explained_variance"}


def test_equal_returns_have_no_explained_variance():
    assert explained_variance(np.float32([1, 1]), np.float32([0, 2])) is None
