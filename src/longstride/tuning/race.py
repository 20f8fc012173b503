"""Race the recipes of both brackets by successive halving, over runs that go on.

Every recipe's n-th run has the same seed, which takes some luck out of the comparison.
"""

import functools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from longstride.agents.trainer import RunConfig
from longstride.report import wording
from longstride.runtime.folder import RunFolder
from longstride.runtime.progress import Phase
from longstride.runtime.record import Decisions, Record, Rung, Standing, score_by
from longstride.runtime.training import STATE, RunSpec, training_trial
from longstride.runtime.trial import Trial
from longstride.search.mining import is_memorised
from longstride.seeds import trial_seed
from longstride.stats.intervals import present
from longstride.studies.plan import Procedure, stop_if_all_failed
from longstride.tuning.halving import RULE, promoted, ranking
from longstride.tuning.mined import mined_recipes
from longstride.tuning.portfolio import BRACKETS, Bracket
from longstride.tuning.race_log import RaceSpec
from longstride.tuning.recipe import Recipe

_MINED_FROM = 2  # runs, whose best episodes are mined
_PLACES_FOR_A_MINED = 2  # of the second rung, for each recipe of mined macros that joins it


@dataclass(eq=False)
class Contender:
    """A recipe in the race, with the latest stretch of each of its runs."""

    recipe: Recipe
    bracket: Bracket
    n_runs: int
    specs: list[RunSpec] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)

    def standing(self, metric: str) -> tuple[float, float]:
        """Return its mean score and, to break ties, its latest return in training.

        It is out if a run crashed or has no score, or if its macro has memorised the answer.
        """
        scores = present(score_by(metric, each) for each in self.records)
        has_memorised = any(
            is_memorised(macro, each.measures.best_episodes)
            for macro in self.recipe.variant.macros
            for each in self.records
        )
        if len(scores) < self.n_runs or has_memorised:
            return -math.inf, 0
        curves = (present(each.measures.training_curve) for each in self.records)
        in_training = [curve[-1] for curve in curves if len(curve)]
        return statistics.fmean(scores), statistics.fmean(in_training or [-math.inf])


@dataclass(frozen=True)
class Race:
    configs: Mapping[str, RunConfig]  # of each learner's plain agent
    recipes: Mapping[Bracket, Sequence[Recipe]]  # with the likeliest first
    budget: float  # in runs' worth of steps, which the brackets share equally
    metric: str
    seed: int

    @property
    def can_go_on(self) -> bool:
        return all(each.settings.can_be_saved for each in self.configs.values())

    def opening(self, bracket: Bracket) -> list[Contender]:
        """Return a bracket's first rung. A budget beyond its recipes buys more seeds for each."""
        recipes, places = self.recipes[bracket], RULE.most_entries(self.budget / 2, self.can_go_on)
        n_runs = max(1, places // len(recipes)) if len(recipes) > 1 else 1
        if bracket == "strides":  # A recipe that joins later has to catch up on the first rung.
            places -= self._places_for_mined(places) * n_runs
        return [Contender(recipe, bracket, n_runs) for recipe in recipes[: places // n_runs]]

    def widths(self, bracket: Bracket) -> list[int]:
        """Return the number of recipes in each of a bracket's rungs."""
        places = RULE.most_entries(self.budget / 2, self.can_go_on)
        return RULE.widths(min(places, len(self.recipes[bracket])))

    @property
    def most_trials(self) -> int:
        return 2 * sum(RULE.widths(RULE.most_entries(self.budget / 2, self.can_go_on)))

    def run(self, folder: RunFolder) -> Procedure[dict[Bracket, list[Contender]]]:
        """Run the rungs, and return each bracket's finalists that have a score, the best first."""
        racing = {bracket: self.opening(bracket) for bracket in BRACKETS}
        rungs, first = list[Rung](), racing["plain"][0]
        for number, share in enumerate(RULE.rungs):
            everyone = [each for bracket in BRACKETS for each in racing[bracket]]
            earlier = [record.key for each in everyone for record in each.records]
            yield from self._train(everyone, number, share)
            if is_last := number == len(RULE.rungs) - 1:
                racing = {bracket: self._ranked(racing[bracket]) for bracket in BRACKETS}
                ahead = [each for own in racing.values() for each in own[:1]]
            else:
                racing = self._next_rung(racing, number + 1)
                ahead = [each for own in racing.values() for each in own]
            out = [] if is_last else [each for each in everyone if each not in ahead]
            keys = [*earlier, *(record.key for each in out for record in each.records)]
            folder.discard(f"{key}.{STATE}" for key in keys)
            rungs.append(self._rung(everyone, ahead))
            yield Decisions(rungs=tuple(rungs))
        if first in racing["plain"]:
            yield Decisions(default_trials=tuple(each.key for each in first.records))
        return racing

    def _train(self, contenders: list[Contender], number: int, share: float) -> Procedure[None]:
        trials = [[self._trial(c, i, number, share) for i in range(c.n_runs)] for c in contenders]
        leaders = functools.partial(self._leaders, contenders, trials)
        yield Phase(f"rung {number + 1} of {len(RULE.rungs)}", notes=leaders)
        stop_if_all_failed(records := (yield [trial for own in trials for trial in own]))
        in_turn = iter(records)
        for contender, own in zip(contenders, trials, strict=True):
            contender.specs = [each.spec for each in own if isinstance(each.spec, RunSpec)]
            contender.records = [next(in_turn) for _ in own]

    def _leaders(
        self, contenders: list[Contender], trials: list[list[Trial]], ended: Sequence[Record]
    ) -> list[str]:
        """Name each bracket's leader in this rung so far, or else its leader in the last one."""
        by_key = {record.key: record for record in ended}
        so_far = [
            replace(each, records=[by_key[t.spec.key] for t in own if t.spec.key in by_key])
            for each, own in zip(contenders, trials, strict=True)
        ]
        ranked, lines = [*self._ranked(so_far), *self._ranked(contenders)], []
        for bracket in BRACKETS:
            if leader := next((each for each in ranked if each.bracket == bracket), None):
                score = wording.number(leader.standing(self.metric)[0])
                name = leader.records[0].labels.variant
                lines.append(f"  {bracket + ' leader':<14}  score {score:<7} {name}")
        return lines

    def _trial(self, contender: Contender, run: int, rung: int, share: float) -> Trial:
        plain = self.configs[contender.recipe.learner]
        config, stop = contender.recipe.config(plain), math.ceil(round(share * plain.steps, 6))
        if self.can_go_on:
            spec = RaceSpec(
                config,
                epochs=int(share == 1),
                pause=stop if stop < config.steps else None,
                origin=contender.specs[run] if contender.specs else None,
                keeps_state=True,
            )
        else:
            spec = RaceSpec(config.with_steps(stop))
        name = contender.recipe.name(plain.action_names)
        seed = trial_seed(self.seed, "search", run)
        return training_trial(spec, "race", seed, variant=name, kind=contender.bracket, batch=rung)

    def _next_rung(
        self, racing: Mapping[Bracket, list[Contender]], number: int
    ) -> dict[Bracket, list[Contender]]:
        joining = {"strides": self._mined(racing) if number == 1 else []}
        following = {}
        for bracket, own in racing.items():
            late = joining.get(bracket, [])
            standings = [each.standing(self.metric) for each in own]
            places = self.widths(bracket)[number] - len(late)
            following[bracket] = [*(own[index] for index in promoted(standings, places)), *late]
        return following

    def _mined(self, racing: Mapping[Bracket, list[Contender]]) -> list[Contender]:
        """Return contenders whose macros are mined from the best episodes so far.

        The leader's own settings may lead by luck. So they get only the longer macros, and the
        short ones go to the first plain entry of the same learner.
        """
        ranked = self._ranked([each for own in racing.values() for each in own])
        best = [each for each in ranked if each.records[0].measures.best_episodes][:_MINED_FROM]
        if not (best and racing["strides"]):
            return []
        episodes = [e for each in best for e in each.records[0].measures.best_episodes]
        leader = best[0].recipe
        usual = next(each for each in self.recipes["plain"] if each.learner == leader.learner)
        found = mined_recipes(usual, leader, self.configs[leader.learner], episodes)
        new = [each for each in found if each not in self.recipes["strides"]]
        places = self._places_for_mined(self.widths("strides")[0])
        return [Contender(each, "strides", racing["strides"][0].n_runs) for each in new[:places]]

    def _places_for_mined(self, first_width: int) -> int:
        can_mine = any(each.action_names for each in self.configs.values())
        width = RULE.widths(min(first_width, len(self.recipes["strides"])))[1]
        return min(2, width // _PLACES_FOR_A_MINED) if can_mine else 0

    def _ranked(self, contenders: list[Contender]) -> list[Contender]:
        standings = [each.standing(self.metric) for each in contenders]
        return [contenders[i] for i in ranking(standings) if standings[i][0] > -math.inf]

    def _rung(self, everyone: list[Contender], ahead: list[Contender]) -> Rung:
        standings = []
        for each in everyone:
            score, _ = each.standing(self.metric)
            name = each.records[0].labels.variant
            standings.append(
                Standing(name, each.bracket, score if score > -math.inf else None, each in ahead)
            )
        return Rung(everyone[0].records[0].labels.steps, tuple(standings))
