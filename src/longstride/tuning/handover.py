"""The files that `tune` hands over: the variant with its recipe, and the script that trains it."""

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
    """Return what `wrap` needs beside the variant."""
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
    """Return the text of each file by its name. `configs` has each learner's plain agent."""
    plain = configs[result.learner or ""]
    tuned = with_settings(plain.with_steps(result.steps or 0), result.tuned_settings)
    found = result.to_json()
    origin = {
        **fixed,
        **{key: found[key] for key in ("learner", "steps", "verdict", "gain", "advice", "agent")},
        **result.wrapping,
        "env_args": plain.env.handed_args(study.env_args),
        **{k: v for k, v in environment_details(study, plain.env).items() if v and k != "spaces"},
        "trained_with": as_plain(tuned.given),
    }
    advised = result.variant if result.variant and result.advice == "use" else {}
    return {
        variant_file.FILE_NAME: variant_json(result.variant or {}, origin),
        SCRIPT: script_of(tuned, advised, origin),
    }
