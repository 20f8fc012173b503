"""Race the recipes of both brackets by successive halving.

Every recipe trains to the first rung and pauses. The promoted ones resume from their saved state,
and finish their runs in the second rung. New recipes, with macros mined from the first rung's best
episodes, may join them there. Every recipe's n-th run has the same seed, which takes some luck out
of the comparison.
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
from longstride.stats.intervals import without_none
from longstride.studies.plan import Procedure, stop_if_all_failed
from longstride.tuning.halving import RULE, promoted, ranking
from longstride.tuning.mined import mined_recipes
from longstride.tuning.portfolio import BRACKETS, Bracket
from longstride.tuning.race_log import RaceSpec
from longstride.tuning.recipe import Recipe
from longstride.tuning.shortfall import earns_clearly_more

_MINED_FROM = 2  # the number of leading recipes whose best episodes are mined for macros
_PLACES_FOR_A_MINED = 2  # At most one in this many of the second rung's recipes has mined macros.


@dataclass(eq=False)
class Contender:
    """A recipe in the race, with the spec and record of the latest trial of each of its runs."""

    recipe: Recipe
    bracket: Bracket
    n_runs: int  # the number of seeds that it is trained on
    specs: list[RunSpec] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)

    def standing(self, metric: str) -> tuple[float, float]:
        """Return the pair by which this recipe is ranked: its mean score, and a tie-breaker.

        The tie-breaker is the mean of its runs' latest training returns. The score is minus
        infinity, which puts the recipe out of the race, if a run crashed or has no score, or if one
        of its macros replays nearly a whole episode.
        """
        scores = without_none(score_by(metric, each) for each in self.records)
        has_memorised = any(
            is_memorised(macro, each.measures.best_episodes)
            for macro in self.recipe.variant.macros
            for each in self.records
        )
        if len(scores) < self.n_runs or has_memorised:
            return -math.inf, 0
        curves = (without_none(each.measures.training_curve) for each in self.records)
        in_training = [curve[-1] for curve in curves if len(curve)]
        return statistics.fmean(scores), statistics.fmean(in_training or [-math.inf])

    def may_lead_by_luck(self, other: "Contender") -> bool:
        """Tell whether no run of this recipe clearly beats either `other` or its untrained self."""
        for mine, theirs in zip(self.records, other.records, strict=True):
            for level in (mine.measures.untrained_return, theirs.measures.deployed_return):
                if level is None or earns_clearly_more(mine.measures, level):
                    return False
        return True


@dataclass(frozen=True)
class Race:
    """Successive halving among plain recipes and among recipes with strides, on equal budgets."""

    configs: Mapping[str, RunConfig]  # the config of each learner's plain agent
    recipes: Mapping[Bracket, Sequence[Recipe]]  # each bracket's recipes, the most promising first
    budget: float  # the steps of both brackets together, counted in whole runs
    metric: str  # how a run is scored, as `score_by` takes it
    seed: int

    @property
    def can_resume(self) -> bool:
        """Whether runs can resume after a rung. A user's own trainer has to start again."""
        return all(each.settings.can_be_saved for each in self.configs.values())

    @property
    def _places(self) -> int:
        """The number of runs that one bracket's half of the budget lets its first rung have."""
        return RULE.most_entries(self.budget / 2, self.can_resume)

    def first_rung(self, bracket: Bracket) -> list[Contender]:
        """Return a bracket's starting contenders: as many of its recipes as the budget allows.

        If the budget allows all of several recipes at least twice over, each is trained on several
        seeds.
        """
        recipes, places = self.recipes[bracket], self._places
        n_runs = max(1, places // len(recipes)) if len(recipes) > 1 else 1
        if bracket == "strides":
            # A mined recipe joins at the second rung but trains from step 0, so the first rung
            # gives up a place to pay for that.
            places -= self._places_for_mined(places) * n_runs
        return [Contender(recipe, bracket, n_runs) for recipe in recipes[: places // n_runs]]

    def widths(self, bracket: Bracket) -> list[int]:
        """Return the number of recipes in each of a bracket's rungs."""
        return RULE.widths(min(self._places, len(self.recipes[bracket])))

    @property
    def most_trials(self) -> int:
        """An upper bound on the number of trials in all rungs of both brackets."""
        return 2 * sum(RULE.widths(self._places))

    def run(self, folder: RunFolder) -> Procedure[dict[Bracket, list[Contender]]]:
        """Run the race, and return the contenders of each bracket's last rung, with the best first.

        Contenders that failed are left out. After each rung the standings are recorded, and the
        saved states that no run will resume from are deleted.
        """
        racing = {bracket: self.first_rung(bracket) for bracket in BRACKETS}
        rungs, default = list[Rung](), racing["plain"][0]
        for number, share in enumerate(RULE.rungs):
            everyone = [each for bracket in BRACKETS for each in racing[bracket]]
            earlier_keys = [record.key for each in everyone for record in each.records]
            yield from self._train(everyone, number, share)
            if is_last := number == len(RULE.rungs) - 1:
                racing = {bracket: self._final_ranking(racing[bracket]) for bracket in BRACKETS}
                advancing = [ranked[0] for ranked in racing.values() if ranked]  # the two winners
            else:
                racing = self._next_rung(racing, number + 1)
                advancing = [each for contenders in racing.values() for each in contenders]
            eliminated = [] if is_last else [each for each in everyone if each not in advancing]
            eliminated_keys = [record.key for each in eliminated for record in each.records]
            folder.discard(f"{key}.{STATE}" for key in earlier_keys + eliminated_keys)
            rungs.append(self._rung(everyone, advancing))
            yield Decisions(rungs=tuple(rungs))
        if default in racing["plain"]:
            yield Decisions(default_trials=tuple(each.key for each in default.records))
        return racing

    def _train(self, contenders: list[Contender], number: int, share: float) -> Procedure[None]:
        """Train all contenders to `share` of a run, as rung `number`, and keep their records."""
        trials = [[self._trial(c, i, number, share) for i in range(c.n_runs)] for c in contenders]
        leaders = functools.partial(self._leaders, contenders, trials)
        yield Phase(f"rung {number + 1} of {len(RULE.rungs)}", notes=leaders)
        records = yield [trial for its_trials in trials for trial in its_trials]
        stop_if_all_failed(records)
        in_turn = iter(records)
        for contender, its_trials in zip(contenders, trials, strict=True):
            contender.specs = [each.spec for each in its_trials if isinstance(each.spec, RunSpec)]
            contender.records = [next(in_turn) for _ in its_trials]

    def _leaders(
        self, contenders: list[Contender], trials: list[list[Trial]], ended: Sequence[Record]
    ) -> list[str]:
        """Return a line for the progress display on each bracket's best recipe so far.

        `ended` has this rung's finished trials. Until one of a bracket's recipes has finished this
        rung, its leader in the previous rung is shown.
        """
        by_key = {record.key: record for record in ended}
        so_far = [
            replace(each, records=[by_key[t.spec.key] for t in its_trials if t.spec.key in by_key])
            for each, its_trials in zip(contenders, trials, strict=True)
        ]
        ranked, lines = [*self._ranked(so_far), *self._ranked(contenders)], []
        for bracket in BRACKETS:
            if leader := next((each for each in ranked if each.bracket == bracket), None):
                score = wording.number(leader.standing(self.metric)[0])
                name = leader.records[0].labels.variant
                lines.append(f"  {bracket + ' leader':<14}  score {score:<7} {name}")
        return lines

    def _trial(self, contender: Contender, run: int, rung: int, share: float) -> Trial:
        """Return the trial that trains a contender's run number `run` to `share` of its steps.

        The trial resumes from the contender's previous one if the learners can be saved. Otherwise
        it is a shorter run of its own.
        """
        plain = self.configs[contender.recipe.learner]
        config, stop = contender.recipe.config(plain), math.ceil(round(share * plain.steps, 6))
        if self.can_resume:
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
        """Return each bracket's promoted and newly mined contenders for rung `number`."""
        joining = {"strides": self._mined(racing) if number == 1 else []}
        next_rung = {}
        for bracket, contenders in racing.items():
            newcomers = joining.get(bracket, [])
            standings = [each.standing(self.metric) for each in contenders]
            places = self.widths(bracket)[number] - len(newcomers)
            next_rung[bracket] = [
                *(contenders[index] for index in promoted(standings, places)),
                *newcomers,
            ]
        return next_rung

    def _mined(self, racing: Mapping[Bracket, list[Contender]]) -> list[Contender]:
        """Return new contenders, with macros mined from the leading recipes' best episodes.

        The leader's settings may be ahead only by luck. So the long macros are tried with the
        leader's settings, and the short ones with the first plain recipe of the same learner.
        """
        ranked = self._ranked([each for contenders in racing.values() for each in contenders])
        best = [each for each in ranked if each.records[0].measures.best_episodes][:_MINED_FROM]
        if not (best and racing["strides"]):
            return []
        episodes = [e for each in best for e in each.records[0].measures.best_episodes]
        leader = best[0].recipe
        first_plain = next(each for each in self.recipes["plain"] if each.learner == leader.learner)
        mined = mined_recipes(first_plain, leader, self.configs[leader.learner], episodes)
        new = [each for each in mined if each not in self.recipes["strides"]]
        places = self._places_for_mined(self.widths("strides")[0])
        return [Contender(each, "strides", racing["strides"][0].n_runs) for each in new[:places]]

    def _places_for_mined(self, first_width: int) -> int:
        """Return how many places in the second rung may go to mined macros, from 0 to 2.

        `first_width` is the number of places in the first rung. Without named, discrete actions
        there is nothing to mine.
        """
        can_mine = any(each.action_names for each in self.configs.values())
        width = RULE.widths(min(first_width, len(self.recipes["strides"])))[1]
        return min(2, width // _PLACES_FOR_A_MINED) if can_mine else 0

    def _ranked(self, contenders: list[Contender]) -> list[Contender]:
        """Return the contenders from the best to the worst, without those that have failed."""
        standings = [each.standing(self.metric) for each in contenders]
        return [contenders[i] for i in ranking(standings) if standings[i][0] > -math.inf]

    def _final_ranking(self, contenders: list[Contender]) -> list[Contender]:
        """Rank a bracket's last rung, whose `contenders` are in the portfolio's order.

        Where no run has found the reward, the leader is one that stumbled on it in evaluation, and
        may never learn the task. The portfolio's first entry is a better bet, so it wins instead.
        """
        ranked = self._ranked(contenders)
        first = next((each for each in contenders if each in ranked), None)
        if first and ranked[0].may_lead_by_luck(first):
            return [first, *(each for each in ranked if each is not first)]
        return ranked

    def _rung(self, everyone: list[Contender], advancing: list[Contender]) -> Rung:
        """Return the record of a finished rung: each contender's score, and if it goes on."""
        standings = []
        for each in everyone:
            score, _ = each.standing(self.metric)
            name = each.records[0].labels.variant
            standings.append(
                Standing(
                    name, each.bracket, score if score > -math.inf else None, each in advancing
                )
            )
        return Rung(everyone[0].records[0].labels.steps, tuple(standings))
