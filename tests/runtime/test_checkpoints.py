from pathlib import Path

import numpy as np
import pytest
from helpers import build, command_json, config_of, new_log, start, wait_until

from longstride.agents.settings import NetworkSettings
from longstride.exploration.settings import parse_explorer
from longstride.runtime.checkpoint import restore_checkpoint, save_checkpoint
from longstride.runtime.training import RunSpec
from longstride.runtime.trial import Workspace


def interrupt_at(share):
    def report(status):
        if status.share >= share:
            raise KeyboardInterrupt

    return report


@pytest.mark.parametrize("learner", ["a2c", "ppo", "curiosity", "dqn", "sac", "q"])
def test_a_checkpoint_holds_the_weights_the_optimiser_and_the_counters(learner):
    env, steps = ("toys:Dial", 5100) if learner == "sac" else ("deep-sea", 2000)
    made, path = config_of(env, learner, steps), Path("checkpoint")
    with build(made, (), 0, parse_explorer("monolithic", ())) as (config, first):
        list(first.train(log := new_log(config, steps)))
        save_checkpoint(path, first, log, {"epoch": b"weights"}, {})
    with build(made, (), 1) as (config, second):
        untrained = {name: array.copy() for name, array in second.state().items()}
        assert restore_checkpoint(path, second, restored := new_log(config, steps), files := {}, {})
    assert not all(np.array_equal(untrained.get(k), each) for k, each in first.state().items())
    assert restored.env_steps >= steps
    assert files == {"epoch": b"weights"}
    np.testing.assert_equal(second.state(), first.state())
    if learner != "q":  # `state` would also be equal if it left the optimiser out
        assert any(each.any() for k, each in second.state().items() if "optimizer.mean" in k)
    assert restored.summary("auc") | {"seconds": 0} == log.summary("auc") | {"seconds": 0}


def test_the_learning_rate_schedule_runs_on_across_an_interruption(monkeypatch):
    monkeypatch.setattr("longstride.runtime.training._REPORT_SECONDS", 0)
    shares = []
    monkeypatch.setattr(NetworkSettings, "rate_at", lambda self, at: shares.append(at) or 1e-3)
    trial = RunSpec(config_of("maze", steps=800, lr_schedule="linear"))
    saving = {"checkpoint": Path("checkpoint"), "checkpoint_every": 0}
    with pytest.raises(KeyboardInterrupt):
        trial.run(Workspace(report=interrupt_at(0.5), **saving))
    assert trial.run(Workspace(**saving)).measures.resumed

    assert shares == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1])


def test_a_killed_run_goes_on_from_its_checkpoint_and_says_so():
    line = "train maze --steps 150k --checkpoint-every 0.2 --out run"
    process = start(line)
    wait_until(lambda: list(Path("run/checkpoints").glob("*.safetensors")))
    process.kill()
    process.wait(60)
    result = command_json(line)
    assert (result["env_steps"], result["gradient_steps"]) == (150_000, 150_000 // (16 * 5))
    assert "checkpoint" in result["warnings"][0]
    assert not list(Path("run/checkpoints").iterdir())
