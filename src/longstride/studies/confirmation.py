"""Train a search's choice and the plain agent on seeds that took no part in the choosing."""

import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from longstride.report.tables import GainRow
from longstride.report.wording import interval_in_words
from longstride.runtime.folder import Run, RunFolder
from longstride.runtime.ledger import attempt_number, note_attempt
from longstride.runtime.record import (
    Record,
    curves_from_start,
    curves_of,
    finished,
    score_by,
    with_role,
)
from longstride.runtime.trial import Trial
from longstride.stats.advice import Evidence, advise, seeds_to_settle
from longstride.stats.curves import rise_of, speedup
from longstride.stats.intervals import Estimate, present
from longstride.stats.sequential import (
    Confirm,
    InterimAnalysis,
    gain_at,
    interim_analyses,
    is_futile,
    is_settled,
)
from longstride.stats.verdicts import Gain, Verdict, verdict
from longstride.studies.commands import command_line
from longstride.studies.plan import Ahead, Procedure
from longstride.studies.result import (
    AdvisedResult,
    deployed_gain,
    length_of,
    reason_for,
    rerun_command,
)

ROLES = ("confirm", "baseline")


def confirm(
    folder: RunFolder,
    seeds: Confirm,
    seed_of: Callable[[int], int],
    trial_of: Callable[[str, int], Trial],
    *,
    metric: str = "",
    by_greedy: bool = False,
    may_add: Callable[[list[Record], int], bool] = lambda so_far, runs: True,
    most_seeds: int | None = None,
) -> Procedure[None]:
    """Train the chosen variant and the baseline, adding seeds until the verdict is settled.

    `trial_of` takes a role and a seed. `may_add` and `most_seeds` can each refuse a further look.
    """
    if not (analyses := interim_analyses(seeds, most_seeds)):
        return
    attempt = note_attempt(folder, seed_of(0), _name(seeds, most_seeds))
    records: list[Record] = []

    trials = [trial_of(role, seed_of(i)) for i in range(analyses[-1].seeds) for role in ROLES]
    for analysis in analyses:
        if records and not may_add(records, 2 * analysis.seeds - len(records)):
            return
        yield Ahead(trials[2 * analysis.seeds :])
        records += yield trials[len(records) : 2 * analysis.seeds]
        chosen, baseline = (with_role(records, role) for role in ROLES)
        so_far = Confirmation(chosen, baseline, analysis, attempt, metric)
        if is_settled(analysis, so_far.evidence(by_greedy).gain):
            return


def _name(seeds: Confirm, most_seeds: int | None) -> str:
    """The same seeds under another limit are another attempt."""
    return f"{seeds} up to {most_seeds}" if most_seeds else str(seeds)


def confirmation_batches(seeds: Confirm) -> list[int]:
    """Return the number of runs that each look adds, if all looks are taken."""
    counts = [0, *(2 * analysis.seeds for analysis in interim_analyses(seeds))]
    return [after - before for before, after in itertools.pairwise(counts)]


@dataclass(frozen=True)
class Confirmation:
    chosen: list[Record]
    baseline: list[Record]
    analysis: InterimAnalysis
    attempt: int
    metric: str

    def evidence(self, by_greedy: bool = False) -> Evidence:
        sides = [finished(self.chosen), finished(self.baseline)]
        metric = "greedy" if by_greedy else self.metric
        scores, baseline = (
            [each.measures.greedy_return if by_greedy else score_by(metric, each) for each in side]
            for side in sides
        )
        measured = gain_at(self.analysis, self.attempt, scores, baseline, metric)
        length, rise = length_of(sides), rise_of(curves_from_start(self.baseline))
        futile = is_futile(self.analysis, measured)
        deployed = deployed_gain(*sides)
        return Evidence(
            scores, baseline, measured, verdict(measured), length, rise, futile, deployed
        )

    def fields(self) -> dict[str, Any]:
        """Return the fields that a ConfirmedResult adds."""
        evidence = self.evidence()
        return {
            "verdict": evidence.verdict,
            "gain": evidence.gain,
            "scores": tuple(score_by(self.metric, each) for each in self.chosen),
            "baseline_scores": tuple(score_by(self.metric, each) for each in self.baseline),
            "deployed_gain": evidence.deployed,
            "attempt": self.attempt,
        }

    def speedup(self) -> Estimate | None:
        rise = rise_of(curves_from_start(self.baseline))
        return speedup(curves_of(self.chosen), curves_of(self.baseline), rise)

    def advice_fields(self, run: Run, name: str) -> dict[str, Any]:
        """Return an AdvisedResult's fields. The caller adds what follows `use` or `keep-plain`."""
        evidence, steps = self.evidence(), self.chosen[0].labels.steps
        sooner = self.speedup()
        if not run.decisions.finished:
            return {"speedup": sooner}
        advice, kind, study, command = advise(evidence), run.header.kind, run.header.study, None
        if advice == "more-seeds":
            command = command_line(kind, study, confirm=seeds_to_settle(evidence))
        elif advice in ("more-steps", "fewer-steps"):
            command = rerun_command(kind, study, advice, steps)
        reason = reason_for(advice, evidence, name, sooner, steps)
        return {"advice": advice, "reason": reason, "next_command": command, "speedup": sooner}

    def attempt_warnings(self) -> list[str]:
        if self.attempt == 1:
            return []
        return [
            f"This is attempt {self.attempt} at a confirmation in this folder. Each is another "
            "chance of a false verdict, so this one must meet a stricter test."
        ]


def confirmation_of(run: Run, metric: str) -> Confirmation | None:
    chosen, baseline = (with_role(run.records, role) for role in ROLES)
    if not chosen:
        return None
    seeds, most = run.header.study["confirm"], run.header.details.get("most_seeds")
    analysis = next(
        analysis for analysis in interim_analyses(seeds, most) if analysis.seeds >= len(chosen)
    )
    attempt = attempt_number(run.folder, chosen[0].labels.seed or 0, _name(seeds, most))
    return Confirmation(chosen, baseline, analysis, attempt, metric)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConfirmedResult(AdvisedResult):
    verdict: Verdict | None = None  # None without confirmation, as is the gain
    gain: Gain | None = None
    scores: tuple[float | None, ...] = ()  # of the confirmation, one a seed
    baseline_scores: tuple[float | None, ...] = ()
    deployed_gain: Gain | None = None  # in the return of the agents as they would be deployed
    attempt: int | None = None  # which of the folder's confirmations this is

    def claim(self, name: str, plain: str) -> str:
        """State the finding about the variant `name`, against the agent called `plain`."""
        subject = self.subject
        if self.gain is None:
            return f"{name} came first for {subject}. It was not confirmed, so no gain is claimed."
        if self.gain.low is None:
            return f"{name} came first for {subject}, but too few seeds have a score: inconclusive."
        claim = f"{name} {self.verdict} {subject}"
        if self.verdict == "inconclusive":
            claim = f"It is inconclusive whether {name} helps {subject}"
        seeds = sorted(len(present(side)) for side in (self.scores, self.baseline_scores))
        count = seeds[0] if seeds[0] == seeds[1] else f"{seeds[0]} or more"
        gain = interval_in_words(self.gain)
        return f"{claim}: the gain over {plain} is {gain} on {count} fresh seeds each."

    def rows_of(self, name: str, plain: str, greedy_gain: Gain | None = None) -> list[GainRow]:
        if self.gain is None:
            return []
        learner, on, env = self.subject.partition(" on ")
        env, learner = (env, learner) if on else (self.subject, "")
        findings = (
            self.gain,
            self.verdict,
            self.advice,
            self.speedup,
            greedy_gain,
            self.deployed_gain,
        )
        return [
            GainRow(env, learner, plain, self.baseline_scores),
            GainRow(env, learner, name, self.scores, *findings),
        ]
