"""`tune`, from top to bottom.

1. A pilot trains the plain agent, to learn how long a run must be.
2. A portfolio of ordinary settings is raced, so that the plain agent is a fair baseline.
3. Strides and explorers are searched, with the best of those settings.
4. The winner meets the tuned plain agent on fresh seeds.
5. The folder gets the variant, and the script that trains the advised agent again.
"""

import dataclasses
import functools
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from longstride.agents.trainer import Training
from longstride.envs.stored_spaces import stored_spaces
from longstride.errors import InputError
from longstride.inputs import check
from longstride.learners import (
    learner_kind,
    learner_name,
    refuse_if_continuous,
    with_settings,
    with_variant,
)
from longstride.report.wording import duration
from longstride.runtime.folder import Identity, RunFolder
from longstride.runtime.ledger import read_ledger, write_ledger
from longstride.runtime.record import SOONER_OR_HIGHER, Decisions, Record, score_by
from longstride.runtime.stored import stored_training
from longstride.runtime.training import TrainingSpec, training_trial
from longstride.runtime.trial import Trial
from longstride.search.surrogate import BATCH_SIZE, MOST_BATCH_SIZE
from longstride.seeds import generator, trial_seed
from longstride.staleness import digest
from longstride.stats.intervals import present
from longstride.stats.sequential import looks_of, most_seeds
from longstride.studies.confirmation import confirm
from longstride.studies.costs import learning_seconds, stepping_seconds
from longstride.studies.plan import (
    Forecast,
    Plan,
    Procedure,
    limit_trials,
    stop_if_all_failed,
    study_toml,
)
from longstride.studies.routing import learner_keys, route_settings
from longstride.studies.settings import DEFAULT_BUDGET, Options, TuneStudy, as_plain
from longstride.studies.trainings import environment_identity, environments_of, plain_training
from longstride.tuning import handover, pilot
from longstride.tuning.candidates import PLAIN_NAME, kind_of, name_of, space_of
from longstride.tuning.clock import AROUND_SECONDS, Clock, seconds_for
from longstride.tuning.demos import read_demos
from longstride.tuning.portfolio import Changes, name_of_settings, portfolio
from longstride.tuning.race import RaceSpec
from longstride.tuning.result import is_judged_by_greedy, runs_tie
from longstride.tuning.surrogate import Episodes, VariantSettings, VariantSurrogate
from longstride.variant import PLAIN, Variant, variant_table

DEFAULT_TOTAL = 50  # runs' worth of steps, with the confirmation
_FEWEST_BATCHES = 3  # so that the search can still build on what it finds
_SOME_SETTINGS, _ALL_SETTINGS = 8, 20  # the budgets from which so much of the portfolio is raced
_FEW_ENTRIES, _MANY_ENTRIES = 3, 6
_FEWEST_ROLLOUTS = 4  # in a run that a time limit has shortened
_FIRST_SEARCH_SEED = 100  # The numbers below are for the pilot and the settings.
_EVALUATION = 1.2  # times the seconds of training alone


def plan(study: TuneStudy, options: Options) -> Plan:
    learner = learner_name(study.learner)
    settings = route_settings(study.settings, learner_keys(learner), named_only=["surrogate"])
    [env] = environments_of(study, [study.env])
    can_choose = env.has_box_actions and learner_kind(learner).keeps_box == "without macros"
    if study.demos is not None and can_choose and study.actions is None:
        study = study.model_copy(
            update={"actions": 3}
        )  # Demos name the default codebook's actions.
    plain = plain_training(study, env, learner, {"score": "evaluation"} | settings[learner])
    if plain.settings.step_unit != "env":
        raise InputError("tune gives both sides the same primitive steps: step_unit must be env.")
    if study.demos is not None:
        refuse_if_continuous(plain, "macros from demos")
    env, baseline = plain.env, with_variant(plain, PLAIN)
    demos = read_demos(study.demos, plain.action_names, env.name, study.roles)
    surrogate = check(VariantSettings, settings["surrogate"], "surrogate setting")
    given = surrogate.model_dump(exclude_unset=True)
    tuning = Tuning(study, plain, demos, given, options.cores if options.cluster is None else None)
    runs, steps = tuning.expected_size()
    fixed = {
        "kind": "tune",
        "env": env.name,
        **environment_identity(study),
        "learner": learner,
        "steps": study.steps or "auto",
        "settings": as_plain(settings | {"surrogate": given | {"batch_size": None}}),
        "demos": digest(demos) if demos else None,
        "seed": study.seed,
    }
    size = given.get("batch_size") or batch_size_for(tuning.budget, options.cores)
    return Plan(
        name=f"tune {env.name} {learner}",
        study=study,
        identity=Identity(fixed, {"training": stored_training(baseline)}),
        details={
            "subject": plain.subject,
            "metric": tuning.metric,
            "wrapping": handover.wrapping(plain),
            "spaces": stored_spaces(env),
            "given": as_plain(plain.given),
            "env_args": env.handed_args(study.env_args),
            "used": {
                learner: as_plain(plain.settings.model_dump()),
                "surrogate": surrogate.model_dump(exclude={"batch_size"}) | given,
            },
        },
        runs=runs,
        procedure=tuning.procedure,
        fit_to_pool=tuning.fit_to_pool,
        workload=[(dataclasses.replace(baseline, steps=steps), runs)],
        batches=[size] * (min(runs, tuning.budget) // size) + [max(0, runs - tuning.budget)],
        seconds=study.time or math.inf,
        outputs=functools.partial(handover.files, study, plain, fixed),
    )


@dataclass
class _Progress:
    """How far one run of the study has got."""

    folder: RunFolder
    clock: Clock
    steps: int = 0  # of each run
    left: float = 0  # of the budget, in whole runs
    records: list[Record] = dataclasses.field(default_factory=list)  # that took part in choosing


@dataclass(frozen=True)
class Tuning:
    study: TuneStudy
    plain: Training
    demos: Episodes
    surrogate_settings: Mapping[str, Any]  # those that were given
    workers: int | None  # None on a cluster

    def procedure(self, folder: RunFolder) -> Procedure[None]:
        guess = self._seconds_a_step if self.study.time else 0.0
        at = _Progress(folder, Clock(folder, self.study.time, self.workers, guess))
        by_default = yield from self._pilot(at)
        yield Decisions(steps=at.steps)
        settings, tuned = yield from self._race_settings(at, by_default)
        yield Decisions(settings=settings)
        plain = with_settings(dataclasses.replace(self.plain, steps=at.steps), settings)
        chosen = yield from self._search(at, plain, tuned)
        yield Decisions(
            variant=variant_table(chosen, self._names), name=name_of(chosen, self._names)
        )
        yield from self._confirm(at, plain, chosen)

    def _pilot(self, at: _Progress) -> Procedure[list[Record]]:
        """Choose the length of a run, and return the plain agent's runs of that length."""

        def trials_of(steps: int) -> list[Trial]:
            training = with_variant(dataclasses.replace(self.plain, steps=steps), PLAIN)
            count = min(pilot.SEEDS, self.budget - 1)
            return [self._trial(training, "pilot", i, variant=PLAIN_NAME) for i in range(count)]

        at.steps = self.plain.steps
        if self.study.steps is None:
            lengths = self._least_steps, self.plain.steps
            at.steps, at.records = yield from pilot.run_pilot(
                trials_of, *lengths, at.clock, self.most_runs
            )
        else:
            at.records = yield trials_of(at.steps)
            stop_if_all_failed(at.records)
            at.clock.watch(at.records)
        whole = [each for each in at.records if each.labels.steps == at.steps]
        # A long pilot must not leave too little for the rest.
        spent = min(_in_whole_runs(at.records, at.steps), max(self.budget / 3, len(whole)))
        at.left = self.budget - spent
        runs = round(at.left) + 2 * self._first_seeds
        cost = duration(at.clock.capped(at.clock.seconds_for(runs, at.steps)))
        yield Forecast(
            f"Runs have {at.steps:,} steps. About {runs} more will take about {cost}.", runs
        )
        return whole

    def _race_settings(
        self, at: _Progress, by_default: list[Record]
    ) -> Procedure[tuple[Changes, list[Record]]]:
        """Return the best changes to the plain agent's settings, and the runs that had them.

        Each entry of the portfolio gets a run. The best two then get another, beside their
        combination, and the best two of all get one more.
        """
        plain = dataclasses.replace(self.plain, steps=at.steps)
        entries: dict[str, Changes] = {"": {}}
        runs = {"": list(by_default)}

        def race(batch: Sequence[Changes]) -> Procedure[None]:
            number = sum(map(len, runs.values()))
            if not batch or not self._has_time_for(
                at, f"settings {number}", len(batch), BATCH_SIZE
            ):
                return
            names = list(map(name_of_settings, batch))
            records = yield [
                self._trial(
                    with_variant(with_settings(plain, each), PLAIN),
                    "settings",
                    number + i,
                    variant=name or PLAIN_NAME,
                    batch=number,
                )
                for i, (name, each) in enumerate(zip(names, batch, strict=True))
            ]
            self._count(at, records)
            for name, each, record in zip(names, batch, records, strict=True):
                entries[name] = each
                runs.setdefault(name, []).append(record)

        def ranked(least_runs: int = 1) -> list[Changes]:
            """A tie goes to the earlier, and so to the defaults."""
            proven = [name for name in runs if not name or len(runs[name]) >= least_runs]
            return [entries[name] for name in sorted(proven, key=lambda n: -self._mean(runs[n]))]

        if self.budget >= _SOME_SETTINGS and not self.study.settings_file:  # which is tuned already
            is_whole = self.budget >= _ALL_SETTINGS
            yield from race(portfolio(plain)[: _MANY_ENTRIES if is_whole else _FEW_ENTRIES])
            if (
                is_whole
                and len(runs) > 1
                and not runs_tie(at.records[-len(runs) - 1 :], self.metric)
            ):
                first, second = ranked()[:2]
                both = [second | first] * 2 if second | first not in (first, second) else []
                yield from race([first, second, *both])
                yield from race(ranked(2)[:2])
        best = ranked(2 if any(len(runs[name]) > 1 for name in runs if name) else 1)[0]
        return best, runs[name_of_settings(best)]

    def _search(self, at: _Progress, plain: Training, tuned: list[Record]) -> Procedure[Variant]:
        """Return the best variant of the tuned plain agent, whose runs so far are `tuned`."""
        surrogate = self._surrogate(at, plain, tuned)
        surrogate.tell([PLAIN] * len(tuned), [score_by(self.metric, each) for each in tuned])
        searched: list[Record] = []
        for batch in itertools.count():
            asked = surrogate.ask()
            variants = asked[: max(round(at.left), int(not searched))]
            if not variants or (
                searched and not self._has_time_for(at, f"batch {batch}", len(variants))
            ):
                break
            records = yield [
                self._trial(
                    with_variant(plain, each),
                    "search",
                    _FIRST_SEARCH_SEED + len(searched) + i,
                    variant=name_of(each, self._names),
                    batch=batch,
                    kind=kind_of(each, surrogate.mined, surrogate.from_demos),
                )
                for i, each in enumerate(variants)
            ]
            self._count(at, records)
            surrogate.tell(variants, [score_by(self.metric, each) for each in records])
            for each, record in zip(variants, records, strict=True):
                surrogate.observe(each, record.measures.macro_usage, record.measures.best_episodes)
            searched += records
            if len(variants) < len(asked):  # A larger budget goes on from this batch.
                break
        return PLAIN if runs_tie([*tuned, *searched], self.metric) else surrogate.choice()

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
        is_capped = self.most_runs < self.budget + 2 * most_seeds(self.study.confirm)
        table, name = variant_table(chosen, self._names), name_of(chosen, self._names)
        yield from confirm(
            at.folder,
            self.study.confirm,
            seed_of,
            trial_of,
            metric=self.metric,
            by_greedy=is_judged_by_greedy(table, name, at.records, self.metric),
            may_add=may_add,
            most_runs=self.most_runs - self.budget if is_capped else math.inf,
        )

    def _surrogate(self, at: _Progress, plain: Training, tuned: list[Record]) -> VariantSurrogate:
        first = at.records[0].measures
        episode_steps = (first.env_steps or 0) / (first.episodes or plain.settings.n_envs)
        ranked = sorted(tuned, key=lambda each: -self._mean([each]))
        return VariantSurrogate(
            space_of(plain, episode_steps),
            generator(self.study.seed, "strategy"),
            [episode for each in ranked[:2] for episode in each.measures.best_episodes],
            self.demos,
            **{"batch_size": read_ledger(at.folder).batch_size, **self.surrogate_settings},
        )

    def _trial(self, training: Training, role: str, number: int, **labels: Any) -> Trial:
        seed = trial_seed(self.study.seed, "search", number)
        return training_trial(RaceSpec(training), role, seed, **labels)

    def _count(self, at: _Progress, records: list[Record]) -> None:
        at.clock.watch(records)
        at.records += records
        at.left -= len(records)

    def _has_time_for(self, at: _Progress, decision: str, *batches: int) -> bool:
        return at.clock.allows(decision, *batches, 2 * self._first_seeds, steps=at.steps)

    def _mean(self, records: Sequence[Record]) -> float:
        """Runs that have no score at all rank last."""
        scores = present(score_by(self.metric, each) for each in records)
        return statistics.fmean(scores) if len(scores) else -math.inf

    # What it will cost

    @property
    def budget(self) -> int:
        return self.study.budget or DEFAULT_BUDGET

    @property
    def most_runs(self) -> int:
        """The most that the study can spend, in whole runs' worth of steps."""
        runs = self.budget + 2 * most_seeds(self.study.confirm)
        is_default = self.study.budget is None and self.study.confirm == "auto"
        return min(runs, DEFAULT_TOTAL) if is_default else runs

    def expected_size(self) -> tuple[int, int]:
        """Return the runs and the steps of each. A time limit that can't be kept is refused."""
        runs, steps, limit = limit_trials(self.most_runs), self.plain.steps, self.study.time
        if limit is None or self.workers is None:
            return runs, steps
        cost = functools.partial(seconds_for, rate=self._seconds_a_step, workers=self.workers)
        least = self.study.steps or min(steps, self._least_steps)
        fewest = min(self.budget, pilot.SEEDS + BATCH_SIZE) + 2 * self._first_seeds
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

    def fit_to_pool(self, folder: RunFolder, width: int) -> None:
        """Choose the batch size, and write it to the study file. A resumed study keeps its size."""
        ledger, given = read_ledger(folder), self.surrogate_settings.get("batch_size")
        size = given or ledger.batch_size or batch_size_for(self.budget, width)
        write_ledger(folder, dataclasses.replace(ledger, batch_size=size))
        if not given:
            settings = {**self.study.settings, "surrogate.batch_size": size}
            named = self.study.model_copy(update={"settings": settings})
            folder.write("study.toml", study_toml(named))

    @property
    def metric(self) -> str:
        score = self.plain.settings.score
        return SOONER_OR_HIGHER if score == "evaluation" else score

    @property
    def _names(self) -> tuple[str, ...]:
        return self.plain.action_names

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


def _in_whole_runs(records: Sequence[Record], steps: int) -> float:
    return sum(each.labels.steps for each in records) / steps


def batch_size_for(budget: int, workers: int) -> int:
    return max(BATCH_SIZE, min(workers, budget // _FEWEST_BATCHES, MOST_BATCH_SIZE))
