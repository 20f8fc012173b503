"""The confirmation, which tests a study's winner against the baseline on fresh seeds.

The scores that chose the winner are biased in its favour, so the verdict uses only seeds that took
no part in the choice. Seeds may be added in steps, with an interim analysis after each step that
can stop the test early: see stats/sequential.py.
"""

import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from longstride.report.tables import GainRow
from longstride.report.wording import interval_in_words
from longstride.runtime.folder import RunFolder, StoredStudy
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
from longstride.stats.intervals import Estimate, without_none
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
    diagnose_length,
    reason_for,
    rerun_command,
)

ROLES = ("confirm", "baseline")  # the roles of the winner's trials and of the baseline's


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
    """Train the winner and the baseline on more and more seeds, until the verdict is settled.

    This is part of a study's procedure: it yields batches of trials, and is sent their records.

    Args:
        folder: The run folder, whose ledger counts the attempts at a confirmation.
        seeds: The number of seeds for each side, or "auto" for a sequential test.
        seed_of: Gives the i-th fresh seed.
        trial_of: Gives the trial for one of `ROLES` and a seed.
        metric: How runs are scored, as for `score_by`.
        by_greedy: Whether to judge runs by the return of their greedy policy instead.
        may_add: Given the records so far and the number of runs in the next batch, tells whether
            to run that batch.
        most_seeds: A limit on the seeds for each side under "auto".
    """
    if not (analyses := interim_analyses(seeds, most_seeds)):
        return
    attempt = note_attempt(folder, seed_of(0), _seeds_label(seeds, most_seeds))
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


def _seeds_label(seeds: Confirm, most_seeds: int | None) -> str:
    """Return the text that identifies a confirmation's number of seeds in the ledger.

    It includes the limit, since the same seeds under another limit count as another attempt.
    """
    return f"{seeds} up to {most_seeds}" if most_seeds else str(seeds)


def confirmation_batches(seeds: Confirm) -> list[int]:
    """Return the number of runs that each interim analysis adds, if the test never stops early."""
    counts = [0, *(2 * analysis.seeds for analysis in interim_analyses(seeds))]
    return [after - before for before, after in itertools.pairwise(counts)]


@dataclass(frozen=True)
class Confirmation:
    """The runs of a confirmation so far, from which its gain, verdict and advice are computed."""

    chosen: list[Record]  # the winner's runs
    baseline: list[Record]
    analysis: InterimAnalysis  # the interim analysis that these runs have reached
    attempt: int  # which of the folder's confirmations this is, from 1
    metric: str

    def evidence(self, by_greedy: bool = False) -> Evidence:
        """Compare the finished runs of both sides, and return all that the advice depends on.

        With `by_greedy`, runs are scored by the return of their greedy policy.
        """
        sides = [finished(self.chosen), finished(self.baseline)]
        metric = "greedy" if by_greedy else self.metric
        scores, baseline = (
            [each.measures.greedy_return if by_greedy else score_by(metric, each) for each in side]
            for side in sides
        )
        measured = gain_at(self.analysis, self.attempt, scores, baseline, metric)
        length, rise = diagnose_length(sides), rise_of(curves_from_start(self.baseline))
        futile = is_futile(self.analysis, measured)
        deployed = deployed_gain(*sides)
        return Evidence(
            scores, baseline, measured, verdict(measured), length, rise, futile, deployed
        )

    def fields(self) -> dict[str, Any]:
        """Return the verdict, gain, scores and attempt, as keywords for a ConfirmedResult."""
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
        """Estimate how many times sooner the winner reaches the baseline's final return."""
        rise = rise_of(curves_from_start(self.baseline))
        return speedup(curves_of(self.chosen), curves_of(self.baseline), rise)

    def advice_fields(self, run: StoredStudy, name: str) -> dict[str, Any]:
        """Return the advice, its reason, the next command and the speed-up, as result keywords.

        `name` is the winner's. An unfinished study gets only the speed-up. For the advice `use` or
        `keep-plain`, the next command is None, and the caller supplies one.
        """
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
        """Return a warning if this isn't the folder's first confirmation, or else an empty list."""
        if self.attempt == 1:
            return []
        return [
            f"This is attempt {self.attempt} at a confirmation in this folder. Each is another "
            "chance of a false verdict, so this one must meet a stricter test."
        ]


def confirmation_of(run: StoredStudy, metric: str) -> Confirmation | None:
    """Rebuild a study's Confirmation from its run folder, or return None if none has started."""
    chosen, baseline = (with_role(run.records, role) for role in ROLES)
    if not chosen:
        return None
    seeds, most = run.header.study["confirm"], run.header.details.get("most_seeds")
    analysis = next(
        analysis for analysis in interim_analyses(seeds, most) if analysis.seeds >= len(chosen)
    )
    attempt = attempt_number(run.folder, chosen[0].labels.seed or 0, _seeds_label(seeds, most))
    return Confirmation(chosen, baseline, analysis, attempt, metric)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConfirmedResult(AdvisedResult):
    """The base class for results of studies that choose a winner and confirm it on fresh seeds."""

    verdict: Verdict | None = None  # None if there was no confirmation, and so is the gain
    gain: Gain | None = None
    scores: tuple[float | None, ...] = ()  # the winner's score on each seed of the confirmation
    baseline_scores: tuple[float | None, ...] = ()
    deployed_gain: Gain | None = None  # the gain in the trained agents' evaluation return
    attempt: int | None = None  # which of the folder's confirmations this is

    def claim(self, name: str, plain: str) -> str:
        """Return a sentence with the verdict on the variant `name` against the baseline `plain`."""
        subject = self.subject
        if self.gain is None:
            return f"{name} came first for {subject}. It was not confirmed, so no gain is claimed."
        if self.gain.low is None:
            return f"{name} came first for {subject}, but too few seeds have a score: inconclusive."
        claim = f"{name} {self.verdict} {subject}"
        if self.verdict == "inconclusive":
            claim = f"It is inconclusive whether {name} helps {subject}"
        seeds = sorted(len(without_none(side)) for side in (self.scores, self.baseline_scores))
        count = seeds[0] if seeds[0] == seeds[1] else f"{seeds[0]} or more"
        gain = interval_in_words(self.gain)
        return f"{claim}: the gain over {plain} is {gain} on {count} fresh seeds each."

    def rows_of(self, name: str, plain: str, greedy_gain: Gain | None = None) -> list[GainRow]:
        """Return the gain table's rows for the baseline `plain` and the winner `name`.

        There are no rows if there was no confirmation.
        """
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
