"""Write a Python script that repeats a run of the user's own trainer."""

import contextlib

import gymnasium as gym

from longstride.agents.trainer import RunConfig
from longstride.envs.catalog import as_gymnasium
from longstride.integrations.literals import SourceWriter
from longstride.integrations.own_settings import OwnSettings
from longstride.integrations.script_env import make_env_call, renumbering

_SCRIPT = """\
import sys
from pathlib import Path

sys.path.insert(0, "")  # for modules of your own in the current folder

{imports}

import longstride

STEPS = {steps:_}  # primitive steps


class Counted(gym.Wrapper):
    steps = 0

    def step(self, action):
        *outcome, info = self.env.step(action)
        Counted.steps += info["env_steps"]
        return *outcome, info

    def action_masks(self):
        if self.env.has_wrapper_attr("action_masks"):
            return self.env.get_wrapper_attr("action_masks")()


def make_env():
{make_env}
    return Counted(env)


for model in {function}(make_env, STEPS, 0{keywords}):
    if Counted.steps >= STEPS:
        break
"""


def own_script(config: RunConfig[OwnSettings]) -> str:
    """Return the source of a script that trains this configuration with the user's function.

    The script must be saved beside `variant.json`, from which it reads the wrappers and the strides
    (macros, repeats or durations). It stops the trainer at the first yield after the budget of
    primitive steps is spent.
    """
    source, settings = SourceWriter(), config.settings
    source.imports.add("import gymnasium as gym")
    with contextlib.closing(as_gymnasium(config.env)) as env:
        actions = env.action_space
    lines = [f"env = {make_env_call(config.env, source)}"]
    if settings.clip_rewards:
        source.imports.add("import numpy as np")
        lines.append("env = gym.wrappers.TransformReward(env, np.sign)")
    lines.append("env = longstride.wrap(env, Path(__file__).parent, trust=True)")
    if config.variant.has_strides:
        lines += renumbering(config, actions, source)
    elif isinstance(actions, gym.spaces.Discrete):
        lines.append('env = longstride.MacroActions(env, [])  # for info["env_steps"]')
    else:
        lines.append('env = longstride.RepeatActions(env, 1)  # for info["env_steps"]')
    function, keywords = source.of(settings.function), source.keywords(settings.keywords)
    return _SCRIPT.format(
        imports=source.import_lines(),
        steps=config.steps,
        make_env="\n".join(f"    {line}" for line in lines),
        function=function,
        keywords=keywords,
    )
