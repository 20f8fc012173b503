import numpy as np
import pytest
import torch
from helpers import training_of, varied
from toys import pictures

from longstride.agents.autograd import tensor
from longstride.runtime.devices import torch_device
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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("learner", ["a2c", "ppo", "curiosity", "dqn"])
def test_a_seed_decides_the_result_on_a_gpu(learner):
    made = training_of(pictures, learner, **{"learning_starts": 100} if learner == "dqn" else {})
    trial = TrainingSpec(varied(made, macro="0,1"))
    first, second = (trial.run(Workspace("cuda")) for _ in range(2))
    assert first.measures.device == "cuda"
    assert first.files == second.files
