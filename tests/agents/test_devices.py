import importlib
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import build, config_of, new_log, varied
from mock_gpu import mock_gpu
from toys import Dial, Pictures, pictures

import longstride
from longstride.agents.autograd import tensor
from longstride.agents.settings import NetworkSettings
from longstride.runtime.checkpoint import restore_checkpoint, save_checkpoint
from longstride.runtime.devices import seeded_torch, torch_device
from longstride.runtime.folder import open_run
from longstride.runtime.training import RunSpec
from longstride.runtime.trial import Workspace


def test_workers_take_the_gpus_in_turn_and_small_networks_stay_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    devices = [torch_device("auto", slot, is_small=False) for slot in range(3)]
    assert devices == ["cuda:0", "cuda:1", "cuda:0"]
    assert torch_device("auto", 0, is_small=True) == "cpu"


def test_images_leave_for_the_device_as_bytes():
    assert tensor(np.zeros((1, 4, 8, 8), np.uint8), "meta").dtype == torch.uint8


@pytest.mark.parametrize("has_images", [False, True])
@pytest.mark.parametrize("learner", ["a2c", "ppo", "curiosity", "dqn", "sac"])
def test_every_network_learner_trains_on_a_mock_gpu_and_its_agent_opens_on_the_cpu(
    learner, has_images
):
    def make():
        return Pictures(Dial()) if has_images else Dial()

    settings = {"learning_starts": 8, "batch_size": 4, "gradient_steps": 1, "train_freq": 1}
    if learner not in ("dqn", "sac"):
        settings = {"n_steps": 2} | ({"n_epochs": 1} if learner == "ppo" else {})
    study = {"learner": learner, "steps": 16, "settings": settings | {"n_envs": 2}, "workers": 1}
    with mock_gpu():
        result = longstride.train(make, **study, device="cuda", checkpoint_every=1e-9)
    assert result.gradient_steps >= 4
    assert open_run(result.folder).records[0].measures.device == "cuda"
    action, _ = longstride.load_agent(result).predict(make().reset(seed=0)[0], None)
    assert Dial.action_space.contains(action)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("learner", ["a2c", "ppo", "curiosity", "dqn"])
def test_a_seed_decides_the_result_on_a_gpu(learner):
    made = config_of(pictures, learner, **{"learning_starts": 100} if learner == "dqn" else {})
    trial = RunSpec(varied(made, macro="0,1"))
    first, second = (trial.run(Workspace("cuda")) for _ in range(2))
    assert first.measures.device == "cuda"
    assert first.files == second.files


@pytest.mark.parametrize("starts_in_torch", [False, True])
def test_a_checkpoint_of_one_engine_goes_on_in_the_other(starts_in_torch, monkeypatch):
    made, path = config_of("CartPole-v1"), Path("checkpoint")
    monkeypatch.setattr(NetworkSettings, "needs_torch", lambda *_: starts_in_torch)
    with build(made) as (config, first):
        list(first.train(log := new_log(config, 160)))
        save_checkpoint(path, first, log, {}, {})
    monkeypatch.setattr(NetworkSettings, "needs_torch", lambda *_: not starts_in_torch)
    with build(made, seed=1) as (config, second):
        log = new_log(config, 320)
        assert restore_checkpoint(path, second, log, {}, {})
        np.testing.assert_equal(second.state(), first.state())
        list(second.train(log))
    assert (log.env_steps, log.gradient_steps) == (320, 4)


@pytest.mark.skipif(sys.platform != "linux", reason="counts how often threads sleep, as Linux does")
def test_torchs_idle_threads_sleep_and_do_not_spin():
    def sleeps():
        usage = resource.getrusage
        return usage(resource.RUSAGE_SELF).ru_nvcsw - usage(resource.RUSAGE_THREAD).ru_nvcsw

    resource, numbers = importlib.import_module("resource"), torch.zeros(200_000)
    with seeded_torch(0, 2, "cpu"):
        before = sleeps()
        for _ in range(100):
            numbers.add_(1)  # Both threads work on this.
            time.sleep(0.0002)  # A thread that spins outlasts this, and so never sleeps.
        assert sleeps() - before >= 50
