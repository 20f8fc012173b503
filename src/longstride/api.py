"""The studies as Python functions. Their keywords are the fields of each study's settings."""

import dataclasses
import functools
import inspect
import os
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from longstride.dispatch import conduct, plan_of
from longstride.envs.catalog import EnvLike
from longstride.errors import exit_as_error
from longstride.experiments.behavior.result import BehaviorResult
from longstride.experiments.compare.result import CompareResult
from longstride.experiments.search.result import SearchResult
from longstride.experiments.train import TrainResult
from longstride.runtime.trial import Fitness
from longstride.stages.run import check_study, run_study
from longstride.studies.settings import (
    BehaviorStudy,
    CompareStudy,
    OptimizeStudy,
    Options,
    SearchStudy,
    StagesStudy,
    Study,
    TrainStudy,
    TuneStudy,
    VerdictStudy,
    checked,
    flags_of,
)
from longstride.trust import only_own_code
from longstride.tuning.result import TuneResult

P = ParamSpec("P")
R = TypeVar("R")


def _keywords_of(
    model: type[Study], without: Collection[str] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Put a study's fields in place of `**keywords`, in a function's signature and its help."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        *own, _ = inspect.signature(function).parameters.values()
        skipped = {*without, *(parameter.name for parameter in own)}
        fields = model.model_fields | Options.model_fields
        keywords = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None if field.default_factory else field.default,
            )
            for name, field in fields.items()
            if name not in skipped
        ]
        signature = inspect.signature(function).replace(parameters=[*own, *keywords])

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            signature.bind(*args, **kwargs)
            with exit_as_error():
                return function(*args, **kwargs)

        flags = flags_of(model) | flags_of(Options)
        helps = [f"    {name}: {flag.help}" for name, flag in flags.items() if name not in without]
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *helps])
        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def _perform(model: type[Study], **values: Any) -> Any:
    study, options = checked(model, values, "argument")
    with only_own_code(values, trust=options.trust):
        return conduct(plan_of(study, options), options)


def _perform_unstored(model: type[Study], **values: Any) -> Any:
    """Run a study in a temporary folder, unless `out` is given."""
    if values.get("out") is not None:
        return _perform(model, **values)
    with tempfile.TemporaryDirectory(prefix="longstride-") as scratch:
        study, options = checked(model, values | {"out": scratch}, "argument")
        result = conduct(plan_of(study, options), options, report=False)
    return dataclasses.replace(result, folder=None)


@_keywords_of(TuneStudy)
def tune(env: EnvLike, **keywords: Any) -> TuneResult:
    """Find the learner, settings and strides that do best on `env`, and confirm them.

    `env` may also be a function that makes a Gymnasium environment, and `demos` a list of actions
    for each episode. `load_agent` and `wrap` take the result. The same call resumes.
    """
    return _perform(TuneStudy, env=env, **keywords)


@_keywords_of(SearchStudy)
def find_macro(env: EnvLike, **keywords: Any) -> SearchResult:
    """Search for a macro that helps `learner` on `env`, and confirm it on fresh seeds.

    `env` may also be a function that makes a Gymnasium environment, `strategy` a class of your own,
    and `cluster` a Dask client. `settings` and `env_args` are dictionaries. The same call resumes.
    """
    return _perform(SearchStudy, env=env, **keywords)


@_keywords_of(
    OptimizeStudy, without=("device", "tensorboard", "checkpoints", "checkpoint_every", "trust")
)
def optimize(fitness: Fitness, n_actions: int, **keywords: Any) -> SearchResult:
    """Search for a macro around any training code, and confirm it on fresh seeds.

    `fitness(macro, seed)` trains an agent and returns its score, where higher is better. The macro
    is a tuple of action indices, or () for none. A call that raises, or returns None or NaN, has
    no score. There are at most `budget + 2 * confirm` calls, where `confirm="auto"` is at most 20.
    They run in this process unless `workers` is given. Nothing is stored unless `out` is given.
    """
    return _perform_unstored(OptimizeStudy, fitness=fitness, n_actions=n_actions, **keywords)


@_keywords_of(TrainStudy)
def train(env: EnvLike, **keywords: Any) -> TrainResult:
    """Train one agent in this process, on up to `workers` cores.

    `macro` is text as `--macro` takes it, a sequence of actions, or a list of such sequences.
    `variant` may also be a dictionary, or `tune`'s result or folder, which trains what it advised.
    `load_agent` takes the result.
    """
    return _perform(TrainStudy, env=env, **keywords)


@_keywords_of(CompareStudy)
def compare(envs: EnvLike | Sequence[EnvLike], **keywords: Any) -> CompareResult:
    """Give each variant its gain and verdict over the baseline, for each environment and learner.

    `envs`, `learner`, `macro`, `repeat`, `durations` and `explore` each take one value or a list.
    Each of `variants` may also be a dictionary with the keys of a variant file.
    """
    return _perform(CompareStudy, envs=envs, **keywords)


@_keywords_of(BehaviorStudy)
def behavior(envs: EnvLike | Sequence[EnvLike] | None = None, **keywords: Any) -> BehaviorResult:
    """Train on `envs`, play each epoch's policy under each explorer, and analyse the episodes.

    With `traces`, analyse the episodes of a CSV file instead. With `policy`, play a model that
    Stable-Baselines3 saved.
    """
    return _perform(BehaviorStudy, envs=envs, **keywords)


def verdict(
    scores: Any,
    baseline: str | None = None,
    *,
    column: str = "score",
    roles: Mapping[str, str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> CompareResult:
    """Give gains, verdicts and advice for scores that were logged elsewhere.

    `scores` is one CSV file or several, a DataFrame, or a dictionary by variant. There a value is
    a score for each seed, with None for a lost run; an array of runs by tasks; or a pattern of
    folders with logs. The first is the default `baseline`. `roles` says what an ambiguous column
    is, such as `{"arena": "env"}`. The report and the tables are written if `out` is given.
    """
    return _perform_unstored(
        VerdictStudy, scores=scores, baseline=baseline, column=column, roles=roles, out=out
    )


def run(study: str | os.PathLike[str], **keywords: Any) -> Any:
    """Run a study file or a built-in study, or only its listed `stage` and `env`.

    The keywords are the flags of `longstride run`, and go over the file's own values.
    """
    staged, options = checked(StagesStudy, {"study": study, **keywords}, "option")
    with exit_as_error(), only_own_code(keywords, trust=options.trust):
        return run_study(check_study(staged, options))
