"""What needs a package that is not installed is refused, with the command that installs it."""

import importlib.metadata
import importlib.util

import gymnasium as gym
import pytest
from toys import pictures

import longstride


@pytest.fixture
def uninstall(monkeypatch):
    def hide(module):
        find_spec = importlib.util.find_spec
        monkeypatch.setattr(
            importlib.util,
            "find_spec",
            lambda name, *more: None if name == module else find_spec(name, *more),
        )

    return hide


@pytest.mark.parametrize(
    ("env", "arguments"),
    [("maze", {"learner": "curiosity"}), (pictures, {}), ("maze", {"device": "cuda"})],
)
def test_what_needs_torch_is_refused_before_any_work(env, arguments, uninstall, tmp_path):
    uninstall("torch")
    with pytest.raises(longstride.InputError, match=r'needs torch.*pip install "\.\[torch\]"'):
        longstride.train(env, out=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_an_agent_that_needs_torch_is_refused_as_it_is_loaded(uninstall):
    result = longstride.train("maze", learner="curiosity", steps=100)
    uninstall("torch")
    with pytest.raises(longstride.InputError, match=r'pip install "\.\[torch\]"'):
        longstride.load_agent(result)


def test_an_mlp_needs_no_torch_even_on_images(uninstall):
    uninstall("torch")
    result = longstride.train(pictures, steps=100, settings={"network": "mlp"})
    assert result.env_steps >= 100


@pytest.mark.parametrize("study", ["macro-minatar", "switching-minatar"])
def test_a_missing_minatar_gets_the_command_that_installs_it(study, uninstall, monkeypatch):
    uninstall("minatar")
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: [])
    for name in [name for name in gym.registry if name.startswith("MinAtar/")]:
        monkeypatch.delitem(gym.registry, name)
    with pytest.raises(longstride.InputError, match="Run: pip install MinAtar"):
        longstride.run(study)
