"""Write the messages shown as a study starts, and the warnings about ineffective settings."""

from collections.abc import Iterator
from typing import Any

from longstride.agents.trainer import RunConfig
from longstride.envs.notes import actions_in_words, observations_in_words
from longstride.exploration.settings import idle_explorer_settings, split_explorer
from longstride.learners import FOR_STRIDES, idle_settings, why_never_updated
from longstride.studies.plan import Plan
from longstride.studies.routing import names_given, split_by_env
from longstride.studies.settings import Study
from longstride.variant import VariantTable

_PAPERS_ROLLOUT, _PAPERS_STEPS = 20 * 20, 5_000_000
_TOO_FEW_FOR_DOOM = (
    "With the paper's settings, curiosity makes too few updates to learn Doom in 2M steps. With "
    "--set n_envs=4 it starts to learn after about 1.5M: see longstride run doom-overnight "
    "--dry-run."
)


def start_lines(plan: Plan) -> list[str]:
    """Return a line for each of the user's environments, on its spaces and the networks used."""
    by_env: dict[str, list[RunConfig]] = {}
    for config in _users_configs(plan):
        by_env.setdefault(_spaces_in_words(config), []).append(config)
    if saved_agent := plan.details.get("saved_agent"):  # A saved model brings its own network.
        return [*(f"{spaces}." for spaces in by_env), saved_agent]
    return [
        "; ".join([spaces, *dict.fromkeys(map(_network_in_words, configs))]) + "."
        for spaces, configs in by_env.items()
    ]


def environment_notes(plan: Plan) -> list[str]:
    """Return the warnings that came from checking and adapting the user's environments."""
    return list(dict.fromkeys(note for each in _users_configs(plan) for note in each.env.notes))


def _users_configs(plan: Plan) -> list[RunConfig]:
    """Return the plan's configurations whose environments were adapted from Gymnasium spaces."""
    return [config for config in plan.configs if config.env.spaces is not None]


def _spaces_in_words(config: RunConfig) -> str:
    env = config.env
    assert env.spaces is not None
    adaptation = env.layout, env.spaces, env.preprocessing
    return f"{env.name}: {actions_in_words(*adaptation)}; {observations_in_words(*adaptation)}"


def _network_in_words(config: RunConfig) -> str:
    return f"{config.learner} with {config.settings.network_in_words(config.env)}"


def idle_notes(plan: Plan) -> list[str]:
    """Return warnings about settings that have no effect, and about runs too short to learn.

    The plan's own notes come first.
    """
    configs = [config for config, _ in plan.workload]
    notes = [
        *plan.notes,
        *_idle_explorer_notes(plan.study),
        *_idle_learner_notes(plan.study, configs),
    ]
    # Without --steps, `tune` picks the length of its runs itself.
    if plan.study.kind != "tune" or getattr(plan.study, "steps", None):
        notes += filter(None, map(why_never_updated, configs))
    if any(map(_is_too_short_for_doom, configs)):
        notes.append(_TOO_FEW_FOR_DOOM)
    return list(dict.fromkeys(notes))


def _is_too_short_for_doom(config: RunConfig) -> bool:
    """Tell whether this is `curiosity` on Doom with the paper's rollouts but fewer steps."""
    if (config.env.family, config.learner) != ("doom", "curiosity"):
        return False
    is_as_paper = config.settings.rollout_size >= _PAPERS_ROLLOUT
    return is_as_paper and config.steps < _PAPERS_STEPS


def _idle_explorer_notes(study: Study) -> Iterator[str]:
    """Yield a warning for each explorer setting that the user gave and that has no effect."""
    given = [*_listed(study, "explore"), *_listed(study, "train_explore")]
    for value in [*given, *(variant.get("explore") for variant in _variants(study))]:
        if value:
            yield from idle_explorer_settings(*split_explorer(value), has_discounts=True)


def _idle_learner_notes(study: Study, configs: list[RunConfig]) -> Iterator[str]:
    """Yield a warning for each learner setting that the user gave and that has no effect."""
    general, by_env = split_by_env(study.settings, [config.env.name for config in configs])
    tables = [general, *by_env.values()]
    tables += [variant.get("settings", {}) for variant in _variants(study)]
    has_strides = study.kind == "tune" or any(t.variant.has_strides for t in configs)
    for learner in dict.fromkeys(config.learner for config in configs):
        given = {name for table in tables for name in names_given(table, learner)}
        given -= set(FOR_STRIDES if has_strides else ())
        idle_by_run = [idle_settings(each) for each in configs if each.learner == learner]
        for idle in idle_by_run:
            for name, reason in idle.items():
                if name in given:
                    is_always_idle = all(name in each for each in idle_by_run)
                    whom = learner if is_always_idle else f"some runs of {learner}"
                    yield f"{name} has no effect on {whom}: {reason}."


def _variants(study: Study) -> list[VariantTable]:
    return [*_listed(study, "variant"), *_listed(study, "variants")]


def _listed(study: Study, field: str) -> list[Any]:
    """Return a study's field as a list, which is empty if the field is unset or doesn't exist."""
    value = getattr(study, field, None)
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
