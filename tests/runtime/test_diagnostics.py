"""What a learner records of its updates reaches the trial, TensorBoard and the report."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import longstride
from longstride.agents.log import RunLog
from longstride.agents.q import TabularQ
from longstride.runtime.folder import RunFolder
from longstride.runtime.tensorboard import curve_writer

pytestmark = pytest.mark.renders_figures


def advance(log, steps):
    log.record(np.array([0]), np.array([steps]), [])


def logged_steps(folder, tag):
    events = EventAccumulator(str(folder), {"tensors": 0}).Reload()
    return [each.step for each in events.Tensors(tag)]


def test_each_point_has_one_value_of_each_name_also_across_a_checkpoint():
    log = RunLog(1000, "env", 1, None)
    advance(log, 10)
    log.record_diagnostics({"value_loss": np.float32(2)})
    advance(log, 5)
    assert not log.wants_diagnostics
    advance(log, 15)
    assert log.wants_diagnostics
    log.record_diagnostics({"value_loss": math.nan, "entropy": 0.5})
    resumed = RunLog(1000, "env", 1, None)
    resumed.load(json.loads(json.dumps(log.state())))
    advance(resumed, 10)
    assert resumed.summary("final")["diagnostics"] == {
        "value_loss": [None, 2, None, None],
        "entropy": [None, None, None, 0.5],
    }


def test_a_running_trial_logs_each_point_once():
    log = RunLog(1000, "env", 1, None)
    write = curve_writer(Path("events"), log)
    for _ in range(2):
        log.record_diagnostics({"entropy": 1.0})
        advance(log, 20)
        write()
    assert logged_steps("events", "diagnostics/entropy") == [10, 30]


def test_train_stores_and_shows_them(monkeypatch):
    train = TabularQ.train

    def reporting(self, log):
        for policy in train(self, log):
            if log.wants_diagnostics and log.steps >= 500:
                log.record_diagnostics({"q_value": log.steps, "entropy": math.nan})
            yield policy

    monkeypatch.setattr(TabularQ, "train", reporting)
    study = {"learner": "q", "steps": 1000, "settings": {"n_envs": 5}}
    longstride.train("gridworld", **study, tensorboard=True, out="run")
    [record] = RunFolder(Path("run")).records()
    assert record.measures.diagnostics["q_value"] == [None] * 50 + [*range(500, 1000, 10)]
    [events] = Path("run/tensorboard").glob("*/*")
    assert logged_steps(events, "diagnostics/q_value") == [*range(510, 1001, 10)]
    report = Path("run/report.html").read_text("utf-8")
    assert "<strong>Q-value.</strong>" in report and "Entropy" not in report
    assert Path("run/figures/diagnostics.pdf").exists()
