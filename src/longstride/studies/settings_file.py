"""Apply an RL Baselines3 Zoo hyperparameter file to a study, for `--settings FILE.yml`."""

import importlib.util
from typing import Any, TypeVar

from longstride import plugins
from longstride.envs import atari
from longstride.envs.users import find_id
from longstride.errors import InputError
from longstride.integrations.zoo import STUDY_KEYS
from longstride.integrations.zoo_file import read_entry
from longstride.learners import learner_kind, learner_name
from longstride.studies.settings import EnvironmentStudy

S = TypeVar("S", bound=EnvironmentStudy)
_ENTRY_KEYS = ("normalize", *STUDY_KEYS)  # These change the file's entry, and not the learner.


def with_settings_file(study: S) -> S:
    """Return the study with the steps, wrappers, arguments and settings of its RL Zoo file added.

    What the study itself gives takes precedence. A study without such a file is returned unchanged.
    """
    if (path := study.settings_file) is None:
        return study
    values: dict[str, Any] = dict(study)
    given = values["learner"] if isinstance(values["learner"], tuple) else [values["learner"]]
    learners = [learner_name("ppo" if each in (None, "auto") else each) for each in given or [None]]
    settings_class = learner_kind(learners[0]).settings
    if len(learners) > 1 or settings_class.library != "sb3":
        raise InputError(
            f"{path} has the settings of one of Stable-Baselines3's algorithms. Say which, as in "
            "--learner sb3:PPO."
        )
    changes = {key: value for key, value in study.settings.items() if key in _ENTRY_KEYS}
    names = [plugins.name_of(env) for env in values.get("envs") or [values.get("env", "")]]
    entry, *others = (read_entry(path.expanduser(), n, _is_atari(n), changes) for n in names)
    if any(other != entry for other in others):
        raise InputError(f"{path} sets these environments up differently. Give one at a time.")
    if unsupported := [key for key in entry.settings if key not in settings_class.model_fields]:
        raise InputError(f"{path} sets {unsupported[0]}, which {learners[0]} can't honour here.")
    learner_settings = {key: value for key, value in study.settings.items() if key not in changes}

    filled = {
        "steps": study.steps or entry.steps,
        "wrappers": (*entry.wrappers, *study.wrappers),
        "entry_wrappers": len(entry.wrappers),
        "env_args": entry.env_args | study.env_args,
        "settings": entry.settings | learner_settings,
    }
    return study.model_copy(update=filled)


def _is_atari(name: str) -> bool:
    """Tell whether an environment's name is that of an installed Atari game."""
    spec = find_id(name := name.removeprefix("ale_py:"))
    is_other = spec is not None and "ale_py" not in str(spec.entry_point)
    return not is_other and bool(importlib.util.find_spec("ale_py") and atari.find_game(name))
