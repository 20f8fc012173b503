"""`tune`, from top to bottom.

1. A pilot trains the plain agent briefly, to learn how long a run must be.
2. Ordinary settings, strides, explorers and novelty are raced, in heats and then in finals.
3. The winner meets the plain agent with the best settings, on fresh seeds.
4. The folder gets the variant, and the script that trains the advised agent again.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from longstride.agents.trainer import Training
from longstride.envs.stored_spaces import stored_spaces
from longstride.errors import InputError
from longstride.learners import (
    learner_kind,
    learner_name,
    refuse_if_continuous,
    with_settings,
    with_variant,
)
from longstride.macros.parsing import Macro
from longstride.report.wording import duration
from longstride.runtime.folder import Identity, RunFolder
from longstride.runtime.record import SOONER_OR_HIGHER, Decisions, Record
from longstride.runtime.stored import stored_training
from longstride.runtime.training import TrainingSpec, training_trial
from longstride.runtime.trial import Trial
from longstride.seeds import trial_seed
from longstride.staleness import digest
from longstride.stats.sequential import looks_of, most_seeds
from longstride.studies.confirmation import confirm
from longstride.studies.costs import learning_seconds, stepping_seconds
from longstride.studies.plan import (
    Forecast,
    Plan,
    Procedure,
    limit_trials,
    stop_if_all_failed,
)
from longstride.studies.routing import learner_keys, route_settings
from longstride.studies.settings import DEFAULT_BUDGET, Options, TuneStudy, as_plain
from longstride.studies.trainings import environment_identity, environments_of, plain_training
from longstride.tuning import handover, pilot
from longstride.tuning.candidates import (
    PLAIN_NAME,
    Episodes,
    VariantSpace,
    kind_of,
    name_of,
    opening,
    space_of,
)
from longstride.tuning.demos import read_demos
from longstride.tuning.old_clock import AROUND_SECONDS, Clock, seconds_for
from longstride.tuning.old_portfolio import name_of_settings, portfolio
from longstride.tuning.race import DEFAULTS, FINALS, HEATS, SEEDS, Entry, Race, heat_entries
from longstride.tuning.race_log import RaceSpec
from longstride.tuning.result import is_judged_by_greedy
from longstride.variant import PLAIN, Variant, variant_table

DEFAULT_TOTAL = 40  # runs' worth of steps, with the confirmation
_SETTINGS_FROM = 8  # the budget below which only variants are raced
_HEATS_SHARE = 0.36  # of the budget
_LEAST_BUDGET = 4  # that a time limit leaves
_FEWEST_ROLLOUTS = 4  # in a run that a time limit has shortened
_EVALUATION = 1.2  # times the seconds of training alone


def plan(study: TuneStudy, options: Options) -> Plan:
    learner = learner_name(study.learner)
    settings = route_settings(study.settings, learner_keys(learner), named_only=["surrogate"])
    [env] = environments_of(study, [study.env])
    can_choose = env.has_box_actions and learner_kind(learner).keeps_box == "without macros"
    if study.demos is not None and can_choose and study.actions is None:
        study = study.model_copy(update={"actions": 3})  # the codebook that demos name
    plain = plain_training(study, env, learner, {"score": "evaluation"} | settings[learner])
    if plain.settings.step_unit != "env":
        raise InputError("tune gives both sides the same primitive steps: step_unit must be env.")
    if study.demos is not None:
        refuse_if_continuous(plain, "macros from demos")
    env, baseline = plain.env, with_variant(plain, PLAIN)
    demos = read_demos(study.demos, plain.action_names, env.name, study.roles)
    tuning = Tuning(study, plain, demos, options.cores if options.cluster is None else None)
    runs, steps = tuning.expected_size()
    fixed = {
        "kind": "tune",
        "env": env.name,
        **environment_identity(study),
        "learner": learner,
        "steps": study.steps or "auto",
        "settings": as_plain({learner: settings[learner]}),
        "demos": digest(demos) if demos else None,
        "seed": study.seed,
    }

    return Plan(
        name=f"tune {env.name} {learner}",
        study=study,
        identity=Identity(fixed, {"training": stored_training(baseline)}),
        details={
            "subject": plain.subject,
            "metric": tuning.metric,
            "most_seeds": tuning.most_seeds,
            "wrapping": handover.wrapping(plain),
            "spaces": stored_spaces(env),
            "given": as_plain(plain.given),
            "env_args": env.handed_args(study.env_args),
            "used": {learner: as_plain(plain.settings.model_dump())},
        },
        runs=runs,
        procedure=tuning.procedure,
        notes=tuple(
            f"surrogate.{key} has no effect: only search has one." for key in settings["surrogate"]
        ),
        workload=[(dataclasses.replace(baseline, steps=steps), runs)],
        batches=[min(runs, tuning.budget), max(0, runs - tuning.budget)],
        seconds=study.time or math.inf,
        outputs=functools.partial(handover.files, study, plain, fixed),
    )


@dataclass
class _Progress:
    """How far one run of the study has got."""

    folder: RunFolder
    clock: Clock
    steps: int = 0  # of each run
    records: list[Record] = dataclasses.field(default_factory=list)  # that took part in choosing

    @property
    def spent(self) -> float:
        """In whole runs."""
        return sum(each.labels.steps for each in self.records) / self.steps


@dataclass(frozen=True)
class Tuning:
    study: TuneStudy
    plain: Training
    demos: Episodes
    workers: int | None  # None on a cluster

    def procedure(self, folder: RunFolder) -> Procedure[None]:
        guess = self._seconds_a_step if self.study.time else 0.0
        at = _Progress(
            folder, Clock(folder, self.study.time, self.workers, guess), self.plain.steps
        )
        if self.study.steps is None:
            yield from self._pilot(at)
        yield Decisions(steps=at.steps)
        winner = yield from self._race(at)
        settings, chosen = dict(winner.changes), winner.variant
        table, name = variant_table(chosen, self._names), name_of(chosen, self._names)
        yield Decisions(settings=settings, variant=table, name=name)
        plain = with_settings(dataclasses.replace(self.plain, steps=at.steps), settings)
        yield from self._confirm(at, plain, chosen)

    def _pilot(self, at: _Progress) -> Procedure[None]:
        def trials_of(steps: int) -> list[Trial]:
            return [self._trial(DEFAULTS, steps, "pilot", i) for i in range(pilot.SEEDS)]

        lengths = self._least_steps, self.plain.steps
        at.steps, at.records = yield from pilot.run_pilot(
            trials_of, *lengths, at.clock, self.most_runs
        )

    def _race(self, at: _Progress) -> Procedure[Entry]:
        race, confirming = Race(self.metric, self._space), 2 * self._first_seeds
        fitting = at.clock.most_runs("budget", self.budget + confirming, at.steps) - confirming
        budget = min(self.budget, max(fitting, _LEAST_BUDGET))
        # A settings file is tuned already.
        is_open = budget >= _SETTINGS_FROM and not self.study.settings_file
        settings = portfolio(self.plain) if is_open else []
        variants = opening(self._space, self.demos)

        short = min(at.steps, max(at.steps // 2, self._least_steps))
        count = min(HEATS, int(_HEATS_SHARE * budget * at.steps / short))
        if count > 2:
            entries = heat_entries(settings, variants, count)
            yield Forecast("", len(entries) + min(FINALS, budget) + confirming)
            trials = [self._trial(each, short, "search", pilot.SEEDS, batch=0) for each in entries]
            race.heats = dict(zip(entries, (yield from self._run(at, trials)), strict=True))

        runs = min(FINALS, max(2, int(budget - at.spent)))
        finalists = race.finalists(variants)[: max(2, runs // SEEDS if race.heats else runs - 1)]
        entries = list(itertools.islice(itertools.cycle(finalists), runs))
        cost = duration(
            at.clock.capped(at.clock.seconds_for(budget - at.spent + confirming, at.steps))
        )
        said = f"Runs have {at.steps:,} steps. The rest will take about {cost}."
        yield Forecast(said if at.records else "", round(budget - at.spent) + confirming)
        for batch in itertools.count(1):
            trials = []
            for i, entry in enumerate(entries):
                number = pilot.SEEDS + 1 + len(race.runs[entry]) + entries[:i].count(entry)
                role = "pilot" if entry == DEFAULTS else "search"
                trials.append(self._trial(entry, at.steps, role, number, batch=batch))
            for entry, record in zip(entries, (yield from self._run(at, trials)), strict=True):
                race.runs[entry].append(record)
            entries = race.challengers(settings, variants)
            if at.spent + len(entries) > budget or not at.clock.allows(
                f"batch {batch + 1}", len(entries), confirming, steps=at.steps
            ):
                break
        return race.winner()

    def _run(self, at: _Progress, trials: list[Trial]) -> Procedure[list[Record]]:
        stop_if_all_failed(records := (yield trials))
        at.clock.watch(records)
        at.records += records
        return records

    def _trial(self, entry: Entry, steps: int, role: str, number: int, **labels: Any) -> Trial:
        changes, variant = dict(entry.changes), entry.variant
        plain = with_settings(dataclasses.replace(self.plain, steps=steps), changes)
        name = name_of(variant, self._names)
        if variant == PLAIN and role == "search":
            role, name = "settings", name_of_settings(changes) or PLAIN_NAME
        is_heat = labels.get("batch") == 0  # Any other run may be handed over, so it keeps weights.
        spec = RaceSpec(with_variant(plain, variant), epochs=0 if is_heat else 1)
        seed = trial_seed(self.study.seed, "search", number)
        kind = kind_of(variant, self._from_demos)
        return training_trial(spec, role, seed, variant=name, kind=kind, **labels)

    def _confirm(self, at: _Progress, plain: Training, chosen: Variant) -> Procedure[None]:
        """Train both sides on fresh seeds. If the plain agent won, it alone is trained."""
        sides = {"confirm": chosen, "baseline": PLAIN}

        def seed_of(number: int) -> int:
            return trial_seed(self.study.seed, "confirm", number, series=len(at.records))

        def trial_of(role: str, seed: int) -> Trial:
            spec = TrainingSpec(with_variant(plain, sides[role]))
            return training_trial(spec, role, seed, variant=name_of(sides[role], self._names))

        def may_add(so_far: Sequence[Record], runs: int) -> bool:
            return at.clock.allows(f"seeds after {len(so_far) // 2}", runs, steps=at.steps)

        yield Forecast("", self._first_seeds * (1 if chosen == PLAIN else 2))
        if chosen == PLAIN:
            yield [trial_of("baseline", seed_of(i)) for i in range(self._first_seeds)]
            return

        table, name = variant_table(chosen, self._names), name_of(chosen, self._names)
        yield from confirm(
            at.folder,
            self.study.confirm,
            seed_of,
            trial_of,
            metric=self.metric,
            by_greedy=is_judged_by_greedy(table, name, at.records, self.metric),
            may_add=may_add,
            most_seeds=self.most_seeds,
        )

    # What it will cost

    @property
    def budget(self) -> int:
        return self.study.budget or DEFAULT_BUDGET

    @property
    def most_runs(self) -> int:
        """The most that the study can spend, in whole runs' worth of steps."""
        return self.budget + 2 * (self.most_seeds or most_seeds(self.study.confirm))

    @property
    def most_seeds(self) -> int | None:
        """A side of a default study's confirmation."""
        is_default = self.study.budget is None and self.study.confirm == "auto"
        return (DEFAULT_TOTAL - self.budget) // 2 if is_default else None

    def expected_size(self) -> tuple[int, int]:
        """Return the runs and the steps of each. A time limit that can't be kept is refused."""
        runs, steps, limit = limit_trials(self.most_runs), self.plain.steps, self.study.time
        if limit is None or self.workers is None:
            return runs, steps
        cost = functools.partial(seconds_for, rate=self._seconds_a_step, workers=self.workers)
        least = self.study.steps or min(steps, self._least_steps)
        fewest = min(self.budget, _LEAST_BUDGET) + 2 * self._first_seeds
        if (needed := AROUND_SECONDS + cost(fewest, least)) > max(1.25 * limit, limit + 15):
            raise InputError(
                f"This needs about {duration(needed)}, for {fewest} runs of {least:,} steps, and "
                f"the time limit is {duration(limit)}. Give --time {math.ceil(needed / 60)}m or "
                "more, or more workers."
            )
        left = max(0, limit - AROUND_SECONDS)
        if self.study.steps is None:
            steps = min(steps, max(least, int(left / cost(min(runs, pilot.FEWEST_RUNS), 1))))
        return min(runs, max(fewest, int(left / cost(self.workers, steps)) * self.workers)), steps

    @property
    def metric(self) -> str:
        score = self.plain.settings.score
        return SOONER_OR_HIGHER if score == "evaluation" else score

    @property
    def _names(self) -> tuple[str, ...]:
        return self.plain.action_names

    @functools.cached_property
    def _from_demos(self) -> list[Macro]:
        return [macro for each in self._space.mined(self.demos) for macro in each]

    @functools.cached_property
    def _space(self) -> VariantSpace:
        return space_of(self.plain)

    @property
    def _first_seeds(self) -> int:
        return next((look.seeds for look in looks_of(self.study.confirm)), 0)

    @property
    def _least_steps(self) -> int:
        """A run must have a few updates, and end an episode in each environment."""
        now: dict[str, Any] = dict(self.plain.settings)
        rounds = max(_FEWEST_ROLLOUTS * now.get("n_steps", 1), self.plain.env.episode_steps + 1)
        return max(
            rounds * now["n_envs"],
            2 * now.get("learning_starts", 0),
            32 * self.plain.env.episode_steps,
        )

    @functools.cached_property
    def _seconds_a_step(self) -> float:
        return _EVALUATION * (stepping_seconds(self.plain) + learning_seconds(self.plain))
