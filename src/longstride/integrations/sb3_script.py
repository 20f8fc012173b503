"""Write a Python script that repeats a run of an `sb3:` learner in Stable-Baselines3's own code."""

import contextlib
from typing import Any

from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import LinearSchedule

from longstride.agents.trainer import RunConfig
from longstride.envs.catalog import as_gymnasium
from longstride.envs.observation_steps import with_plain_spaces
from longstride.envs.raw_rewards import raw_reward_reader
from longstride.integrations.literals import SourceWriter
from longstride.integrations.sb3 import NOISES, algorithm_of, model_arguments, policy_of
from longstride.integrations.sb3_normalize import (
    RawMonitor,
    declare_floats,
    has_integers,
    normalizer_arguments,
)
from longstride.integrations.sb3_settings import SB3BoxSettings, SB3Settings
from longstride.integrations.script_env import make_env_call, renumbering

_SCRIPT = """\
import sys
from pathlib import Path

sys.path.insert(0, "")  # for modules of your own in the current folder

{imports}

import longstride

STEPS = {steps:_}  # primitive steps
FOLDER = Path(__file__).parent


def make_env():
{make_env}


envs = {envs}
model = {algorithm}(
{arguments}
)
{explorer}longstride.learn(model, STEPS, pace={pace!r})  # as model.learn, but by primitive steps
"""


def sb3_script(config: RunConfig[SB3Settings]) -> str:
    """Return the source of a script that builds this configuration's SB3 model and trains it.

    The script must be saved beside `variant.json`, from which it reads the wrappers and the strides
    (macros, repeats or durations).
    """
    settings, variant, env = config.settings, config.variant, config.env
    source = SourceWriter()
    imports = source.imports
    imports.add("from stable_baselines3.common.vec_env import DummyVecEnv")

    def code(value: Any) -> str:
        if isinstance(value, LinearSchedule):
            ends = (value.start, value.end, value.end_fraction)
            return f"{source.of(LinearSchedule)}{source.of(ends)}"
        return source.of(value)

    with contextlib.closing(with_plain_spaces(as_gymnasium(env))) as probe:
        observations, actions = probe.observation_space, config.strides.box or probe.action_space
        monitor = code(RawMonitor if raw_reward_reader(probe) else Monitor)
    arguments = {name: code(value) for name, value in model_arguments(config).items()}
    if "buffer_size" in arguments:
        arguments["buffer_size"] = f"min({arguments['buffer_size']}, STEPS + {settings.n_envs})"
    if isinstance(settings, SB3BoxSettings) and settings.noise_type:
        imports.add("import numpy as np")
        mean_and_std = (
            f"np.zeros({actions.shape}), np.full({actions.shape}, {settings.noise_std!r})"
        )
        arguments["action_noise"] = f"{code(NOISES[settings.noise_type])}({mean_and_std})"

    env_call = make_env_call(env, source)
    if settings.clip_rewards:  # Rewards are logged, then clipped, then summed over a macro.
        imports.add("from stable_baselines3.common.atari_wrappers import ClipRewardEnv")
        env_call = f"ClipRewardEnv({monitor}({env_call}))"
    trust = ", trust=True" if env.preprocessing.wrappers else ""  # as the script itself is trusted
    lines = [f"env = longstride.wrap({env_call}, FOLDER{trust})"]
    if not variant.has_strides and settings.takes_masks:
        lines.append("env = longstride.MacroActions(env, [])  # for its action_masks()")
    else:
        lines += renumbering(config, actions, source)
    lines.append("return env" if settings.clip_rewards else f"return {monitor}(env)")

    envs = f"DummyVecEnv([make_env] * {settings.n_envs})"
    if settings.normalize or settings.normalize_reward:
        imports.add("from stable_baselines3.common.vec_env import VecNormalize")
        normalizing = normalizer_arguments(settings, observations)
        keywords = ", ".join(f"{key}={value!r}" for key, value in normalizing.items())
        envs += f"\nenvs = VecNormalize(envs, {keywords})"
        if normalizing["norm_obs"] and has_integers(observations):
            envs += f"\n{code(declare_floats)}(envs)"
    algorithm = algorithm_of(config.learner)
    imports.add(f"from {algorithm.__module__.partition('.')[0]} import {algorithm.__name__}")
    call_arguments = [
        code(policy_of(settings, observations)),
        "envs",
        "seed=0",
        *(f"{key}={each}" for key, each in arguments.items()),
    ]
    explorer = variant.explorer and f"longstride.add_explorer(model, {variant.explorer.name!r})\n"
    return _SCRIPT.format(
        imports=source.import_lines(),
        steps=config.steps,
        make_env="\n".join(f"    {line}" for line in lines),
        envs=envs,
        algorithm=algorithm.__name__,
        arguments="\n".join(f"    {each}," for each in call_arguments),
        explorer=explorer or "",
        pace=settings.pace,
    )
