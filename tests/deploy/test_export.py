"""The exported agent, played in onnxruntime beside the agent of `load_agent`."""

import copy
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from gymnasium import spaces
from helpers import config_of, contents
from scipy import stats
from typer.testing import CliRunner

import longstride
from longstride.cli.main import app
from longstride.envs.actions import as_mask, mask_in
from longstride.envs.own_statistics import own_statistics
from longstride.exporting import model
from longstride.exporting.notes import omission_notes
from longstride.exporting.observations import observed_parts
from longstride.runtime.folder import open_run

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when onnxruntime is imported.
import onnxruntime

pytestmark = pytest.mark.usefixtures("in_this_process")

RELEASES = Path(__file__).parents[1] / "release"
VECTOR, THREE = spaces.Box(-3, 3, (4,)), spaces.Discrete(3, start=-1)
BOX = spaces.Box(np.float32([0, -np.inf]), np.float32([8, np.inf]))
MULTI = spaces.MultiDiscrete([3, 2], start=[-1, 5])
CODES = spaces.Box(1, 4, (3, 3), np.int64)
FAR = spaces.Box(1e9, 1e9 + 1, (2,), np.float64)
NARROW = spaces.Box(0.1, 0.2, (3,))


@pytest.fixture(autouse=True)
def _one_thread():
    """On such small images, torch's threads would only wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


class Random(gym.Env):
    """Shows random observations and masks, in episodes of 9 to 16 steps."""

    def __init__(self, observations, actions, has_masks):
        self.observation_space, self.action_space = copy.deepcopy(observations), actions
        self.has_masks = has_masks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps_left = self.np_random.integers(9, 17)
        return self.show()

    def step(self, action):
        self.steps_left -= 1
        observation, info = self.show()
        return observation, self.np_random.random(), bool(self.steps_left == 0), False, info

    def show(self):
        observation = self.observation_space.sample()
        if not self.has_masks:
            return observation, {}
        sizes = getattr(self.action_space, "nvec", [3])
        mask = np.concatenate([np.arange(n) != self.np_random.integers(n + 1) for n in sizes])
        if isinstance(observation, dict):
            return observation | {"action_mask": mask.astype(np.int8)}, {}
        return observation, {"action_mask": mask}


def maker(observations=VECTOR, actions=THREE, has_masks=False):
    return lambda: Random(observations, actions, has_masks)


def stirred_weights(trainer):
    """Return weights whose actions vary with the observation, as those of 40 steps don't."""
    weights, rng = trainer.weights(), np.random.default_rng(0)
    for name, each in weights.items():
        if name.endswith("weight"):
            noise = rng.normal(0, 1.5 / np.sqrt(each[0].size), (len(each), each[0].size))
            weights[name] = np.float32(noise - noise.mean(1, keepdims=True)).reshape(each.shape)
        elif name.endswith(("bias", "log_std")):
            weights[name] = np.float32(rng.normal(0, 0.3 if "std" in name else 0.02, each.shape))
    return safetensors.numpy.save(weights | own_statistics())


def trained(env, learner="a2c", settings=None, *, samples=False, **study):
    replay = {"learning_starts": 100} if learner in ("dqn", "sac") else {}
    settings = {"n_envs": 2} | replay | (settings or {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("longstride.runtime.training.saved_weights", stirred_weights)
        patch.setattr("longstride.agents.evaluation.must_sample", lambda *_: samples)
        patch.setattr("longstride.dispatch.write_report", lambda *_, **__: None)
        study |= {"steps": 40, "workers": 1, "progress": False}
        return longstride.train(env, learner=learner, settings=settings, **study)


def session_of(path):
    onnxruntime.set_seed(0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def inputs_of(session, space, outcomes):
    """Batch the observations and infos of some episodes."""
    parts, inputs = observed_parts(space), {}
    for name in (each.name for each in session.get_inputs()[:-1]):
        if part := parts.get(name):
            inputs[name] = np.array([part.of(seen) for seen, _ in outcomes], part.space.dtype)
        else:
            inputs[name] = np.array([mask_in(info) for _, info in outcomes])
    return inputs


def assert_plays_as_load_agent(found, make, steps=40):
    """Play three episodes at once, each restarting in its own time. Return the actions."""
    path = longstride.export(found)
    onnx.checker.check_model(path, full_check=True)
    session, agent, envs = session_of(path), longstride.load_agent(found), [make() for _ in "abc"]
    outcomes = [env.reset(seed=i) for i, env in enumerate(envs)]
    state = np.zeros((3, session.get_inputs()[-1].shape[1]), np.float32)
    own_states, played = [None] * 3, []
    for _ in range(steps):
        inputs = inputs_of(session, envs[0].observation_space, outcomes)
        actions, state = session.run(["action", "next_state"], inputs | {"state": state})
        assert actions.dtype == envs[0].action_space.dtype
        for i, (env, (seen, info)) in enumerate(zip(envs, outcomes, strict=True)):
            mask = as_mask(info.get("action_mask"))
            expected, own_states[i] = agent.predict(seen, own_states[i], action_masks=mask)
            assert env.action_space.contains(actions[i])
            np.testing.assert_allclose(actions[i], expected, rtol=1e-4, atol=1e-4)
            seen, _, terminated, truncated, info = env.step(actions[i])
            outcomes[i] = seen, info
            if terminated or truncated:
                outcomes[i], state[i], own_states[i] = env.reset(), 0, None
        played += list(actions)
    return np.array(played)


CASES = {
    "plain": (maker(), "a2c", {}, {}),
    "macros, masks and history": (
        maker(has_masks=True),
        "ppo",
        {"history": 3},
        {"macro": "0,2,1", "repeat": 2},
    ),
    "holds on a Tuple": (
        maker(spaces.Tuple([THREE, MULTI, pixels(2)])),
        "dqn",
        {},
        {"durations": 4},
    ),
    "an observed mask": (
        maker(spaces.Dict(action_mask=spaces.MultiBinary(3), state=VECTOR), has_masks=True),
        "dqn",
        {},
        {"macro": "holds:3"},
    ),
    "cell codes and text": (maker(spaces.Dict(grid=CODES, goal=spaces.Text(4))), "a2c", {}, {}),
    "a Box's codebook": (
        maker(NARROW, spaces.Box(-1, 2, (2,))),
        "a2c",
        {"normalize": False},
        {"macro": "0,8,4", "rescale": True},
    ),
    "a Box with durations": (maker(actions=BOX), "ppo", {}, {"durations": 4, "repeat": 2}),
    "sac with float64 history": (maker(FAR, BOX), "sac", {"history": 3}, {"durations": 4}),
    "sac in a float64 Box": (
        maker(actions=spaces.Box(0.1, 0.3, (2, 2), np.float64)),
        "sac",
        {},
        {"repeat": 3},
    ),
    "MultiDiscrete": (maker(THREE, MULTI, True), "ppo", {"history": 2}, {"durations": 4}),
    "MultiDiscrete's codebook": (maker(VECTOR, MULTI, True), "dqn", {}, {"repeat": 3}),
    "MultiBinary": (maker(actions=spaces.MultiBinary([2, 2])), "a2c", {}, {}),
    "an MLP on a board": (
        maker(spaces.Box(0, 1, (6, 6, 4), bool)),
        "a2c",
        {"network": "mlp"},
        {},
    ),
    "a small grid with history": (maker(pixels(6, 7, 2)), "ppo", {"history": 2}, {}),
    "a normalised grid": (maker(pixels(2, 6, 7)), "dqn", {}, {}),
    "nature": (maker(pixels(36, 40, 3)), "dqn", {"network": "nature"}, {}),
    "curiosity on stacked frames": (maker(pixels(2, 16, 16, 3)), "curiosity", {}, {"macro": "0,1"}),
    "a Dict with images": (
        maker(spaces.Dict(a=pixels(16, 18, 3), b=VECTOR, c=spaces.Box(0, 255, (16, 16))), BOX),
        "sac",
        {},
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_over_whole_episodes_its_actions_are_those_of_load_agent(case):
    make, learner, settings, study = CASES[case]
    actions = assert_plays_as_load_agent(trained(make, learner, settings, **study), make)
    assert len(np.unique(actions, axis=0)) > 1


@pytest.mark.parametrize(
    ("make", "learner", "study"),
    [
        (maker(has_masks=True), "a2c", {"macro": "0,1"}),
        (maker(actions=MULTI), "ppo", {"durations": 2}),
        (maker(actions=BOX), "ppo", {"durations": 2}),
        (maker(actions=BOX), "sac", {"durations": 2}),
    ],
    ids=["macros", "MultiDiscrete", "ppo in a Box", "sac"],
)
def test_an_agent_that_was_scored_as_it_samples_draws_from_its_policy(make, learner, study):
    result = trained(make, learner, samples=True, **study)
    session, agent = session_of(longstride.export(result)), longstride.load_agent(result)
    outcomes = [(env := make()).reset(seed=0)] * 2000
    inputs = inputs_of(session, env.observation_space, outcomes)
    state, own_state = np.zeros((2000, session.get_inputs()[-1].shape[1]), np.float32), None
    drawn, expected = [], []
    for _ in range(2):
        actions, state = session.run(["action", "next_state"], inputs | {"state": state})
        own, own_state = agent.predict(
            inputs["observation"], own_state, action_masks=inputs.get("action_mask")
        )
        drawn.append(actions.reshape(2000, -1))
        expected.append(own.reshape(2000, -1))
    # The change from the first action to the second shows the macros and the durations.
    ours, theirs = (np.hstack([a, b - a, a == b]).round(4) for a, b in (drawn, expected))
    assert len(np.unique(ours, axis=0)) > 1
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-3


@pytest.mark.parametrize(
    "name",
    [
        "4080309/train",
        "5d50bad/train-dqn",
        "5d50bad/tune-box",
        "75b93a3/train",
        "75b93a3/train-dqn",
    ],
)
def test_a_released_folder_exports(name):
    folder = shutil.copytree(RELEASES / name, "run")
    env = open_run(Path(folder)).records[0].labels.env
    if longstride.load_agent(folder).deterministic:
        assert_plays_as_load_agent(folder, lambda: longstride.make_env(env))
    else:
        onnx.checker.check_model(longstride.export(folder), full_check=True)


def test_the_command_needs_no_torch_and_the_lines_it_prints_need_no_longstride():
    make = maker(spaces.Dict(action_mask=spaces.MultiBinary(3), state=VECTOR), has_masks=True)
    trained(make, "ppo", macro="0,1", out="my run")
    code = "import atexit, sys\n"
    code += "atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr))\n"
    code += "from longstride.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "export", "my run"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "False\n")
    first, lines = done.stdout.split("\n", 1)
    assert str(Path("my run/agent.onnx")) in first
    assert "longstride" not in lines
    exec(lines, names := {})
    assert THREE.contains(names["action"][0])
    inputs = [each.name for each in names["session"].get_inputs()]
    assert inputs == ["action_mask", "observation.state", "state"]


def test_wrappers_are_named_and_their_statistics_are_in_the_metadata(warned):
    trained("CartPole-v1", wrappers=["gymnasium.wrappers:NormalizeObservation"], out="run")
    done = CliRunner().invoke(app, ["export", "run", "--out", "new/cart.onnx", "--json"])
    first, second = json.loads(done.stdout)["notes"]
    assert "Wrappers" in first and ":NormalizeObservation" in first
    assert first in warned.text and "own_statistics.0.mean" in second
    env = gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
    longstride.load_agent("run", env=env)
    metadata = session_of("new/cart.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["own_statistics.0.var"]) == env.obs_rms.var.tolist()


def test_an_emulators_preprocessing_and_a_lower_precision_are_named():
    config = config_of("Pong", env_args={"screen_size": 42}, precision="bfloat16")
    frames, precision = omission_notes(config.env.describe(), config, {})
    assert "make_env('Pong'" in frames and "screen_size=42" in frames
    assert "bfloat16" in precision


def own_network(shape):
    return torch.nn.Linear(shape[0], 3)


@pytest.mark.parametrize(
    ("learner", "settings", "reason"),
    [
        ("q", {}, "q can't be exported, because it has no network"),
        ("sb3:A2C", {}, "Stable-Baselines3's code"),
        ("a2c", {"network": own_network}, "own_network is your own Python code"),
    ],
)
def test_an_agent_that_cannot_be_exported_is_refused_with_the_reason(learner, settings, reason):
    settings = {"n_envs": 1} | settings
    result = longstride.train(maker(THREE), learner=learner, settings=settings, steps=40, workers=1)
    before = contents()
    with pytest.raises(longstride.InputError, match=reason):
        longstride.export(result)
    assert contents() == before


@pytest.mark.parametrize("samples", [False, True])
def test_a_failed_check_leaves_the_earlier_file(monkeypatch, samples):
    result = trained(maker(actions=BOX), samples=samples)
    longstride.export(result)
    before, build, is_faulty = contents(), model.agent_graph, samples

    def faulty(agent, config, weights, *, samples):
        wrong = {"network.policy.4.bias": weights["network.policy.4.bias"] + 1}
        return build(
            agent, config, weights | (wrong if samples == is_faulty else {}), samples=samples
        )

    monkeypatch.setattr(model, "agent_graph", faulty)
    with pytest.raises(longstride.StudyError, match="distribution" if samples else "other actions"):
        longstride.export(result)
    assert contents() == before


def test_bad_input_is_refused_and_changes_nothing(monkeypatch):
    result = trained(maker())
    Path("folder.onnx").mkdir()
    before = contents()
    for found, path, words in [
        (result, result.folder / "study.json", r"needs the ending \.onnx"),
        (result, "folder.onnx", "Can't write folder.onnx"),
        (3, None, "export takes a result of tune or train"),
    ]:
        with pytest.raises(longstride.InputError, match=words):
            longstride.export(found, path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(longstride.InputError, match=r"pip install .*\[onnx\]"):
        longstride.export(result)
    assert contents() == before


def test_a_folder_that_names_a_librarys_function_needs_trust(monkeypatch):
    Path("site-packages").mkdir()
    code = "import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1')"
    Path("site-packages/cart_library.py").write_text(code)
    monkeypatch.syspath_prepend("site-packages")
    header = trained("cart_library:make", out="run").folder / "study.json"
    # Without its stored spaces, as in the first release, the environment must be made again.
    header.write_text(header.read_text().replace('"spaces"', '"unused"'))
    with pytest.raises(longstride.InputError, match=r"cart_library:make.*--trust"):
        longstride.export("run")
    assert longstride.export("run", trust=True).exists()
