"""Every setting of every learner and explorer changes a trial, or is named in a message."""

import dataclasses
import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import planned, varied

import longstride
from longstride.envs.catalog import resolve
from longstride.exploration.settings import ExplorerSettings, idle_explorer_settings
from longstride.learners import LEARNERS, idle_settings
from longstride.runtime.training import RunSpec
from longstride.runtime.trial import Workspace
from longstride.studies.configs import plain_config
from longstride.studies.notes import idle_notes
from longstride.studies.settings import EnvironmentStudy


def network(shape):
    return torch.nn.Linear(shape[0], 3)


STEPS = 48
SMALL = {
    **{"n_envs": 2, "n_steps": 3, "batch_size": 4, "n_epochs": 2, "learning_starts": 12},
    **{"train_freq": 2, "target_update_interval": 16, "exploration_fraction": 0.9},
    **{"learning_rate": 0.03, "net_arch": [12], "policy_kwargs": {"net_arch": [12]}},
}
OTHER = {
    **{"n_envs": 3, "gamma": 0.3, "discount": "step", "step_unit": "decision", "pace": "step"},
    **{"score": "auc", "network": network, "net_arch": [3]},
    **{"learning_rate": 0.2, "optimizer": "rmsprop", "optimizer_eps": 0.1, "max_grad_norm": 1e-6},
    **{"n_steps": 2, "gae_lambda": 0.2, "ent_coef": 0.7, "vf_coef": 9.0, "policy_weight": 3.0},
    **{"beta": 0.9, "bonus_scale": 5.0, "batch_size": 3, "n_epochs": 1, "clip_range": 1e-4},
    **{"exploration_initial_eps": 0.0, "exploration_fraction": 0.01, "exploration_final_eps": 0.99},
    **{"initial_std": 1.0, "buffer_size": 4, "learning_starts": 4, "train_freq": 3},
    **{"gradient_steps": 3, "target_update_interval": 2, "policy": "CnnPolicy", "tau": 0.5},
    **{"rms_prop_eps": 0.1, "clip_range_vf": 1e-4},
    **{"target_kl": 1e-9, "sde_sample_freq": 1, "noise_type": "normal", "noise_std": 0.9},
    **{"target_entropy": 5.0, "policy_delay": 1, "target_policy_noise": 0.0},
    **{"target_noise_clip": 0.0, "precision": "bfloat16", "novelty": 3.0},
    **{
        "pessimism": 0.5,
        "history": 2,
        "n_step": 2,
        "warm_up": "uniform",
        "initial_temperature": 2.0,
    },
}
OTHER_FACETS = {
    **{"start": "explore", "mode": "hold", "macro": "0,0,1", "trigger": "counter", "rate": 0.6},
    **{"share": 0.7, "duration": 3, "weights": [9, 1, 1, 1, 1], "max_duration": 2, "k": 2},
    **{"gamma": 0.1, "bandit": "duration", "arms": [0.5, 0.9]},
}

# What is refused, since it can't work with the learner or with the explorer's other facets.
_BY_SB3 = {"discount", "action_masks"}
REFUSED = {
    "q": {"pace"},
    "sac": {"action_masks"},
    **dict.fromkeys(["sb3:DQN", "sb3:QRDQN"], _BY_SB3),
    **dict.fromkeys(["sb3:SAC", "sb3:TD3"], _BY_SB3 | {"max_grad_norm"}),
    **dict.fromkeys(["sb3:A2C", "sb3:PPO"], _BY_SB3 | {"use_sde"}),
    "sb3:MaskablePPO": {"discount", "n_envs"},  # which leaves a minibatch of one
    "sb3:RecurrentPPO": _BY_SB3 | {"pace", "use_sde"},
}
_NEED_ANOTHER = {"macro", "weights", "bandit", "arms"}
REFUSED_FACETS = {
    **dict.fromkeys(["monolithic", "episodic", "ez-greedy"], _NEED_ANOTHER),
    "greedy": _NEED_ANOTHER | {"share"},
    "informed": _NEED_ANOTHER | {"share"},
    "switching": {"macro", "share", "bandit", "arms"},
    "adaptive": {"macro", "rate", "share", "weights", "bandit"},
    "macro": {"mode", "weights", "bandit", "arms"},
}


class Wheel(gym.Env):
    """It has masks and short episodes, so that every setting can show."""

    def __init__(self, is_box=False, is_finite=True, length=4):
        self.observation_space = gym.spaces.Box(0, 3, (1,), int if is_finite else np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if is_box else gym.spaces.Discrete(3)
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.t = int(self.np_random.integers(4)), 0
        return self.seen(), self.info()

    def step(self, action):
        turn = float(np.sum(action))
        self.place, self.t = (self.place + round(turn) + 1) % 4, self.t + 1
        return self.seen(), (self.place - turn) / 5, False, self.t == self.length, self.info()

    def seen(self):
        return np.array([self.place], self.observation_space.dtype)

    def info(self):
        is_box = isinstance(self.action_space, gym.spaces.Box)
        return {} if is_box else {"action_mask": np.arange(3) != self.place}


@functools.cache
def wheel(**args):
    return resolve(Wheel, args)


def agent(learner, settings, steps=STEPS, explore=None, **env_args):
    plain = plain_config(EnvironmentStudy(steps=steps), wheel(**env_args), learner, settings)
    stride = {"repeat": 2} if plain.is_continuous else {"macro": "0,1"}
    return varied(plain, explore=explore, **stride)


def outcome(agent):
    done = RunSpec(agent).run(Workspace("cpu"))
    return dataclasses.replace(done.measures, seconds=0, evaluation_seconds=0), done.files


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize("learner", LEARNERS)
def test_each_setting_of_a_learner_has_an_effect_or_a_message(learner):
    fields = LEARNERS[learner].settings.model_fields
    small = {name: value for name, value in SMALL.items() if name in fields}
    if "action_masks" in REFUSED.get(learner, ()):
        small["action_masks"] = False
    if learner == "sb3:RecurrentPPO":
        small |= {"policy_kwargs": {"net_arch": [], "lstm_hidden_size": 2}, "batch_size": 6}
    if learner == "dqn":  # so that its two networks come to prefer different actions
        small |= {"learning_rate": 0.1, "gradient_steps": 4}
    is_box = LEARNERS[learner].keeps_box == "always"
    make = functools.partial(agent, learner, is_box=is_box, is_finite=learner == "q", length=6)
    if "warm_up" in fields:  # which shows only with an explorer that isn't uniform
        make = functools.partial(make, explore="ez-greedy")
    other = OTHER | {"lr_schedule": "constant" if learner == "ppo" else "linear"}
    other |= {name: not on for name, on in make(small).settings if isinstance(on, bool)}
    other["policy_kwargs"] = small.get("policy_kwargs", {}) | {"net_arch": [3]}
    before = outcome(make(small))
    assert outcome(make(small)) == before

    refused = set()

    def is_heard(name):
        try:
            changed = make(small | {name: other[name]})
        except longstride.InputError as error:
            assert name in str(error)
            refused.add(name)
            return True
        return name in idle_settings(changed) or outcome(changed) != before

    if "policy" in fields:
        with pytest.raises((ValueError, AssertionError), match=r"CnnPolicy|NatureCNN"):
            is_heard("policy")
    assert [name for name in fields if name != "policy" and not is_heard(name)] == []
    assert refused == REFUSED.get(learner, set())


@pytest.mark.parametrize("explorer", REFUSED_FACETS)
def test_each_facet_of_an_explorer_has_an_effect_or_a_message(explorer):
    needed = {"macro": {"macro": "1,2"}, "switching": {"rate": 0.2}, "informed": {"rate": 0.2}}
    base = needed.get(explorer, {})
    other = OTHER_FACETS | ({"mode": "uniform"} if explorer == "ez-greedy" else {})

    def make(given):
        return agent("q", {"n_envs": 8}, 800, {"name": explorer, **given}, length=16)

    refused = set()

    def is_heard(name):
        try:
            changed = make(given := base | {name: other[name]})
        except longstride.InputError:
            refused.add(name)
            return True
        is_named = f":{name} has no" in str(
            idle_explorer_settings(explorer, given, has_discounts=True)
        )
        return is_named or outcome(changed) != before

    before = outcome(make(base))
    assert [name for name in ExplorerSettings.model_fields if not is_heard(name)] == []
    assert refused == REFUSED_FACETS[explorer]


@pytest.mark.parametrize(
    ("command", "study", "note"),
    [
        ("train", {"learner": "q", "explore": "informed:gamma=0.5"}, "informed:gamma has no"),
        (
            "compare",
            {
                "learner": "q",
                "explore": ["monolithic", "informed"],
                "settings": {"q.exploration_final_eps": 0.3},
            },
            "exploration_final_eps has no effect on some runs of q",
        ),
        ("train", {"settings": {"pace": "step"}}, "pace has no effect on a2c"),
        (
            "behavior",
            {"learner": "a2c", "settings": {"Cliff-Walk.pace": "step"}},
            "pace has no effect on a2c",
        ),
        ("behavior", {"steps": 500}, "steps has no effect: cliffwalk is played by its own"),
        ("train", {"learner": "ppo", "steps": 512}, "ppo learns nothing in 512 steps"),
        ("train", {"learner": "ppo", "steps": 1024, "repeat": 2}, "ppo learns nothing in 1,024"),
        ("train", {"learner": "sb3:PPO", "steps": 2048}, "sb3:PPO learns nothing in 2,048"),
        ("train", {"learner": "ppo", "steps": 513}, None),
        ("compare", {"repeat": 2, "settings": {"pace": "step"}}, None),
        ("behavior", {"steps": 500, "learner": "q"}, None),
        ("tune", {"learner": "sb3:PPO", "settings": {"n_envs": 64, "pace": "step"}}, None),
    ],
)
def test_a_study_names_what_is_without_effect(command, study, note):
    env = {"env" if command in ("train", "tune") else "envs": "cliffwalk"}
    notes = idle_notes(planned(command, **env, **study))
    assert [each[: len(note or "")] for each in notes] == ([note] if note else [])


def test_the_warning_is_in_the_result_and_in_the_log_of_a_lone_explorer(caplog, monkeypatch):
    result = longstride.train("cliffwalk", learner="q", explore="greedy:rate=0.5", steps=50)
    assert "greedy:rate has no effect" in longstride.load(result.folder).warnings[-1]
    monkeypatch.setattr("longstride.exploration.explorer.logger.handlers", [caplog.handler])
    longstride.make_explorer("informed:gamma=0.5", 1, 2)
    longstride.make_explorer("switching", 1, 2, k=3)
    assert "switching:k has no effect" in caplog.text
    assert "gamma" not in caplog.text


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"settings": {"n_envs": True}}, "n_envs = True"),
        ({"settings": {"net_arch": [8, True]}}, "no numbers"),
        ({"settings": {"gamma": False}}, "no numbers"),
        ({"learner": "sb3:PPO", "settings": {"learning_rate": True}}, "positive number"),
        ({"learner": "dqn", "explore": "switching:duration=true"}, "no numbers"),
        ({"workers": True}, "no numbers"),
        *(({"env_args": {"max_episode_steps": n}}, "time limit") for n in (0, -1, True)),
    ],
)
def test_true_is_no_number_and_a_time_limit_is_positive(study, message):
    with pytest.raises(longstride.InputError, match=message):
        planned("train", env=Wheel, **study)
