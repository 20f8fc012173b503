from pathlib import Path

import numpy as np
import pytest
from helpers import command_json, new_log, recipe, start, wait_until
from longstride.learners.optimizer import Optimizer

from longstride.exploration.settings import ExplorerSettings
from longstride.runs.checkpoint import restore_checkpoint, save_checkpoint
from longstride.runs.job import Workspace
from longstride.runs.trial import Trial


def interrupt_at(share):
    def report(done):
        if done >= share:
            raise KeyboardInterrupt

    return report


@pytest.mark.parametrize("learner", ["a2c", "ppo", "curiosity", "dqn", "q"])
def test_a_checkpoint_holds_the_weights_the_optimiser_and_the_counters(learner):
    made, path = recipe("deep-sea", learner), Path("checkpoint")
    with made.build((), 0, Workspace(), ExplorerSettings(rate=0.1)) as (task, first):
        first.learn(log := new_log(task, 2000), lambda: None)
        save_checkpoint(path, first, log, {"epoch": b"weights"})
    with made.build((), 1, Workspace()) as (task, second):
        assert restore_checkpoint(path, second, restored := new_log(task, 2000), files := {})
    assert files == {"epoch": b"weights"}
    np.testing.assert_equal(second.state(), first.state())
    assert restored.summary("auc") | {"seconds": 0} == log.summary("auc") | {"seconds": 0}


def test_the_learning_rate_schedule_runs_on_across_an_interruption(monkeypatch):
    monkeypatch.setattr("longstride.runs.trial._REPORT_SECONDS", 0)
    shares, step = [], Optimizer.step
    monkeypatch.setattr(Optimizer, "step", lambda self, at: shares.append(at) or step(self, at))
    trial = Trial(recipe("maze", steps=800, lr_schedule="linear"), (), 0)
    saving = {"checkpoint": Path("checkpoint"), "checkpoint_every": 0}
    with pytest.raises(KeyboardInterrupt):
        trial.run(Workspace(report=interrupt_at(0.5), **saving))
    assert trial.run(Workspace(**saving)).result["resumed"]
    # The update that was interrupted before its checkpoint is the only one done again.
    assert shares == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5, 0.5, 0.6, 0.7, 0.8, 0.9, 1])


def test_a_killed_run_goes_on_from_its_checkpoint_and_says_so():
    line = "train maze --steps 150k --checkpoint-every 0.2 --out run"
    process = start(line)
    wait_until(lambda: list(Path("run/checkpoints").glob("*.safetensors")))
    process.kill()
    process.wait()
    result = command_json(line)
    assert result["env_steps"] == 150_000
    assert "checkpoint" in result["warnings"][0]
    assert not list(Path("run/checkpoints").iterdir())
