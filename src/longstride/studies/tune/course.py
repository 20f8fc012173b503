"""The trials of `tune`: a pilot, a search over variants, and a confirmation."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from longstride.analysis.intervals import present
from longstride.analysis.sequential import looks_of, most_seeds
from longstride.report.wording import duration
from longstride.search.candidates import PLAIN, Candidate
from longstride.search.surrogate import BATCH_SIZE, MOST_BATCH_SIZE
from longstride.search.variant_surrogate import Episodes, VariantSurrogate
from longstride.seeds import generator, trial_seed
from longstride.studies.confirmation import confirm
from longstride.studies.plan import Course, Forecast, stop_if_all_failed, study_toml
from longstride.studies.tune import pilot
from longstride.studies.tune.candidates import Variants, kind_of
from longstride.studies.tune.clock import Clock
from longstride.studies.tune.result import is_judged_by_greedy, runs_tie
from longstride.studies.tune.settings import DEFAULT_BUDGET, TuneStudy
from longstride.trials.decisions import Decisions
from longstride.trials.folder import RunFolder
from longstride.trials.ledger import read_ledger, write_ledger
from longstride.trials.race import Bar, RaceSpec
from longstride.trials.record import Record, curves_of, scores_of
from longstride.trials.spec import Trial

DEFAULT_TOTAL = 70  # runs' worth of steps, as many as a default `search` takes
_CONTENDERS = 3  # a run is cut once it can't be among so many best
_FEWEST_BATCHES = 3  # so that the search can still build on what it finds
_UNCUT = 8  # runs at the start
_RESERVED_LOOKS = 2  # of the confirmation, that a time limit leaves room for


@dataclass(frozen=True)
class Tuning:
    study: TuneStudy
    variants: Variants
    demos: Episodes
    surrogate_settings: Mapping[str, Any]  # those that were given
    workers: int | None

    @property
    def budget(self) -> int:
        return self.study.budget or DEFAULT_BUDGET

    @property
    def most_runs(self) -> int:
        """In whole runs' worth of steps."""
        runs = self.budget + 2 * most_seeds(self.study.confirm)
        is_default = self.study.budget is None and self.study.confirm == "auto"
        return min(runs, DEFAULT_TOTAL) if is_default else runs

    def fit_to_pool(self, folder: RunFolder, width: int) -> None:
        """A study keeps the size of batch that it began with, and its study file names that."""
        ledger, given = read_ledger(folder), self.surrogate_settings.get("batch_size")
        size = given or ledger.batch_size or batch_size_for(self.budget, width)
        write_ledger(folder, dataclasses.replace(ledger, batch_size=size))
        if not given:
            settings = {**self.study.settings, "surrogate.batch_size": size}
            named = self.study.model_copy(update={"settings": settings})
            folder.write("study.toml", study_toml(named))

    def settings_in(self, folder: RunFolder) -> dict[str, Any]:
        """The surrogate's."""
        return {"batch_size": read_ledger(folder).batch_size, **self.surrogate_settings}

    def course(self, folder: RunFolder) -> Course[None]:
        clock = Clock(folder, self.study.time, self.workers)
        steps, piloted = yield from self._pilot(clock)
        yield Decisions(steps=steps)
        chosen, searched = yield from self._search(steps, piloted, folder, clock)
        variant, name = self.variants.variant(chosen).to_json(), self.variants.name(chosen)
        yield Decisions(variant=variant, name=name)
        if chosen != PLAIN:
            yield from self._confirm(chosen, steps, [*piloted, *searched], folder, clock)

    def _pilot(self, clock: Clock) -> Course[pilot.Pilot]:
        def trials_of(steps: int) -> list[Trial]:
            count = min(pilot.SEEDS, self.budget - 1)
            return [self._trial(PLAIN, steps, "pilot", number) for number in range(count)]

        most = self.variants.plain.steps
        if self.study.steps is None:
            return (yield from pilot.run_pilot(trials_of, most, clock, self.most_runs))
        records = yield trials_of(most)
        stop_if_all_failed(records)
        clock.watch(records)
        return pilot.Pilot(most, records)

    def _search(
        self, steps: int, piloted: list[Record], folder: RunFolder, clock: Clock
    ) -> Course[tuple[Candidate, list[Record]]]:
        surrogate = self._surrogate(piloted, folder)
        plain = [each for each in piloted if each.labels.steps == steps]
        surrogate.tell([PLAIN] * len(plain), scores_of(plain))
        # A long pilot must not leave too little for the search.
        left = self.budget - min(_worth(piloted, steps), max(self.budget / 2, len(plain)))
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
            bar = self._bar([*plain, *searched])
            records = yield [
                self._trial(
                    each,
                    steps,
                    "search",
                    pilot.SEEDS + len(searched) + i,
                    None if each == PLAIN else bar,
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
            left -= _worth(records, steps)
            if len(candidates) < len(asked):  # so that a larger budget goes on from this batch
                break
            asked = []
        return PLAIN if runs_tie([*plain, *searched]) else surrogate.choice(), searched

    def _confirm(
        self, chosen: Candidate, steps: int, before: list[Record], folder: RunFolder, clock: Clock
    ) -> Course[None]:
        sides = {"confirm": chosen, "baseline": PLAIN}

        def trial_of(role: str, seed: int) -> Trial:
            name = self.variants.name(sides[role])
            return self.variants.agent(sides[role], steps).trial(role, seed, variant=name)

        def may_add(so_far: Sequence[Record], runs: int) -> bool:
            return clock.allows(f"seeds after {len(so_far) // 2}", runs, steps=steps)

        is_capped = self.most_runs < self.budget + 2 * most_seeds(self.study.confirm)
        variant = self.variants.variant(chosen).to_json()
        choosing = [each for each in before if each.labels.steps == steps]
        if looks := looks_of(self.study.confirm):
            yield Forecast("", 2 * looks[0].seeds)
        yield from confirm(
            folder,
            self.study.confirm,
            lambda number: trial_seed(self.study.seed, "confirm", number, series=len(before)),
            trial_of,
            by_greedy=is_judged_by_greedy(variant, self.variants.name(chosen), choosing),
            may_add=may_add,
            most_runs=self.most_runs + 0.5 - _worth(before, steps) if is_capped else math.inf,
        )

    def _surrogate(self, piloted: Sequence[Record], folder: RunFolder) -> VariantSurrogate:
        first, longest = piloted[0].measures, piloted[-pilot.SEEDS :]
        episode_steps = (first.env_steps or 0) / (first.episodes or 1)
        if not first.episodes:  # so it is at least what each environment has played
            episode_steps /= self.variants.plain.settings.n_envs
        ranked = sorted(longest, key=lambda each: -_or_lowest(each.measures.score))
        return VariantSurrogate(
            self.variants.space(episode_steps),
            generator(self.study.seed, "strategy"),
            [episode for each in ranked for episode in each.measures.best_episodes],
            self.demos,
            **self.settings_in(folder),
        )

    def _bar(self, records: Sequence[Record]) -> Bar | None:
        whole = [each for each in records if not each.measures.is_cut]
        scores = sorted(present(scores_of(whole)), reverse=True)
        if len(scores) < _UNCUT or self.variants.plain.settings.score != "auc":
            return None
        score = scores[_CONTENDERS - 1]
        highest = max(present(point for curve in curves_of(whole) for point in curve))
        return Bar(float(score), float(highest + (highest - score) / 2))

    def _trial(
        self,
        candidate: Candidate,
        steps: int,
        role: str,
        number: int,
        bar: Bar | None = None,
        **labels: Any,
    ) -> Trial:
        seed = trial_seed(self.study.seed, "search", number)
        agent = self.variants.agent(candidate, steps)
        trial = agent.trial(role, seed, variant=self.variants.name(candidate), **labels)
        training = dataclasses.replace(agent.training, seed=seed)
        return trial._replace(spec=RaceSpec(training, keeps_weights=False, bar=bar))

    def _forecast(self, steps: int, left: float, clock: Clock) -> Forecast:
        looks = looks_of(self.study.confirm)
        runs = round(left) + (2 * looks[0].seeds if looks else 0)
        seconds = min(clock.seconds_for(runs, steps), self.study.time or math.inf)
        text = f"Runs have {steps:,} steps. About {runs} more will take about {duration(seconds)}."
        return Forecast(text, runs)


def batch_size_for(budget: int, workers: int) -> int:
    return max(BATCH_SIZE, min(workers, budget // _FEWEST_BATCHES, MOST_BATCH_SIZE))


def _worth(records: Sequence[Record], steps: int) -> float:
    """In whole runs. One that failed counts as whole."""
    return sum(each.measures.env_steps or each.labels.steps for each in records) / steps


def _or_lowest(score: float | None) -> float:
    return -math.inf if score is None else score
