"""On one batch, with the same weights, our numbers are Stable-Baselines3's."""

import numpy as np
import pytest
from helpers import (
    RAW,
    build,
    config_in_box,
    config_of,
    gradient_of,
    new_log,
    use_torch,
    with_noise,
)
from sb3_twins import N_ENVS, ONLY, SHARED, fill_buffer, paired_parameters, sb3_twin
from toys import cartpole_in_a_box, pictures, short_cartpole


@pytest.mark.parametrize("name", ["a2c", "ppo"])
@pytest.mark.parametrize("path", ["compiled", "autograd", "cnn", "compiled box", "autograd box"])
def test_advantages_gradients_and_weights(name, path, monkeypatch):
    path, _, box = path.partition(" ")
    if path == "autograd":
        use_torch(monkeypatch)

    make = cartpole_in_a_box if box else pictures if path == "cnn" else short_cartpole
    of = config_in_box if box else config_of
    made = of(make, name, n_envs=N_ENVS, **RAW, **SHARED, **ONLY[name])
    with (
        build(made, (), 0) as (config, learner),
        config.open([0, 1, 2, 3]) as envs,
    ):
        assert config.uses_torch == (path != "compiled")
        with_noise(learner.network, 0.01)
        model = sb3_twin(name, make, learner)
        rollout = learner.collect(envs, new_log(config))
        assert set(rollout.discounts[rollout.ends]) == {0, 0.95}

        fill_buffer(model, rollout)
        samples, buffer = learner.samples(rollout), model.rollout_buffer
        np.testing.assert_allclose(samples.advantages, buffer.advantages.ravel(), atol=1e-4)
        np.testing.assert_allclose(samples.returns, buffer.returns.ravel(), atol=1e-4)

        learner.update(rollout, learner.settings.learning_rate)
        model.train()

    assert name == "a2c" or model.logger.name_to_value["train/clip_fraction"] > 0
    weights, gradient = learner.network.arrays(), gradient_of(learner.network)
    # Theirs is clipped in place, and the compiled one as it is used.
    clip = min(1, model.max_grad_norm / np.sqrt(sum((g**2).sum() for g in gradient.values())))
    for ours, theirs in paired_parameters(learner.network, model.policy):
        assert theirs.grad.any()
        np.testing.assert_allclose(clip * gradient[ours], theirs.grad, rtol=1e-3, atol=1e-5)
        np.testing.assert_allclose(weights[ours], theirs.data, rtol=0, atol=1e-5)
