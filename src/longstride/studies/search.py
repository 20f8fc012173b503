"""Search for a macro, and then confirm it on fresh seeds."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from longstride import plugins
from longstride.envs.catalog import resolve
from longstride.errors import InputError, StudyError, choose
from longstride.fingerprint import code_digest, fingerprint
from longstride.inputs import Count, PositiveCount, check
from longstride.learners.catalog import learner_name
from longstride.macros.parsing import MAX_LENGTH, Macro, format_macros, parse_macros
from longstride.results.common import NO_EPISODE_ADVICE, scores_of
from longstride.runs.fitness import FitnessCall
from longstride.runs.runner import Request, Runner, stop_if_all_failed
from longstride.runs.trial import Trial
from longstride.search.catalog import DEFAULT_STRATEGY, STRATEGIES
from longstride.search.genetic import GeneticSettings
from longstride.search.strategy import MIN_LENGTH, Scores, SearchSpace, Strategy, search
from longstride.seeds import generator, trial_seed
from longstride.studies.effects import effects
from longstride.studies.explorers import training_explorer
from longstride.studies.launch import Options
from longstride.studies.plan import Plan, Study, TrainingStudy, as_plain, labelled, limit_trials
from longstride.studies.recipes import learner_keys, recipe_for, route_settings


class _Searching(Study):
    budget: PositiveCount = 50
    strategy: Any = DEFAULT_STRATEGY
    max_length: Annotated[int, Field(ge=MIN_LENGTH, le=MAX_LENGTH)] = 8
    confirm: Count = 10
    start_from: Any = None


class SearchStudy(_Searching, TrainingStudy):
    env: Any
    learner: str = "a2c"
    explore: Any = None


class OptimizeStudy(_Searching):
    fitness: Callable[..., Any]
    n_actions: Annotated[int, Field(ge=1, le=10**4)]


def plan_search(study: SearchStudy, options: Options) -> Plan:
    learner, scope = learner_name(study.learner), _scope(study)
    settings = route_settings(study.settings, learner_keys(learner), named_only=[scope])
    recipe = recipe_for(resolve(study.env, study.env_args), learner, study, settings[learner])
    env, names = recipe.env, recipe.env.layout.action_names
    searcher = _searcher(study, settings[scope], names, env.name)

    explorer = training_explorer(recipe, study.explore)
    training = Trial(recipe, (), 0, explorer).spec()

    def request(macro: Macro, seed: int, role: str, **labels: Any) -> Request:
        trial = Trial(
            recipe, (macro,) if macro else (), seed, explorer, keeps_weights=role != "search"
        )
        return labelled(trial, role, indices=macro, **labels)

    def conduct(runner: Runner) -> None:
        winner = searcher.conduct(runner, request, NO_EPISODE_ADVICE)
        runner.decide(effects=effects(recipe, [(winner,)]))

    fixed = {"kind": "search", "env": env.name, "learner": learner, "steps": recipe.steps}
    fixed["explore"] = explorer.name if explorer else None
    given = {"env_args": study.env_args, "settings": as_plain(settings[learner])}
    return Plan(
        kind="search",
        name=f"search {env.name} {learner}",
        study=study,
        identity={
            "fixed": fixed | given | searcher.fixed,
            "parts": {"training": training, "strategy": {"source": searcher.source}},
        },
        details={
            "subject": f"{learner} on {env.name}",
            "action_names": names,
            "metric": recipe.settings.score,
            "retained": searcher.retained,
            "used": {
                learner: recipe.spec | {"explorer": training["explorer"]},
                scope: searcher.settings,
            },
        },
        runs=searcher.runs,
        workload=[(recipe, searcher.runs)],
        batches=searcher.batches,
        conduct=conduct,
    )


def plan_optimize(study: OptimizeStudy, options: Options) -> Plan:
    scope = _scope(study)
    settings = route_settings(study.settings, {}, named_only=[scope])[scope]
    searcher = _searcher(study, settings, list(map(str, range(study.n_actions))))

    def request(macro: Macro, seed: int, role: str, **labels: Any) -> Request:
        labels |= {"role": role, "indices": macro, "macro": format_macros([macro]), "seed": seed}
        return FitnessCall(study.fitness, macro, seed), labels

    return Plan(
        kind="optimize",
        name="optimize",
        study=study,
        identity={
            "fixed": {"kind": "optimize", "n_actions": study.n_actions} | searcher.fixed,
            "parts": {"strategy": {"source": searcher.source}},
        },
        details={
            "subject": plugins.name_of(study.fitness).rpartition(":")[2].rpartition(".")[2],
            "action_names": None,
            "metric": "fitness",
            "retained": searcher.retained,
            "fitness_code": code_digest(study.fitness),
            "used": {scope: searcher.settings},
        },
        runs=searcher.runs,
        workload=[],
        conduct=lambda runner: searcher.conduct(runner, request, "Return a finite number."),
        in_process=options.workers is None and options.cluster is None,
    )


@dataclass(frozen=True)
class _Searcher:
    study: _Searching
    space: SearchSpace
    name: str
    make: Callable[..., Strategy]
    settings: dict[str, Any]
    source: dict[str, str]

    @property
    def batches(self) -> list[int]:
        """The runs in each batch, as far as the first one tells, and then in the confirmation."""
        size = budget = self.study.budget
        if self.name in STRATEGIES:
            size = len(self.make(self.space, generator(0, "strategy"), **self.settings).ask())
            budget = min(budget, size * self.settings.get("runs", budget))  # repeats run out
        full, rest = divmod(budget, size)
        limit_trials(budget + 2 * self.study.confirm)
        return [size] * full + [rest, 2 * self.study.confirm]

    @property
    def runs(self) -> int:
        return sum(self.batches)

    @property
    def retained(self) -> int:
        return (self.settings if self.name == "genetic" else dict(GeneticSettings()))["retained"]

    @property
    def fixed(self) -> dict[str, Any]:
        return {
            "strategy": self.name,
            "strategy_settings": as_plain(self.settings),
            "max_length": self.space.max_length,
            "start_from": self.space.start_from,
            "seed": self.study.seed,
        }

    def conduct(self, runner: Runner, request: Callable[..., Request], advice: str) -> Macro:
        root, counter, batches = self.study.seed, itertools.count(), itertools.count()

        def evaluate(macros: list[Macro]) -> Scores:
            batch = next(batches)
            seeds = [trial_seed(root, "search", next(counter)) for _ in macros]
            entries = runner.run(
                [request(*run, "search", batch=batch) for run in zip(macros, seeds, strict=True)]
            )
            if batch == 0:
                stop_if_all_failed(entries)
            return scores_of(entries)

        strategy = self.make(self.space, generator(root, "strategy"), **self.settings)
        winner = search(strategy, self.space, self.study.budget, evaluate)
        if winner is None:
            raise StudyError(f"No run has a score, so there is no winner. {advice}")
        runner.decide(winner=winner)
        # The seeds follow from the runs spent, so an extended search confirms on new ones.
        spent = next(counter)
        seeds = [trial_seed(root, "confirm", i, series=spent) for i in range(self.study.confirm)]
        sides = [(winner, "confirm"), ((), "baseline")]
        runner.run([request(macro, seed, role) for seed in seeds for macro, role in sides])
        return winner


def _scope(study: _Searching) -> str:
    """The name that the strategy's settings go under."""
    is_built_in = isinstance(study.strategy, str) and ":" not in study.strategy
    return choose("strategy", study.strategy, STRATEGIES) if is_built_in else "strategy"


def _searcher(
    study: _Searching, settings: Mapping[str, Any], action_names: Sequence[str], env: str = ""
) -> _Searcher:
    known = tuple(dict.fromkeys(parse_macros(study.start_from, action_names, env)))
    space = SearchSpace(len(action_names), study.max_length, known)
    if outside := [macro for macro in known if not space.holds(macro)]:
        raise InputError(
            f"A macro to start from has {len(outside[0])} actions, but the search is over "
            f"{MIN_LENGTH} to {study.max_length}. Change it, or the maximum length."
        )
    if (name := _scope(study)) in STRATEGIES:
        kind = STRATEGIES[name]
        checked = check(kind.settings, settings, f"{name} setting").model_dump()
        return _Searcher(study, space, name, kind.make, checked, {})
    make = plugins.load(study.strategy, "strategy")
    try:
        inspect.signature(make).bind(space, None, **settings)
    except TypeError as error:
        raise InputError(
            f"A strategy is made as Strategy(space, rng, **settings), which "
            f"{plugins.name_of(make)} doesn't allow: {error}."
        ) from error
    return _Searcher(study, space, plugins.name_of(make), make, dict(settings), fingerprint(make))
