"""The studies as Python functions: `tune`, `train`, `compare` and the rest.

A study's keyword arguments are the fields of its class in studies/settings.py, which also define
its command-line flags. The decorators here add those fields to each function's signature, and their
help texts to its docstring. So the `Args:` sections in this file have only what differs in Python,
while `help()` shows every argument in full.
"""

import dataclasses
import functools
import inspect
import os
import re
import tempfile
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from longstride.dispatch import plan_of, run_plan
from longstride.envs.catalog import EnvLike
from longstride.errors import exit_as_error
from longstride.experiments.behavior.result import BehaviorResult
from longstride.experiments.compare.result import CompareResult
from longstride.experiments.search.result import SearchResult
from longstride.experiments.train import TrainResult
from longstride.runtime.trial import Fitness
from longstride.stages.run import check_study, run_study
from longstride.studies.settings import (
    PAIRS,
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

# What `help` adds to a flag's help text, in every function that has the argument.
_PYTHON_NOTES = {
    "env": "It may also be a function that makes a Gymnasium environment.",
    "envs": "Each may also be a function that makes a Gymnasium environment.",
    "strategy": "It may also be a class of your own.",
    "cluster": "It may also be a Dask client.",
}
# The help texts of the arguments that have no flag.
_HELP_WITHOUT_FLAG = {
    "progress": "Whether to show progress on stderr.",
    "scale": "A factor on the steps and the evaluation episodes, such as 0.01 for a quick try.",
    "entry_wrappers": "How many of the first wrappers came from an RL Zoo file. Longstride sets "
    "this itself.",
}


def _with_all_args(docstring: str, model: type[Study], names: Iterable[str]) -> str:
    """Return a docstring whose `Args:` section has an entry for each of `names`.

    `model` is the study's settings class, whose fields hold the flags' help texts. An entry has
    that help text, then how the value is given in Python, and then whatever the docstring already
    said of the argument.
    """
    summary, heading, rest = docstring.partition("Args:\n")
    written, gap, ending = rest.partition("\n\n")
    written_notes = dict(re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", written, re.MULTILINE))
    flags, entries = flags_of(model) | flags_of(Options), []
    for name in names:
        parts = [f"{name}:"]
        if flag := flags.get(name):
            parts.append(flag.help)
            if flag.metavar == PAIRS:
                parts.append("Give these as a dictionary.")
            elif flag.is_repeatable and name not in written_notes:
                parts.append("Give one value or a list.")
        else:
            parts.append(_HELP_WITHOUT_FLAG.get(name, ""))
        parts.append(written_notes.get(name) or _PYTHON_NOTES.get(name, ""))
        words = " ".join(parts).split()
        entry = textwrap.fill(" ".join(words), 88, subsequent_indent="    ", break_on_hyphens=False)
        entries.append(textwrap.indent(entry, "    "))
    return summary + heading + "\n".join(entries) + gap + ending


def _documented_by(model: type[Study]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a decorator that completes a function's `Args:` from the help texts of a study's flags.

    A parameter `**keywords` stands for all the other fields of the study, and its options.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        names = list(inspect.signature(function).parameters)
        if names[-1] == "keywords":
            names = list(dict.fromkeys([*names[:-1], *_field_names(model)]))
        function.__doc__ = _with_all_args(inspect.getdoc(function) or "", model, names)
        return function

    return decorate


def _field_names(model: type[Study]) -> list[str]:
    """Return the names of a study's fields and options, in the order of `--help`.

    Those that have no flag come last.
    """
    in_help = [*flags_of(model), *flags_of(Options)]
    return list(dict.fromkeys([*in_help, *model.model_fields, *Options.model_fields]))


def _keywords_of(
    model: type[Study], without: Collection[str] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a decorator that replaces a function's `**keywords` by the fields of a study.

    The fields and the options for running, except those in `without`, become keyword-only
    parameters in the function's signature and entries in its docstring. Any other keyword raises a
    TypeError.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        *named, _ = inspect.signature(function).parameters.values()
        skipped = {*without, *(parameter.name for parameter in named)}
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
        signature = inspect.signature(function).replace(parameters=[*named, *keywords])

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            signature.bind(*args, **kwargs)
            with exit_as_error():
                return function(*args, **kwargs)

        names = [parameter.name for parameter in named]
        names += [name for name in _field_names(model) if name not in skipped]
        call.__doc__ = _with_all_args(inspect.getdoc(function) or "", model, names)
        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def _perform(model: type[Study], **values: Any) -> Any:
    """Check `values` as the settings of the study `model`, run it, and return its result."""
    study, options = checked(model, values, "argument")
    with only_own_code(values, trust=options.trust):
        return run_plan(plan_of(study, options), options)


def _perform_unstored(model: type[Study], **values: Any) -> Any:
    """Run a study like `_perform`, but keep no run folder or report unless `out` is given."""
    if values.get("out") is not None:
        return _perform(model, **values)
    with tempfile.TemporaryDirectory(prefix="longstride-") as scratch:
        study, options = checked(model, values | {"out": scratch}, "argument")
        result = run_plan(plan_of(study, options), options, report=False)
    return dataclasses.replace(result, folder=None)


@_keywords_of(TuneStudy)
def tune(env: EnvLike, **keywords: Any) -> TuneResult:
    """Find the best way to train an agent on `env`, and return that agent with the evidence for it.

    Two races with equal budgets try learners and settings by successive halving. One is among plain
    agents. The other is among agents with strides: macro actions, action repeats, learnt durations,
    or other ways to explore. The two winners are then trained on fresh seeds, which shows whether
    the strides help, and the best run of the advised side becomes your agent. Everything is stored
    in a run folder, so the same call resumes an interrupted study.

    Args:
        demos: It may also be a list that has a list of actions for each episode.

    Returns:
        A `TuneResult`, which `load_agent`, `export` and `wrap` accept. `agent_score` is the
        agent's mean return on new episodes, and `learner` and `settings` say how it was trained.
        `variant` has the best strides, `gain` and `verdict` compare them with the best plain
        agent, and `advice` says whether to use them. The report is report.html in `folder`.

    Example:
        This study is tiny, and skips the fresh seeds. `longstride.tune(env)` is the usual call.

        >>> import longstride
        >>> result = longstride.tune(
        ...     "gridworld", learner="q", steps=1000, budget=2, confirm=0, workers=1, progress=False
        ... )
        >>> result.learner, result.steps
        ('q', 1000)
        >>> agent = longstride.load_agent(result)
    """
    return _perform(TuneStudy, env=env, **keywords)


@_keywords_of(SearchStudy)
def find_macro(env: EnvLike, **keywords: Any) -> SearchResult:
    """Search for a macro action that helps `learner` on `env`, and confirm its gain on fresh seeds.

    A macro is a fixed sequence of actions that the agent can pick as one extra action. Each
    candidate is scored by training an agent with it. The best one and the agent without a macro are
    then trained again, on seeds that the search didn't use. The same call resumes an interrupted
    search. On the command line this is `longstride search`.

    Args:
        start_from: Give one macro or a list of macros.

    Returns:
        A `SearchResult`. `macro` has the names of the best macro's actions, and `indices` their
        numbers. `gain` is its mean score minus that without a macro, with a confidence interval.
        `verdict` is "helps", "hurts" or "inconclusive". Both are None with `confirm=0`.

    Example:
        >>> import longstride
        >>> result = longstride.find_macro(
        ...     "gridworld", learner="q", steps=1000, budget=4, max_length=2, confirm=0,
        ...     workers=1, progress=False,
        ... )
        >>> len(result.macro)
        2
    """
    return _perform(SearchStudy, env=env, **keywords)


@_keywords_of(
    OptimizeStudy, without=("device", "tensorboard", "checkpoints", "checkpoint_every", "trust")
)
def optimize(fitness: Fitness, n_actions: int, **keywords: Any) -> SearchResult:
    """Search for a macro action with your own training code, and confirm its gain on fresh seeds.

    This is `find_macro` for a function that trains and scores an agent in any way. The function is
    called at most `budget + 2 * confirm` times, where `confirm="auto"` counts as 20.

    Args:
        fitness: A function `fitness(macro, seed)` that trains an agent and returns its score,
            where higher is better. `macro` is a tuple of action indices, or () for no macro. A
            call that raises, or returns None or NaN, has no score.
        n_actions: The number of primitive actions. A macro's indices are below this number.
        start_from: Give one macro or a list of macros.
        out: Here, nothing is stored unless this is given.
        workers: Here, `fitness` runs in this process unless this is given.

    Returns:
        A `SearchResult`. `macro` has the best macro's action indices. `gain` is its mean score
        minus that of no macro, with a confidence interval, and `verdict` is "helps", "hurts" or
        "inconclusive".

    Example:
        >>> import longstride
        >>> def fitness(macro, seed):
        ...     return macro.count(1) + seed % 10 / 100
        >>> result = longstride.optimize(fitness, 2, max_length=2, budget=12, progress=False)
        >>> result.macro, result.verdict
        ((1, 1), 'helps')
    """
    return _perform_unstored(OptimizeStudy, fitness=fitness, n_actions=n_actions, **keywords)


@_keywords_of(TrainStudy)
def train(env: EnvLike, **keywords: Any) -> TrainResult:
    """Train one agent on `env`, in this process and on up to `workers` cores.

    The agent and its report are stored in a run folder, so the same call resumes an interrupted
    run.

    Args:
        macro: It may also be a sequence of actions, or a list of such sequences.
        variant: It may also be a dictionary with the keys of a variant file, or the result of
            `tune`.
        continue_from: It may also be the result of either.

    Returns:
        A `TrainResult`, which `load_agent` and `export` accept. `deployed_return` is the trained
        agent's mean return in evaluation episodes. `score` is the run's score, which by default is
        the mean return of its last 100 training episodes. The report is report.html in `folder`.

    Example:
        >>> import longstride
        >>> result = longstride.train("gridworld", learner="q", steps=2000, progress=False)
        >>> result.subject
        'q on gridworld'
        >>> agent = longstride.load_agent(result)
    """
    return _perform(TrainStudy, env=env, **keywords)


@_keywords_of(CompareStudy)
def compare(envs: EnvLike | Sequence[EnvLike], **keywords: Any) -> CompareResult:
    """Train a baseline and its variants on several seeds, and test whether each variant helps.

    A variant is a change to the agent: a macro, an action repeat, learnt durations or an explorer.
    Each is compared with the baseline for every environment and learner. The same call resumes an
    interrupted study.

    Args:
        variants: Give one or a list. Each may also be a dictionary with the keys of a variant file.

    Returns:
        A `CompareResult`. Its `results` have a row for each environment, learner and variant, the
        baseline included. A row has the seeds' `scores`, the `gain` over the baseline with its
        confidence interval, and a `verdict` that is Holm-corrected over the whole study.

    Example:
        >>> import longstride
        >>> result = longstride.compare(
        ...     "gridworld", learner="q", repeat=2, steps=1000, seeds=2, episodes=0,
        ...     workers=1, progress=False,
        ... )
        >>> [(row.repeat, len(row.scores)) for row in result.results]
        [(1, 2), (2, 2)]
    """
    return _perform(CompareStudy, envs=envs, **keywords)


@_keywords_of(BehaviorStudy)
def behavior(envs: EnvLike | Sequence[EnvLike] | None = None, **keywords: Any) -> BehaviorResult:
    """Analyse how a trained policy behaves under each explorer, or scheme of exploration.

    An agent is trained on each of `envs`, and its policy is saved after each epoch. Every saved
    policy then plays episodes under each explorer, and those episodes are analysed. With `policy`,
    a model that Stable-Baselines3 saved is played instead. With `traces`, nothing is played, and
    the episodes come from a CSV file.

    Args:
        explore: Give one explorer or a list. The first is the baseline.

    Returns:
        A `BehaviorResult`. `policies` has each explorer's measurements at the last epoch, and
        `epochs` has them for every epoch. `differences` compares each explorer with `baseline`.

    Example:
        >>> import longstride
        >>> result = longstride.behavior(
        ...     "gridworld", steps=1000, epochs=1, episodes=3, workers=1, progress=False
        ... )
        >>> list(result.policies)
        ['monolithic', 'switching']
    """
    return _perform(BehaviorStudy, envs=envs, **keywords)


@_documented_by(VerdictStudy)
def verdict(
    scores: Any,
    baseline: str | None = None,
    *,
    column: str = "score",
    roles: Mapping[str, str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> CompareResult:
    """Test whether each variant beats a baseline, from scores that were logged elsewhere.

    Nothing is trained. The statistics and the advice are the same as those of `compare`.

    Args:
        scores: In Python, give one CSV file or a list of them, a DataFrame, or a dictionary by
            variant. A value of the dictionary is a score for each seed, with None for a lost run;
            or an array of runs by tasks; or a pattern that matches folders of logs.
        out: Here, the report and the tables are written only if this is given.

    Returns:
        A `CompareResult`. Its `results` have a row for each variant, the baseline included, with
        its `gain` over the baseline and a `verdict` of "helps", "hurts" or "inconclusive".

    Example:
        >>> import longstride
        >>> result = longstride.verdict({"plain": [1, 2, 3, 2, 2], "mine": [6, 7, 8, 7, 7]})
        >>> mine = result.results[1]
        >>> mine.gain.mean, mine.verdict
        (5.0, 'helps')
    """
    return _perform_unstored(
        VerdictStudy, scores=scores, baseline=baseline, column=column, roles=roles, out=out
    )


@_documented_by(StagesStudy)
def run(study: str | os.PathLike[str], **keywords: Any) -> Any:
    """Run a study that a TOML file describes, or one of the built-in studies.

    The keywords are the flags of `longstride run`, and override the file's own values. The same
    call resumes an interrupted study.

    Args:
        env: Give one name or a list.

    Returns:
        The result of the file's command, such as a `TrainResult` for "train". For a file with
        stages it is a `StagesResult`, whose `stages` has the result of each part that has begun.

    Example:
        >>> import longstride, pathlib
        >>> _ = pathlib.Path("study.toml").write_text('''
        ... command = "train"
        ... env = "gridworld"
        ... learner = "q"
        ... steps = 2000
        ... ''')
        >>> longstride.run("study.toml", seed=1, progress=False).subject
        'q on gridworld'
    """
    staged, options = checked(StagesStudy, {"study": study, **keywords}, "option")
    with exit_as_error(), only_own_code(keywords, trust=options.trust):
        return run_study(check_study(staged, options))
