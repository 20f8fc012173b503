"""Describe a study's environments as it starts, and note settings that have no effect."""

from collections.abc import Iterator
from typing import Any

from longstride.agents.trainer import RunConfig
from longstride.envs.notes import actions_in_words, observations_in_words
from longstride.exploration.settings import idle_facets, split_explorer
from longstride.learners import FOR_STRIDES, idle_settings, why_never_updated
from longstride.studies.plan import Plan
from longstride.studies.routing import names_given
from longstride.studies.settings import Study
from longstride.variant import VariantTable

_PAPERS_ROLLOUT, _PAPERS_STEPS = 20 * 20, 5_000_000
_TOO_FEW_FOR_DOOM = (
    "With the paper's settings, curiosity makes too few updates to learn Doom in 2M steps. With "
    "--set n_envs=4 it starts to learn after about 1.5M: see longstride run doom-overnight "
    "--dry-run."
)


def start_lines(plan: Plan) -> list[str]:
    """Describe how each of the user's environments was adapted, and the networks used on it."""
    by_env: dict[str, list[RunConfig]] = {}
    for config in _configs(plan):
        by_env.setdefault(_spaces_in_words(config), []).append(config)
    if saved_agent := plan.details.get("saved_agent"):  # whose network is its own
        return [*(f"{spaces}." for spaces in by_env), saved_agent]
    return [
        "; ".join([spaces, *dict.fromkeys(map(_network_in_words, configs))]) + "."
        for spaces, configs in by_env.items()
    ]


def environment_notes(plan: Plan) -> list[str]:
    return list(dict.fromkeys(note for each in _configs(plan) for note in each.env.notes))


def _configs(plan: Plan) -> list[RunConfig]:
    return [config for config in plan.configs if config.env.spaces is not None]


def _spaces_in_words(config: RunConfig) -> str:
    env = config.env
    assert env.spaces is not None
    made = env.layout, env.spaces, env.preprocessing
    return f"{env.name}: {actions_in_words(*made)}; {observations_in_words(*made)}"


def _network_in_words(config: RunConfig) -> str:
    return f"{config.learner} with {config.settings.network_in_words(config.env)}"


def idle_notes(plan: Plan) -> list[str]:
    configs = [config for config, _ in plan.workload]
    notes = [*plan.notes, *_of_explorers(plan.study), *_of_learners(plan.study, configs)]
    if plan.study.kind != "tune" or getattr(plan.study, "steps", None):  # or it picks its own
        notes += filter(None, map(why_never_updated, configs))
    notes += [_TOO_FEW_FOR_DOOM] * any(map(_is_too_short_for_doom, configs))
    return list(dict.fromkeys(notes))


def _is_too_short_for_doom(config: RunConfig) -> bool:
    if (config.env.family, config.learner) != ("doom", "curiosity"):
        return False
    is_as_paper = config.settings.rollout_size >= _PAPERS_ROLLOUT
    return is_as_paper and config.steps < _PAPERS_STEPS


def _of_explorers(study: Study) -> Iterator[str]:
    given = [*_listed(study, "explore"), *_listed(study, "train_explore")]
    for value in [*given, *(variant.get("explore") for variant in _variants(study))]:
        if value:
            yield from idle_facets(*split_explorer(value), has_discounts=True)


def _of_learners(study: Study, configs: list[RunConfig]) -> Iterator[str]:
    tables = [study.settings, *(variant.get("settings", {}) for variant in _variants(study))]
    has_strides = study.kind == "tune" or any(t.variant.has_strides for t in configs)
    for learner in dict.fromkeys(config.learner for config in configs):
        given = {name for table in tables for name in names_given(table, learner)}
        given -= set(FOR_STRIDES if has_strides else ())
        found = [idle_settings(each) for each in configs if each.learner == learner]
        for name, reason in (pair for each in found for pair in each.items() if pair[0] in given):
            whom = learner if all(name in each for each in found) else f"some runs of {learner}"
            yield f"{name} has no effect on {whom}: {reason}."


def _variants(study: Study) -> list[VariantTable]:
    return [*_listed(study, "variant"), *_listed(study, "variants")]


def _listed(study: Study, field: str) -> list[Any]:
    value = getattr(study, field, None)
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
