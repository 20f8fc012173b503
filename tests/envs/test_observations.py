import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import build, config_of, new_log, planned, run_trial
from toys import Match

import longstride
from longstride.agents.autograd import has_bfloat16
from longstride.envs.catalog import resolve
from longstride.envs.preprocessing import Preprocessing, preprocessed
from longstride.exploration.settings import parse_explorer
from longstride.studies.configs import environments_of
from longstride.studies.costs import hints
from longstride.studies.notes import idle_notes, start_lines
from longstride.studies.settings import EnvironmentStudy, Options

pytestmark = pytest.mark.usefixtures("in_this_process")


def dark_and_bright(space):
    return [space.low, space.high]


GREY, CAMERA = spaces.Box(0, 1, (16, 16)), spaces.Box(0, 255, (16, 16, 3), np.uint8)
WITH_SPEED = spaces.Dict(camera=CAMERA, speed=spaces.Box(0, 1, (1,)))
IMAGES = {
    "grey floats": (GREY, dark_and_bright(GREY)),
    "the cue in a Dict's image": (
        WITH_SPEED,
        [{"camera": each, "speed": np.float32([0])} for each in dark_and_bright(CAMERA)],
    ),
    "the cue beside a Dict's image": (
        WITH_SPEED,
        [{"camera": CAMERA.low, "speed": np.float32([each])} for each in (0, 1)],
    ),
}


@pytest.mark.parametrize("kind", IMAGES)
def test_images_are_learnt_by_convolutions(kind):
    settings = {"optimizer": "adam", "learning_rate": 1e-3, "gamma": 0, "n_steps": 2}
    assert config_of(lambda: Match(*IMAGES[kind])).settings.network == "pathak"
    assert run_trial(lambda: Match(*IMAGES[kind]), steps=3000, **settings)["score"] > 3.5


def test_bfloat16_says_where_it_wont_help():
    plan = planned("train", env="Breakout", settings={"precision": "bfloat16"})
    assert any("won't help" in each for each in hints(plan, Options())) != has_bfloat16("cpu")
    plan = planned("train", env="maze", settings={"precision": "bfloat16"})
    assert any("precision has no effect" in each for each in idle_notes(plan))


@pytest.mark.parametrize("learner", ["ppo", "dqn", "curiosity"])
def test_bfloat16_rounds_the_shared_layers_and_keeps_float32_weights(learner):
    outputs = []
    for precision in ("float32", "bfloat16"):
        settings = {"learning_starts": 4, "batch_size": 4} if learner == "dqn" else {}
        config = config_of("Breakout", learner, 12, n_envs=1, precision=precision, **settings)
        explorer = parse_explorer("monolithic", ()) if learner == "dqn" else None
        with build(config, explorer=explorer) as (_, trained):
            seen = config.env.open([0]).observe()
            is_q = learner == "dqn"
            outputs.append(
                trained.q_values(seen) if is_q else trained.policy.predict(seen)[0].logits
            )
            list(trained.train(new_log(config, 12)))
            assert {each.dtype.name for each in trained.weights().values()} == {"float32"}
    assert 0 < np.abs(outputs[0] - outputs[1]).max() < 0.05 * np.abs(outputs[0]).max()


@pytest.mark.parametrize("learner", ["dqn", "curiosity", "sb3:A2C", "sb3:DQN"])
@pytest.mark.parametrize("kind", ["grey floats", "the cue in a Dict's image"])
def test_every_learner_trains_convolutions_on_them(kind, learner):
    settings = {"learning_starts": 8, "batch_size": 4} if "dqn" in learner.lower() else {}
    config = config_of(lambda: Match(*IMAGES[kind]), learner, 24, n_envs=1, **settings)
    explorer = parse_explorer("monolithic", ()) if learner == "dqn" else None
    with build(config, explorer=explorer) as (_, trained):
        before = trained.weights()
        list(trained.train(new_log(config, 24)))
        after = trained.weights()
    assert any((after[name] != each).any() for name, each in before.items() if each.ndim == 4)


def test_declared_cell_codes_are_one_hot():
    grids = [np.uint8([[1, 2], [3, 8]])] * 2
    env = resolve(lambda: Match(spaces.Box(0, 10, (2, 2), np.uint8), grids))
    [seen] = env.open([0]).observe()
    assert seen.tolist() == np.eye(11)[[1, 2, 3, 8]].ravel().tolist()


@pytest.mark.parametrize("shape", [(4, 4), (8, 8, 3), (32, 32, 3)])
def test_bytes_are_prepared_alike_however_dark_the_first_ones_are(shape):
    def config(value):
        cues = [np.full(shape, value, np.uint8)] * 2
        return config_of(lambda: Match(spaces.Box(0, 255, shape, np.uint8), cues))

    dark, bright = config(3), config(200)
    assert (dark.layout, dark.settings, dark.env.notes) == (bright.layout, bright.settings, [])
    assert not dark.env.preprocessing
    assert dark.settings.normalize == (shape[0] < 16)


def test_small_codes_that_are_declared_as_bytes_are_learnt():
    grids = [np.uint8([[1, 2], [3, code]]) for code in (4, 5)]
    space = spaces.Box(0, 255, (2, 2), np.uint8)
    assert run_trial(lambda: Match(space, grids), steps=3000, gamma=0)["score"] > 3.5


def test_minigrid_is_learnt_from_its_id_alone(capsys):
    result = longstride.train(
        "MiniGrid-Empty-5x5-v0", learner="ppo", steps=8000, macro="forward,forward"
    )
    assert result.score > 0.85
    assert any("(mission) is left out" in each for each in result.warnings)
    line = capsys.readouterr().err.splitlines()[0]
    assert "7 actions (left, right, forward, " in line
    assert "a vector of 1033, cell codes one-hot, text left out; ppo with an MLP of 64 x 64" in line


def test_box2d_gets_a_grid_of_actions_for_a_q_learner():
    [line] = start_lines(planned("train", env="LunarLanderContinuous-v3", learner="dqn"))
    assert line.startswith("LunarLanderContinuous-v3: Box(2) as 9 actions (LOW_LOW, LOW_MID, ")
    assert run_trial("LunarLanderContinuous-v3", steps=400, n_envs=1)["episodes"] >= 2


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("MiniGrid-Emty-8x8-v0", "Did you mean MiniGrid-Empty-8x8-v0"),
        ("PandaReach-v3", "pip install panda-gym"),
        ("Unheard-v0", "module:Id"),
    ],
)
def test_an_unknown_id_gets_the_right_hint(name, hint):
    with pytest.raises(longstride.InputError, match=hint):
        resolve(name)


@pytest.mark.parametrize("env_id", ["Spelt-v0", "Plugged/Game-v0"])
def test_an_installed_package_is_found_by_its_ids(env_id, tmp_path, monkeypatch):
    module = env_id[:5].lower()
    files = {
        f"{module}/__init__.py": "import gymnasium\n"
        "def register(): gymnasium.register('Game-v0', 'toys:Script')\n"
        + ("gymnasium.register('Spelt-v0', 'toys:Script')" if module == "spelt" else ""),
        "game-1.dist-info/METADATA": "Name: game\nRequires-Dist: gymnasium",
        "game-1.dist-info/RECORD": f"{module}/__init__.py,,",
        "game-1.dist-info/entry_points.txt": f"[gymnasium.envs]\nPlugged = {module}:register",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert resolve(env_id).layout.action_names == ("LEFT", "FIRE", "RIGHT")


def test_wrappers_apply_in_order_and_titles_show_the_arguments():
    wrappers = [
        "gymnasium.wrappers:ClipReward:min_reward=-0.5",
        lambda env: gym.wrappers.TransformReward(env, lambda reward: 4 * reward),
    ]
    study = {"steps": 160, "env_args": {"max_episode_steps": 5}}
    result = longstride.train("MountainCar-v0", wrappers=wrappers, **study)
    assert result.score == -0.5 * 4 * 5
    assert (
        "MountainCar-v0 (max_episode_steps=5)</title>"
        in (result.folder / "report.html").read_text()
    )


def test_a_stored_preparation_gives_any_trainer_what_our_learners_saw():
    [env] = environments_of(EnvironmentStudy(rescale=True), ["MountainCarContinuous-v0"])
    stored = Preprocessing.from_json(json.loads(json.dumps(env.preprocessing.to_json())))
    outside = preprocessed(gym.make("MountainCarContinuous-v0"), stored)
    position, _ = gym.make("MountainCarContinuous-v0").reset(seed=3)[0]
    assert outside.reset(seed=3)[0] == pytest.approx([(position + 0.3) / 0.9, 0])
    assert outside.reset(seed=3)[0] == pytest.approx(env.open([3]).observe()[0])
    assert outside.action_space == spaces.Discrete(3)


def test_a_table_stores_only_the_states_that_it_met():
    config = config_of(lambda: Match(spaces.Discrete(20_000), [7, 19_999]), "q", 800, gamma=0)
    explorer = parse_explorer("monolithic", ())
    with build(config, explorer=explorer) as (_, trained), build(config) as (_, loaded):
        list(trained.train(new_log(config, 800)))
        loaded.load(weights := trained.weights())
    assert sum(each.nbytes for each in weights.values()) < 100
    cues = np.float32([np.arange(20_000) == 7, np.arange(20_000) == 19_999])
    assert loaded.q_values(cues) == pytest.approx(np.eye(2), abs=0.01)
