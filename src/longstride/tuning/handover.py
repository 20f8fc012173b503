"""Make the files that `tune` leaves for the user: variant.json, and the script train.py."""

from collections.abc import Mapping
from typing import Any

from longstride import variant as variant_file
from longstride.agents.trainer import RunConfig
from longstride.learners import with_settings
from longstride.studies.configs import environment_details
from longstride.studies.settings import TuneStudy, as_plain
from longstride.tuning.result import TuneResult
from longstride.tuning.script import script_of
from longstride.variant import variant_json

SCRIPT = "train.py"


def wrapping(config: RunConfig) -> dict[str, Any]:
    """Return what `longstride.wrap` needs, besides a variant, to rebuild a config's environment.

    That is the preprocessing, the discount within a macro, whether actions are masked, and any
    discrete actions that macros are made of.
    """
    settings, codebook = config.settings, config.coded and config.coded.preprocessing.codebook
    actions = (
        {"macro_actions": dict(zip(codebook.names, codebook.actions, strict=True))}
        if codebook
        else {}
    )
    return actions | {
        "preparation": config.env.preprocessing.to_json(),
        "gamma": settings.gamma if settings.discount == "step" else 1.0,
        "action_masks": settings.action_masks,
    }


def files(
    study: TuneStudy,
    configs: Mapping[str, RunConfig],
    fixed: Mapping[str, Any],
    result: TuneResult,
) -> dict[str, str]:
    """Return the texts of variant.json and train.py, by their file names.

    variant.json has the best strides, whether or not they are advised, and a record of how the
    advised agent is trained. `configs` has each learner's plain config, and `fixed` has the values
    that identify the study.
    """
    plain = configs[result.learner or ""]
    tuned = with_settings(plain.with_steps(result.steps or 0), result.tuned_settings)
    result_json, details = result.to_json(), environment_details(study, plain.env)
    origin = {
        **fixed,
        **{
            key: result_json[key]
            for key in ("learner", "steps", "verdict", "gain", "advice", "agent")
        },
        **result.wrapping,
        "env_args": plain.env.args_to_record(study.env_args),
        **{key: value for key, value in details.items() if value and key != "spaces"},
        "trained_with": as_plain(tuned.given),
    }
    advised = result.variant if result.variant and result.advice == "use" else {}
    return {
        variant_file.FILE_NAME: variant_json(result.variant or {}, origin),
        SCRIPT: script_of(tuned, advised, origin),
    }
