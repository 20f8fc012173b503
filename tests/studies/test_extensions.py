import importlib.util
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import longstride
from longstride.deploy.play import film_agent
from longstride.runtime.folder import RunFolder


class Countdown:
    def __init__(self, space, rng, length=2):
        self.macros = [(action,) * length for action in range(space.n_actions)]

    def ask(self):
        return [self.macros.pop()] if self.macros else []

    def tell(self, macros, scores):
        self.last = macros[0]

    def best(self):
        return self.last


def test_a_strategy_of_ones_own():
    def optimize(length):
        settings = {"strategy.length": length}
        return longstride.optimize(
            lambda *_: 0, 3, strategy=Countdown, confirm=0, settings=settings
        )

    assert (optimize(4).macro, optimize(4).runs) == ((0, 0, 0, 0), 3)
    with pytest.raises(longstride.StudyError, match="proposed"):
        optimize(9)


def test_a_network_and_a_trigger_by_name_and_an_edit_to_them_is_noticed():
    code = """
from torch import nn
def wide(shape):
    return nn.Sequential(nn.Linear(shape[0], 9), nn.Tanh())
class Always:
    def __init__(self, n_envs, rng): pass
    def fire(self, moment): return moment.is_free
"""
    Path("my_parts.py").write_text(code)
    settings = {"network": "my_parts:wide", "learning_starts": 0}
    options = {"learner": "dqn", "explore": "switching:trigger=my_parts:Always", "steps": 200}
    assert longstride.train("maze", settings=settings, out="run", **options).explore_share == 1
    assert film_agent(Path("run"), None, 3, 0, None).env_steps == 3
    Path("my_parts.py").write_text(code + "# edited")
    with pytest.raises(longstride.InputError, match=r"my_parts\.py"):
        longstride.train("maze", settings=settings, out="run", **options)


def test_tensorboard_gets_the_curve():
    longstride.train("gridworld", learner="q", steps=2000, tensorboard=True, out="run")
    [record] = RunFolder(Path("run")).records()
    events = EventAccumulator(str(next(Path("run/tensorboard").glob("*/*"))), {"tensors": 0})
    last = events.Reload().Tensors("mean_return")[-1]
    assert (last.step, make_ndarray(last.tensor_proto)) == (
        2000,
        pytest.approx(record.measures.score),
    )


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("atari", {"env": "Breakout"}),
        ("doom", {"env": "doom"}),
        ("sb3", {"env": "maze", "learner": "sb3:PPO"}),
        ("cluster", {"env": "maze", "cluster": "tcp://127.0.0.1:1"}),
        ("tensorboard", {"env": "maze", "tensorboard": True}),
    ],
)
def test_a_missing_extra_gets_the_command_that_installs_it(extra, arguments, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(longstride.InputError, match=rf'pip install "\.\[{extra}\]"'):
        longstride.train(**arguments)
    assert not list(Path().iterdir())
