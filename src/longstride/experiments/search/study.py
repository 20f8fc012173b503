"""Plan the studies that search for a macro, and then confirm the winner on fresh seeds.

A macro is a fixed sequence of actions that the agent can choose as one action. A strategy proposes
macros in batches. `search` scores each by training an agent with it, and `optimize` by calling the
user's fitness function.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from longstride import plugins
from longstride.agents.trainer import RunConfig
from longstride.envs.preprocessing import Preprocessing
from longstride.errors import InputError, StudyError, choose
from longstride.experiments.effects import effects
from longstride.experiments.search.result import SearchResult, candidates_tie
from longstride.inputs import check
from longstride.learners import learner_name, refuse_if_continuous, with_variant
from longstride.macros import file as macro_file
from longstride.macros.parsing import Macro, format_macros, parse_macros
from longstride.runtime.folder import Identity, RunFolder
from longstride.runtime.record import Decisions, Labels, Record, scores_of
from longstride.runtime.stored import stored_config
from longstride.runtime.training import RunSpec, training_trial
from longstride.runtime.trial import FitnessSpec, Trial
from longstride.search.genetic import GeneticSettings
from longstride.search.strategies import STRATEGIES
from longstride.search.strategy import MIN_LENGTH, SearchSpace, Strategy, proposals, winner_of
from longstride.seeds import generator, trial_seed
from longstride.staleness import UserCode
from longstride.stats.sequential import most_seeds
from longstride.studies.configs import (
    default_learner_for,
    environment_identity,
    environments_of,
    plain_config,
    variant_for,
)
from longstride.studies.confirmation import confirm, confirmation_batches
from longstride.studies.plan import Plan, Procedure, limit_trials, stop_if_all_failed
from longstride.studies.result import NO_EPISODE_ADVICE
from longstride.studies.routing import learner_keys, route_settings
from longstride.studies.settings import OptimizeStudy, Options, Searching, SearchStudy, as_plain
from longstride.variant import Variant

# A function that returns the trial which scores a macro, given the seed, the trial's role
# ("search", "confirm" or "baseline") and the number of its batch in the search.
TrialOf = Callable[[Macro, int, str, int | None], Trial]


def plan_search(study: SearchStudy, options: Options) -> Plan:
    """Check the settings of a `search`, and return a plan that scores macros by training agents."""
    [env] = environments_of(study, [study.env])
    learner, scope = learner_name(study.learner or default_learner_for([env])), _scope(study)
    settings = route_settings(study.settings, learner_keys(learner), named_only=[scope])
    plain = plain_config(study, env, learner, settings[learner])
    refuse_if_continuous(plain, "macros to search")
    env, names = plain.coded or plain.env, plain.action_names
    searcher = _searcher(study, settings[scope], names, env.name)
    explorer = variant_for(plain, {"explore": study.explore}).explorer

    def with_macro(macro: Macro) -> RunConfig:
        return with_variant(plain, Variant((macro,) if macro else (), explorer=explorer))

    def trial_of(macro: Macro, seed: int, role: str, batch: int | None) -> Trial:
        spec = RunSpec(with_macro(macro), epochs=int(role != "search"))
        return training_trial(spec, role, seed, indices=macro, batch=batch)

    def procedure(folder: RunFolder) -> Procedure[None]:
        winner = yield from searcher.procedure(folder, trial_of, NO_EPISODE_ADVICE)
        yield Decisions(effects=effects(plain, [Variant((winner,))]))

    fixed = searcher.fixed | {
        "kind": "search",
        "env": env.name,
        **environment_identity(study),
        "learner": learner,
        "steps": plain.steps,
        "settings": as_plain(settings[learner]),
        "explore": explorer and explorer.name,
    }
    stored = stored_config(with_macro(()))
    return Plan(
        name=f"search {env.name} {learner}",
        study=study,
        identity=Identity(fixed, {"training": stored}),
        details={
            "subject": plain.subject,
            "action_names": names,
            "metric": plain.settings.score,
            "retained": searcher.retained,
            "used": {learner: stored, scope: searcher.settings},
        },
        runs=searcher.runs,
        procedure=procedure,
        workload=[(with_macro((0,) * study.max_length), searcher.runs)],
        batches=searcher.batches,
        outputs=functools.partial(_macro_file, fixed, preprocessing=env.preprocessing),
        code=searcher.code,
    )


def plan_optimize(study: OptimizeStudy, options: Options) -> Plan:
    """Check the settings of `optimize`, and return a plan that scores macros by a function."""
    scope = _scope(study)
    settings = route_settings(study.settings, {}, named_only=[scope])[scope]
    searcher = _searcher(study, settings, list(map(str, range(study.n_actions))))

    def trial_of(macro: Macro, seed: int, role: str, batch: int | None) -> Trial:
        labels = Labels(role, macro=format_macros([macro]), indices=macro, seed=seed, batch=batch)
        return Trial(FitnessSpec(study.fitness, macro, seed), labels)

    fixed = {"kind": "optimize", "n_actions": study.n_actions} | searcher.fixed
    return Plan(
        name="optimize",
        study=study,
        identity=Identity(fixed, {}),
        details={
            "subject": plugins.name_of(study.fitness).rpartition(":")[2].rpartition(".")[2],
            "action_names": None,
            "metric": "fitness",
            "retained": searcher.retained,
            "used": {scope: searcher.settings},
        },
        runs=searcher.runs,
        procedure=lambda folder: searcher.procedure(folder, trial_of, "Return a finite number."),
        in_process=options.workers is None and options.cluster is None,
        outputs=functools.partial(_macro_file, fixed),
        code={"the fitness function": UserCode(study.fitness), **searcher.code},
    )


def _macro_file(
    fixed: dict[str, Any], result: SearchResult, preprocessing: Preprocessing | None = None
) -> dict[str, str]:
    """Return the name and content of the JSON file that hands the winning macro to the user.

    The file also records the study's settings, `fixed`, and the verdict and gain of the macro.
    """
    origin = fixed | {"verdict": result.verdict, "gain": result.to_json()["gain"]}
    content = macro_file.macros_json([result.macro or ()], origin, preprocessing=preprocessing)
    return {macro_file.FILE_NAME: content}


@dataclass(frozen=True)
class _Searcher:
    """A search strategy with its settings and its space of macros, ready to be run."""

    study: Searching
    space: SearchSpace
    name: str  # the name of a built-in strategy, or `module:Name` for the user's own
    make: Callable[..., Strategy]  # called as make(space, rng, **settings)
    settings: dict[str, Any]

    @property
    def batches(self) -> list[int]:
        """Return the expected number of runs in each batch of the search and the confirmation.

        All batches of the search are assumed to be as large as its first.
        """
        size = budget = self.study.budget
        if self.name in STRATEGIES:
            size = len(self.make(self.space, generator(0, "strategy"), **self.settings).ask())
            # A strategy with a `runs` setting stops once it has run each macro that often.
            budget = min(budget, size * self.settings.get("runs", budget))
        full, rest = divmod(budget, size)
        limit_trials(budget + 2 * most_seeds(self.study.confirm))
        return [size] * full + [rest, *confirmation_batches(self.study.confirm)]

    @property
    def runs(self) -> int:
        """Return the most runs that the search and the confirmation can take together."""
        return sum(self.batches)

    @property
    def code(self) -> dict[str, UserCode]:
        """Return the user's own strategy by name, if any, so that edits to it can be noticed."""
        return {} if self.name in STRATEGIES else {self.name: UserCode(self.make)}

    @property
    def retained(self) -> int:
        """Return how many of the best runs the report averages for a generation's fitness."""
        return (self.settings if self.name == "genetic" else dict(GeneticSettings()))["retained"]

    @property
    def fixed(self) -> dict[str, Any]:
        """Return the settings of the search that can't change when its run folder is resumed."""
        return {
            "strategy": self.name,
            "strategy_settings": as_plain(self.settings),
            "max_length": self.space.max_length,
            "start_from": self.space.start_from,
            "seed": self.study.seed,
        }

    def procedure(self, folder: RunFolder, trial_of: TrialOf, advice: str) -> Procedure[Macro]:
        """Yield the batches of trials of the search and its confirmation, and return the winner.

        If no run has a score, this raises StudyError, with `advice` at the end of the message.
        """
        root = self.study.seed
        searched: list[Record] = []
        strategy = self.make(self.space, generator(root, "strategy"), **self.settings)
        for batch, macros in enumerate(proposals(strategy, self.space, self.study.budget)):
            records = yield [
                trial_of(macro, trial_seed(root, "search", number), "search", batch)
                for number, macro in enumerate(macros, len(searched))
            ]
            if batch == 0:
                stop_if_all_failed(records)
            strategy.tell(macros, scores_of(records))
            searched += records
        if (winner := winner_of(strategy, self.space)) is None:
            raise StudyError(f"No run has a score, so there is no winner. {advice}")
        yield Decisions(winner=winner)
        if not candidates_tie(searched):
            # The seeds follow from the runs spent, so an extended search confirms on new ones.
            yield from confirm(
                folder,
                self.study.confirm,
                lambda number: trial_seed(root, "confirm", number, series=len(searched)),
                lambda role, seed: trial_of(winner if role == "confirm" else (), seed, role, None),
            )
        return winner


def _scope(study: Searching) -> str:
    """Return the prefix of the strategy's settings: its name if built in, or else "strategy"."""
    is_built_in = isinstance(study.strategy, str) and ":" not in study.strategy
    return choose("strategy", study.strategy, STRATEGIES) if is_built_in else "strategy"


def _searcher(
    study: Searching, settings: Mapping[str, Any], action_names: Sequence[str], env: str = ""
) -> _Searcher:
    """Check the study's strategy, its settings and the macros to start from, and bundle them."""
    start_macros = tuple(dict.fromkeys(parse_macros(study.start_from, action_names, env)))
    space = SearchSpace(len(action_names), study.max_length, start_macros)
    if outside := [macro for macro in start_macros if not space.holds(macro)]:
        raise InputError(
            f"A macro to start from has {len(outside[0])} actions, but the search is over "
            f"{MIN_LENGTH} to {study.max_length}. Change it, or the maximum length."
        )
    if (name := _scope(study)) in STRATEGIES:
        kind = STRATEGIES[name]
        checked = check(kind.settings, settings, f"{name} setting").model_dump()
        return _Searcher(study, space, name, kind.make, checked)
    make = plugins.load(study.strategy, "strategy")
    try:
        inspect.signature(make).bind(space, None, **settings)
    except TypeError as error:
        raise InputError(
            f"A strategy is made as Strategy(space, rng, **settings), which "
            f"{plugins.name_of(make)} doesn't allow: {error}."
        ) from error
    return _Searcher(study, space, plugins.name_of(make), make, dict(settings))
