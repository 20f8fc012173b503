"""`tune`, from top to bottom: the plan, a pilot, a race of variants, and the confirmation."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from longstride import variant as variant_file
from longstride.agents.trainer import Training
from longstride.errors import InputError
from longstride.inputs import check
from longstride.learners import learner_name, refuse_if_continuous, with_variant
from longstride.report.wording import duration
from longstride.runtime.folder import Identity, RunFolder
from longstride.runtime.ledger import read_ledger, write_ledger
from longstride.runtime.record import Decisions, Record, curves_of, scores_of
from longstride.runtime.stored import stored_training
from longstride.runtime.training import TrainingSpec, training_trial
from longstride.runtime.trial import Trial
from longstride.search.surrogate import BATCH_SIZE, MOST_BATCH_SIZE
from longstride.seeds import generator, trial_seed
from longstride.staleness import digest
from longstride.stats.intervals import present
from longstride.stats.sequential import looks_of, most_seeds
from longstride.studies.confirmation import confirm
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
from longstride.tuning import pilot
from longstride.tuning.candidates import kind_of, name_of, space_of
from longstride.tuning.clock import Clock
from longstride.tuning.demos import read_demos
from longstride.tuning.handover import script_details
from longstride.tuning.race import RaceSpec, Threshold
from longstride.tuning.result import TuneResult, is_judged_by_greedy, runs_tie
from longstride.tuning.surrogate import Episodes, VariantSettings, VariantSurrogate
from longstride.variant import PLAIN, Variant, variant_json, variant_table

DEFAULT_TOTAL = 70  # runs' worth of steps, as many as a default `search` takes
_CONTENDERS = 3  # A run is pruned once it can't be among so many best.
_FEWEST_BATCHES = 3  # so that the search can still build on what it finds
_UNPRUNED = 8  # runs at the start
_RESERVED_LOOKS = 2  # of the confirmation, that a time limit leaves room for


def plan(study: TuneStudy, options: Options) -> Plan:
    learner = learner_name(study.learner)
    settings = route_settings(study.settings, learner_keys(learner), named_only=["surrogate"])
    [env] = environments_of(study, [study.env])
    plain = plain_training(study, env, learner, {"score": "auc"} | settings[learner])
    if plain.settings.step_unit != "env":
        raise InputError("tune gives both sides the same primitive steps: step_unit must be env.")
    if study.demos is not None:
        refuse_if_continuous(plain, "macros from demos")
    env, baseline = plain.env, with_variant(plain, PLAIN)
    demos = read_demos(study.demos, env.layout.action_names, env.name)
    surrogate = check(VariantSettings, settings["surrogate"], "surrogate setting")
    given = surrogate.model_dump(exclude_unset=True)
    tuning = Tuning(study, plain, demos, given, options.cores if options.cluster is None else None)
    runs = limit_trials(tuning.most_runs)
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
    wrapping = {
        "preparation": env.preparation.to_json(),
        "gamma": plain.settings.gamma if plain.settings.discount == "step" else 1.0,
        "action_masks": plain.settings.action_masks,
    }

    def outputs(result: TuneResult) -> dict[str, str]:
        found: dict[str, Any] = result.to_json()
        origin = fixed | {key: found[key] for key in ("steps", "verdict", "gain", "advice")}
        return {variant_file.FILE_NAME: variant_json(result.variant or {}, origin | wrapping)}

    size = given.get("batch_size") or batch_size_for(tuning.budget, options.cores)
    whole, rest = divmod(tuning.budget, size)
    return Plan(
        name=f"tune {env.name} {learner}",
        study=study,
        identity=Identity(fixed, {"training": stored_training(baseline)}),
        details={
            "subject": plain.subject,
            "metric": plain.settings.score,
            "wrapping": wrapping,
            **script_details(env),
            "used": {
                learner: as_plain(plain.settings.model_dump()),
                "surrogate": surrogate.model_dump(exclude={"batch_size"}) | given,
            },
        },
        runs=runs,
        procedure=tuning.procedure,
        fit_to_pool=tuning.fit_to_pool,
        workload=[(baseline, runs)],
        batches=[size] * whole + [rest, runs - tuning.budget],
        outputs=outputs,
    )


@dataclass(frozen=True)
class Tuning:
    study: TuneStudy
    plain: Training
    demos: Episodes
    surrogate_settings: Mapping[str, Any]  # those that were given
    workers: int | None

    @property
    def budget(self) -> int:
        return self.study.budget or DEFAULT_BUDGET

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.plain.env.layout.action_names

    @property
    def most_runs(self) -> int:
        """Return the most that the study can spend, in whole runs' worth of steps."""
        runs = self.budget + 2 * most_seeds(self.study.confirm)
        is_default = self.study.budget is None and self.study.confirm == "auto"
        return min(runs, DEFAULT_TOTAL) if is_default else runs

    def fit_to_pool(self, folder: RunFolder, width: int) -> None:
        """Choose the batch size, and write it to the study file. A resumed study keeps its size."""
        ledger, given = read_ledger(folder), self.surrogate_settings.get("batch_size")
        size = given or ledger.batch_size or batch_size_for(self.budget, width)
        write_ledger(folder, dataclasses.replace(ledger, batch_size=size))
        if not given:
            settings = {**self.study.settings, "surrogate.batch_size": size}
            named = self.study.model_copy(update={"settings": settings})
            folder.write("study.toml", study_toml(named))

    def settings_in(self, folder: RunFolder) -> dict[str, Any]:
        """Return the surrogate's settings, with the batch size that the folder records."""
        return {"batch_size": read_ledger(folder).batch_size, **self.surrogate_settings}

    def procedure(self, folder: RunFolder) -> Procedure[None]:
        clock = Clock(folder, self.study.time, self.workers)
        steps, piloted = yield from self._pilot(clock)
        yield Decisions(steps=steps)
        chosen, searched = yield from self._search(steps, piloted, folder, clock)
        variant, name = variant_table(chosen, self.action_names), name_of(chosen, self.action_names)
        yield Decisions(variant=variant, name=name)
        if chosen != PLAIN:
            yield from self._confirm(chosen, steps, [*piloted, *searched], folder, clock)

    def _pilot(self, clock: Clock) -> Procedure[pilot.Pilot]:
        def trials_of(steps: int) -> list[Trial]:
            count = min(pilot.SEEDS, self.budget - 1)
            return [self._trial(PLAIN, steps, "pilot", number) for number in range(count)]

        most = self.plain.steps
        if self.study.steps is None:
            return (yield from pilot.run_pilot(trials_of, most, clock, self.most_runs))
        records = yield trials_of(most)
        stop_if_all_failed(records)
        clock.watch(records)
        return pilot.Pilot(most, records)

    def _search(
        self, steps: int, piloted: list[Record], folder: RunFolder, clock: Clock
    ) -> Procedure[tuple[Variant, list[Record]]]:
        surrogate = self._surrogate(piloted, folder)
        plain = [each for each in piloted if each.labels.steps == steps]
        surrogate.tell([PLAIN] * len(plain), scores_of(plain))
        # A long pilot must not leave too little for the search.
        left = self.budget - min(_in_whole_runs(piloted, steps), max(self.budget / 2, len(plain)))
        yield self._forecast(steps, left, clock)

        searched: list[Record] = []
        asked = [] if plain else [PLAIN] * pilot.SEEDS
        looks = looks_of(self.study.confirm)[:_RESERVED_LOOKS]
        for batch in itertools.count():
            asked += surrogate.ask()
            candidates = asked[: max(round(left), int(not searched))]
            reserved = [2 * looks[-1].seeds] if looks else []
            if not candidates or (
                searched
                and not clock.allows(f"batch {batch}", len(candidates), *reserved, steps=steps)
            ):
                break
            threshold = self._threshold([*plain, *searched])
            records = yield [
                self._trial(
                    each,
                    steps,
                    "search",
                    pilot.SEEDS + len(searched) + i,
                    None if each == PLAIN else threshold,
                    batch=batch,
                    kind=kind_of(each, surrogate.mined, surrogate.from_demos),
                )
                for i, each in enumerate(candidates)
            ]
            clock.watch(records)
            surrogate.tell(candidates, scores_of(records))
            for each, record in zip(candidates, records, strict=True):
                surrogate.observe(each, record.measures.macro_usage, record.measures.best_episodes)
            searched += records
            left -= _in_whole_runs(records, steps)
            if len(candidates) < len(asked):  # so that a larger budget goes on from this batch
                break
            asked = []
        return PLAIN if runs_tie([*plain, *searched]) else surrogate.choice(), searched

    def _confirm(
        self, chosen: Variant, steps: int, before: list[Record], folder: RunFolder, clock: Clock
    ) -> Procedure[None]:
        sides = {"confirm": chosen, "baseline": PLAIN}

        def trial_of(role: str, seed: int) -> Trial:
            name = name_of(sides[role], self.action_names)
            return training_trial(
                TrainingSpec(self._training(sides[role], steps)), role, seed, variant=name
            )

        def may_add(so_far: Sequence[Record], runs: int) -> bool:
            return clock.allows(f"seeds after {len(so_far) // 2}", runs, steps=steps)

        is_capped = self.most_runs < self.budget + 2 * most_seeds(self.study.confirm)
        variant = variant_table(chosen, self.action_names)
        choosing = [each for each in before if each.labels.steps == steps]
        if looks := looks_of(self.study.confirm):
            yield Forecast("", 2 * looks[0].seeds)
        yield from confirm(
            folder,
            self.study.confirm,
            lambda number: trial_seed(self.study.seed, "confirm", number, series=len(before)),
            trial_of,
            by_greedy=is_judged_by_greedy(variant, name_of(chosen, self.action_names), choosing),
            may_add=may_add,
            most_runs=self.most_runs + 0.5 - _in_whole_runs(before, steps)
            if is_capped
            else math.inf,
        )

    def _surrogate(self, piloted: Sequence[Record], folder: RunFolder) -> VariantSurrogate:
        first, longest = piloted[0].measures, piloted[-pilot.SEEDS :]
        episode_steps = (first.env_steps or 0) / (first.episodes or 1)
        if not first.episodes:  # so it is at least what each environment has played
            episode_steps /= self.plain.settings.n_envs
        ranked = sorted(longest, key=lambda each: -_or_lowest(each.measures.score))
        return VariantSurrogate(
            space_of(self.plain, episode_steps),
            generator(self.study.seed, "strategy"),
            [episode for each in ranked for episode in each.measures.best_episodes],
            self.demos,
            **self.settings_in(folder),
        )

    def _threshold(self, records: Sequence[Record]) -> Threshold | None:
        whole = [each for each in records if not each.measures.is_pruned]
        scores = sorted(present(scores_of(whole)), reverse=True)
        if len(scores) < _UNPRUNED or self.plain.settings.score != "auc":
            return None
        score = scores[_CONTENDERS - 1]
        highest = max(present(point for curve in curves_of(whole) for point in curve))
        return Threshold(float(score), float(highest + (highest - score) / 2))

    def _trial(
        self,
        candidate: Variant,
        steps: int,
        role: str,
        number: int,
        threshold: Threshold | None = None,
        **labels: Any,
    ) -> Trial:
        seed = trial_seed(self.study.seed, "search", number)
        spec = RaceSpec(self._training(candidate, steps), epochs=0, threshold=threshold)
        return training_trial(
            spec, role, seed, variant=name_of(candidate, self.action_names), **labels
        )

    def _training(self, variant: Variant, steps: int) -> Training:
        return dataclasses.replace(with_variant(self.plain, variant), steps=steps)

    def _forecast(self, steps: int, left: float, clock: Clock) -> Forecast:
        looks = looks_of(self.study.confirm)
        runs = round(left) + (2 * looks[0].seeds if looks else 0)
        seconds = min(clock.seconds_for(runs, steps), self.study.time or math.inf)
        text = f"Runs have {steps:,} steps. About {runs} more will take about {duration(seconds)}."
        return Forecast(text, runs)


def _in_whole_runs(records: Sequence[Record], steps: int) -> float:
    """Return the steps spent, in units of whole runs. A run that failed counts in full."""
    return sum(each.measures.env_steps or each.labels.steps for each in records) / steps


def _or_lowest(score: float | None) -> float:
    return -math.inf if score is None else score


def batch_size_for(budget: int, workers: int) -> int:
    return max(BATCH_SIZE, min(workers, budget // _FEWEST_BATCHES, MOST_BATCH_SIZE))
