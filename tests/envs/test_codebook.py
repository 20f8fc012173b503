import json
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import build, new_log, planned
from toys import Dial, Script

import longstride
from longstride.deploy.play import film_agent
from longstride.envs.codebook import CodebookActions, codebook_for
from longstride.macros.file import macros_json

pytestmark = pytest.mark.usefixtures("in_this_process")


def table(space, asked=None):
    codebook = codebook_for(space, asked)
    return dict(zip(codebook.names, codebook.actions, strict=True))


def test_a_small_box_gets_a_full_grid():
    found = table(spaces.Box(np.float32([-1, 0]), np.float32([1, 4])))
    assert len(found) == 9
    assert (found["LOW_HIGH"], found["MID_MID"], found["HIGH_LOW"]) == ((-1, 4), (0, 2), (1, 0))


def test_whole_numbers_are_thinned_unless_all_their_levels_are_asked_for():
    board = spaces.MultiDiscrete([8, 8])
    assert (len(table(board)), len(table(board, 8))) == (9, 64)


def test_a_large_box_moves_one_dimension_at_a_time():
    found = table(spaces.Box(-1, 1, (4,)))
    assert len(found) == 1 + 2 * 4
    assert (found["MID"], found["D2_LOW"]) == ((0, 0, 0, 0), (0, 0, -1, 0))


@pytest.mark.parametrize(
    ("space", "asked", "expected"),
    [
        (
            spaces.Box(-2, 2, (1,)),
            "5",
            {"LOW": (-2,), "LOW50": (-1,), "MID": (0,), "HIGH50": (1,), "HIGH": (2,)},
        ),
        (spaces.Box(-2, 2, (1,)), "[[-1],[0.5]]", {"NEG1": (-1,), "POS0.5": (0.5,)}),
        (spaces.Box(-2, 2, (1,)), {"BACK": [-1], "ON": [1]}, {"BACK": (-1,), "ON": (1,)}),
        (
            spaces.MultiBinary(2),
            None,
            {"NOOP": (0, 0), "B1": (0, 1), "B0": (1, 0), "B0_B1": (1, 1)},
        ),
        (spaces.MultiDiscrete([2, 1], start=[1, 5]), None, {"V1_5": (1, 5), "V2_5": (2, 5)}),
    ],
)
def test_codebooks_have_readable_names(space, asked, expected):
    assert table(space, asked) == expected


@pytest.mark.parametrize(
    ("space", "asked", "message"),
    [
        (spaces.Box(-np.inf, np.inf, (1,)), None, "unbounded"),
        (spaces.Box(-1, 1, (1,)), "[[0],[3]]", "outside the action space"),
        (spaces.Box(-1, 1, (1,)), "[[0,1],[1,0]]", "has 2 numbers"),
        (spaces.Box(-1, 1, (1,)), "[[1],[1]]", "twice"),
        (spaces.Box(-1, 1, (1,)), "1", "2 or more"),
        (spaces.Box(-1, 1, (1,)), "many", "can't be read"),
        (spaces.Tuple([spaces.Discrete(2)]), None, "--wrapper"),
    ],
)
def test_a_codebook_that_cannot_be_made_is_refused(space, asked, message):
    with pytest.raises(longstride.InputError, match=message):
        codebook_for(space, asked)


def test_a_mask_for_each_dimension_becomes_one_for_each_action():
    env = Script()
    env.action_space = spaces.MultiDiscrete([2, 2])
    env.action_masks = lambda: [True, False, True, True]
    coded = CodebookActions(env, codebook_for(env.action_space))
    assert coded.action_masks().tolist() == [True, True, False, False]


def test_a_found_macro_brings_its_codebook_to_the_raw_environment():
    study = {"learner": "dqn", "steps": 64, "budget": 1, "confirm": 1, "workers": 1}
    found = longstride.find_macro(Dial, actions={"DOWN": [-1], "UP": [0.5]}, **study)
    assert any("baseline is the discretised agent" in each for each in found.warnings)
    env = longstride.MacroActions(raw := Dial(), found.folder / "macro.json")
    env.reset()
    env.step(2)
    assert raw.received == [{"DOWN": -1, "UP": 0.5}[name] for name in found.macro]


def test_pendulum_trains_from_its_id_and_is_played_with_its_codebook():
    result = longstride.train("Pendulum-v1", steps=3200, actions=5, macro="HIGH50*3")
    assert result.macro_share == pytest.approx(1 / 6, abs=0.06)
    assert film_agent(result.folder, None, 4, 0, None).env_steps == 4


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("sb3:SAC", {"batch_size": 32, "policy_kwargs": {"net_arch": [16]}, "ent_coef": 0.001}),
        (
            "sb3:TD3",
            {
                "batch_size": 32,
                "policy_kwargs": {"net_arch": [16]},
                "noise_type": "normal",
                "noise_std": 0.5,
                "policy_delay": 20,  # or the actor runs to an end before the critic has learnt
            },
        ),
        ("sb3:PPO", {"n_steps": 32, "batch_size": 32}),
    ],
)
def test_a_learner_that_keeps_the_box_finds_an_action_that_no_codebook_has(learner, settings):
    settings = {"learning_rate": 0.01, "gamma": 0} | settings
    plan = planned("train", env=Dial, learner=learner, steps=640, repeat=2, settings=settings)
    [(config, _)] = plan.workload
    assert config.is_continuous
    with build(config) as (_, trained):
        list(trained.train(log := new_log(config, 640)))
        assert trained.policy.predict(np.zeros((1, 1), np.float32))[
            0
        ].mode().item() == pytest.approx(0.5, abs=0.2)
    assert (log.env_steps, log.decisions) == (640, 320)


def test_sb3_ppo_takes_the_codebook_where_a_variant_has_macros():
    plan = planned("compare", envs=Dial, learner="sb3:PPO", macro="LOW,HIGH")
    assert [config.n_choices for config, _ in plan.workload] == [3, 4]


@pytest.mark.parametrize(
    ("kind", "study", "message"),
    [
        ("search", {"env": Dial, "learner": "sb3:SAC"}, "no macros to search"),
        ("train", {"env": Dial, "learner": "sb3:SAC", "macro": "0,0"}, "has no macros"),
        ("train", {"env": Dial, "learner": "sb3:SAC", "actions": 5}, "no codebook"),
        ("train", {"env": Script, "learner": "sb3:TD3"}, "needs a Box"),
        ("train", {"env": Script, "actions": 5}, "Discrete already"),
    ],
)
def test_what_does_not_fit_the_actions_is_refused(kind, study, message):
    with pytest.raises(longstride.InputError, match=message):
        planned(kind, **study)


@pytest.mark.parametrize(
    ("origin", "doubt"),
    [
        ({"env": "CartPole-v1", "verdict": "helps"}, None),
        ({"env": "CartPole-v1", "verdict": "hurts"}, "verdict was `hurts`"),
        ({"env": "Acrobot-v1", "verdict": "helps"}, "found on Acrobot-v1"),
    ],
)
def test_the_wrapper_warns_of_a_macro_file_that_may_do_harm(origin, doubt):
    Path("macro.json").write_text(macros_json([(0, 1)], origin))
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert longstride.MacroActions(gym.make("CartPole-v1"), "macro.json").macros == ((0, 1),)
    assert [doubt in str(each.message) for each in caught] == ([True] if doubt else [])


def test_a_macro_file_with_indices_works_where_actions_now_have_names():
    entry = {"actions": ["2", "2"], "origin": {"env": "minigrid:MiniGrid-Empty-5x5-v0"}}
    Path("macro.json").write_text(json.dumps({"format": 1, "macros": [entry]}))
    with warnings.catch_warnings(action="error", category=UserWarning):
        env = longstride.MacroActions(gym.make("minigrid:MiniGrid-Empty-5x5-v0"), "macro.json")
    assert env.get_action_meanings()[-1] == "forward,forward"
