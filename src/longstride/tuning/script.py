"""Write `train.py`, the script that trains the advised agent again."""

from collections.abc import Mapping
from typing import Any

from longstride import plugins
from longstride.agents.trainer import Training
from longstride.learners import with_variant
from longstride.studies.plan import code_in
from longstride.studies.settings import as_plain
from longstride.studies.trainings import variant_for
from longstride.variant import VariantTable

_HEAD = '''"""Train the agent that `longstride tune` advised. Raise STEPS to train it for longer."""

'''
_OURS = """\
import longstride

STEPS = {steps:_}  # primitive steps

result = longstride.train(
{arguments}
)
agent = longstride.load_agent(result)
print(result.sentence())
"""
_OWN = """\
import sys
from pathlib import Path

sys.path.insert(0, "")  # for modules of your own in the current folder

import gymnasium as gym
from {module} import {function}

import longstride

STEPS = {steps:_}  # primitive steps


class Counted(gym.Wrapper):
    steps = 0

    def step(self, action):
        Counted.steps += 1
        return self.env.step(action)


def make_env():
    env = Counted(longstride.make_env({env!r}, **{env_args!r}))
    return longstride.wrap(env, Path(__file__).parent, trust=True)


for model in {function}(make_env, STEPS, 0, **{keywords!r}):
    if Counted.steps >= STEPS:
        break
"""
_UNNAMED = """\
raise SystemExit(
    {name!r} " was defined in the script that called tune, so no other can import it. "
    "Put it in a module, or call longstride.train(env, variant=FOLDER) with this folder."
)
"""


def script_of(tuned: Training, advised: VariantTable, origin: Mapping[str, Any]) -> str:
    """Return the script. `tuned` has the advised settings, and `origin` is variant.json's."""
    return _HEAD + _script(tuned, advised, origin)


def _script(tuned: Training, advised: VariantTable, origin: Mapping[str, Any]) -> str:
    code = [tuned.env.name, *(wrapper.name for wrapper in tuned.env.preparation.wrappers)]
    for each in code_in(dict(tuned.settings)):  # A partial or an object has no name of its own.
        code.append(plugins.name_of(each) + ("" if hasattr(each, "__qualname__") else " <object>"))
    if unnamed := [name for name in code if not plugins.is_importable(name)]:
        return _UNNAMED.format(name=unnamed[0])
    if tuned.settings.library == "own":
        module, _, function = tuned.learner.partition(":")
        named = {"module": module, "function": function, "env": tuned.env.name}
        values = {"env_args": dict(tuned.env.args), "keywords": as_plain(tuned.settings.keywords)}
        return _OWN.format(steps=tuned.steps, **named, **values)
    if tuned.settings.library == "sb3":
        from longstride.integrations.sb3_script import sb3_script

        return sb3_script(with_variant(tuned, variant_for(tuned, advised)))
    keywords = {
        key: origin.get(key) for key in ("learner", "env_args", "wrappers", "actions", "rescale")
    }
    keywords |= {"settings": origin["trained_with"], "variant": advised}
    arguments = [
        repr(tuned.env.name),
        *(f"{k}={v!r}" for k, v in keywords.items() if v),
        "steps=STEPS",
    ]
    return _OURS.format(
        steps=tuned.steps, arguments="\n".join(f"    {each}," for each in arguments)
    )
