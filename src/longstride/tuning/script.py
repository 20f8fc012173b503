"""Generate the source of train.py, a script that trains the agent which `tune` advised again."""

from collections.abc import Mapping
from typing import Any

from longstride import plugins
from longstride.agents.trainer import RunConfig
from longstride.integrations.literals import SourceWriter, UnwritableError, checked_name
from longstride.integrations.own_script import own_script
from longstride.learners import with_variant
from longstride.studies.configs import variant_for
from longstride.studies.plan import code_in
from longstride.variant import VariantTable

_HEAD = '''"""Train the agent that `longstride tune` advised. Raise STEPS to train it for longer."""

'''
_OURS = """\
{imports}import longstride

STEPS = {steps:_}  # primitive steps

result = longstride.train(
{arguments}
)
agent = longstride.load_agent(result)
print(result.sentence())
"""
_WITH_IMPORTS = """\
import sys

sys.path.insert(0, "")  # for modules of your own in the current folder

{imports}

"""
_STOPS = """\
raise SystemExit(
    "This script can't train what was confirmed. "
    {cause!r}
    " Or call longstride.train with the arguments that tune got, and variant= this folder."
)
"""


def script_of(tuned: RunConfig, advised: VariantTable, origin: Mapping[str, Any]) -> str:
    """Return the source of train.py, for our learners, Stable-Baselines3 or the user's trainer.

    `tuned` is the config with the advised settings, `advised` is the variant to add to it, and
    `origin` is variant.json's record of the study. If some value can't be written as Python source,
    the script only says so and exits.
    """
    try:
        if tuned.settings.library == "longstride":
            return _HEAD + _our_script(tuned, advised, origin)
        config = with_variant(tuned, variant_for(tuned, advised))
        if tuned.settings.library == "own":
            return _HEAD + own_script(config)
        from longstride.integrations.sb3_script import sb3_script

        return _HEAD + sb3_script(config)
    except UnwritableError as error:
        return _HEAD + _STOPS.format(cause=str(error))


def _our_script(tuned: RunConfig, advised: VariantTable, origin: Mapping[str, Any]) -> str:
    """Return the body of train.py for one of our own learners: a call of `longstride.train`."""
    # The script names any classes and functions in the settings, so each must be importable.
    for code in code_in(dict(tuned.settings)):
        checked_name(plugins.name_of(code))
    wrappers = [
        {checked_name(each.name): dict(each.args)} if each.args else checked_name(each.name)
        for each in tuned.env.preprocessing.wrappers
    ]
    keywords = {key: origin.get(key) for key in ("learner", "env_args", "actions", "rescale")}
    keywords |= {"wrappers": wrappers, "settings": origin["trained_with"], "variant": advised}
    source = SourceWriter()
    arguments = [
        repr(checked_name(tuned.env.name)),
        *(f"{key}={source.of(value)}" for key, value in keywords.items() if value),
        "steps=STEPS",
    ]
    return _OURS.format(
        imports=_WITH_IMPORTS.format(imports=source.import_lines()) if source.imports else "",
        steps=tuned.steps,
        arguments="\n".join(f"    {each}," for each in arguments),
    )
