"""From `--explore` values to explorers for one environment."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from longstride import plugins
from longstride.envs.environment import Environment
from longstride.errors import InputError
from longstride.exploration.settings import ExplorerSettings, explorer_settings, split_explorer
from longstride.learners.settings import ExploringSettings
from longstride.macros.parsing import Macro
from longstride.runs.trial import Recipe

DEFAULT = "monolithic"
EQUAL_SHARE = 0.1


class Named(NamedTuple):
    name: str
    settings: ExplorerSettings


def named_explorer(
    value: Any, env: Environment, macros: Sequence[Macro] = (), share: float | None = None
) -> Named:
    """The `macro` explorer falls back on the first of `macros`, and a blind one on `share`."""
    kind, given = split_explorer(value)
    texts = [f"{k}={plugins.name_of(v) if callable(v) else v}" for k, v in given.items()]
    name = f"{kind}:{','.join(texts)}" if given else kind
    if kind == "macro" and macros:
        given.setdefault("macro", macros[0])
    settings = explorer_settings(kind, given, env.layout.action_names)
    is_set = {"rate", "share", "epsilon"} & given.keys()
    if share is not None and settings.can_aim_at_share and not is_set:
        settings = settings.model_copy(update={"share": share})
    return Named(name, settings)


def training_explorer(
    recipe: Recipe,
    value: str | Mapping[str, Any] | None,
    macros: Sequence[Macro] = (),
    share: float | None = None,
) -> Named | None:
    """The explorer that a learner trains with. On-policy learners have none."""
    if isinstance(settings := recipe.settings, ExploringSettings):
        if settings.exploration_final_eps is not None:
            share = settings.exploration_final_eps
        return named_explorer(value or DEFAULT, recipe.env, macros, share)
    if value is not None:
        raise InputError(
            f"{recipe.learner} can't train with the explorer {split_explorer(value)[0]}: an "
            "on-policy or Stable-Baselines3 learner explores in its own way. Use dqn or q."
        )
    return None
