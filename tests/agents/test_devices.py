import numpy as np
import pytest
import torch
from helpers import training_of, varied
from mock_gpu import mock_gpu
from toys import Dial, Pictures, pictures

import longstride
from longstride.agents.autograd import tensor
from longstride.runtime.devices import torch_device
from longstride.runtime.folder import open_run
from longstride.runtime.training import TrainingSpec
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
    made = training_of(pictures, learner, **{"learning_starts": 100} if learner == "dqn" else {})
    trial = TrainingSpec(varied(made, macro="0,1"))
    first, second = (trial.run(Workspace("cuda")) for _ in range(2))
    assert first.measures.device == "cuda"
    assert first.files == second.files
