"""The result of a search: the winner, and its gain on seeds that took no part in choosing it."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from longstride.analysis.intervals import present
from longstride.analysis.verdicts import Gain, Verdict, gain, is_tie, verdict
from longstride.macros.file import FILE_NAME
from longstride.macros.parsing import Macro, format_macros
from longstride.report.wording import number
from longstride.studies.result import Result, common_fields, length_warnings
from longstride.trials.folder import Run
from longstride.trials.record import Record, scores_of, with_role

_ENOUGH_RUNS = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchResult(Result):
    macro: tuple[Any, ...] | None  # action names; from `optimize`, indices
    indices: Macro | None
    verdict: Verdict | None  # None without confirmation, as is the gain
    gain: Gain | None
    scores: tuple[float | None, ...]  # of the confirmation, one a seed
    baseline_scores: tuple[float | None, ...]

    def sentence(self) -> str:
        subject = self.subject
        if self.macro is None:
            return f"The search for {subject} has no winner{'' if self.finished else ' yet'}."
        macro = format_macros([self.macro], holds_from=4)
        if self.gain is None:
            return f"{macro} came first for {subject}. It was not confirmed, so no gain is claimed."
        if self.gain.low is None:
            return (
                f"{macro} came first for {subject}, but too few seeds have a score: inconclusive."
            )
        claim = {
            "helps": f"{macro} helps {subject}",
            "hurts": f"{macro} hurts {subject}",
            "inconclusive": f"It is inconclusive whether {macro} helps {subject}",
        }[self.verdict or "inconclusive"]
        low, high = (number(end, signed=True) for end in (self.gain.low, self.gain.high))
        seeds = sorted(len(present(side)) for side in (self.scores, self.baseline_scores))
        count = seeds[0] if seeds[0] == seeds[1] else f"{seeds[0]} or more"
        return (
            f"{claim}: the gain over no macro is {number(self.gain.mean, signed=True)} "
            f"(95% interval {low} to {high}) on {count} fresh seeds each."
        )

    def lines(self) -> list[str]:
        if self.folder is None or not (file := self.folder / FILE_NAME).exists():
            return [self.sentence()]
        return [self.sentence(), f"Macro:  {file}"]


class Generation(NamedTuple):
    """A row of the macro paper's Tables S2 to S4."""

    runs: int  # spent up to its end
    retained: list[Record]  # the best runs so far
    fitness: float | None  # their mean score
    change: float | None  # from the generation before, as a share
    has_winner: bool


def read(run: Run) -> SearchResult:
    records, details = run.records, run.header.details
    winner, names = run.decisions.winner, details["action_names"]
    confirming, baseline = with_role(records, "confirm"), with_role(records, "baseline")
    measured = None
    if confirming:
        measured = gain(scores_of(confirming), scores_of(baseline), details["metric"])

    warnings = []
    searched = present(scores_of(with_role(records, "search")))
    if len(searched) > 1 and is_tie(searched.min(), searched.max()):
        warnings.append("All candidates had the same score, so the choice of winner is arbitrary.")
    # A handful of different macros is too mixed a sample to judge the length of the runs by.
    if verdict(measured) == "inconclusive" if measured else len(searched) >= _ENOUGH_RUNS:
        groups = [confirming, baseline] if confirming else [with_role(records, "search")]
        warnings += length_warnings({details["subject"]: groups})
    return SearchResult(
        macro=winner and tuple(names[action] if names else action for action in winner),
        indices=winner,
        verdict=verdict(measured) if measured else None,
        gain=measured,
        scores=scores_of(confirming),
        baseline_scores=scores_of(baseline),
        **common_fields(run, warnings),
    )


def generations(runs: Sequence[Record], keep: int, winner: Macro | None) -> list[Generation]:
    batches = defaultdict(list)
    for run in runs:
        batches[run.labels.batch].append(run)
    winning = [run for run in runs if tuple(run.labels.indices) == winner]
    born = min(winning, key=_rank).labels.batch if winning else None

    rows: list[Generation] = []
    for index, batch in batches.items():
        spent, retained, before = rows[-1][:3] if rows else (0, [], None)
        retained = sorted([*retained, *batch], key=_rank)[:keep]
        scores = present(scores_of(retained))
        fitness = statistics.fmean(scores) if len(scores) else None
        change = (fitness - before) / abs(before) if fitness is not None and before else None
        rows.append(Generation(spent + len(batch), retained, fitness, change, index == born))
    return rows


def _rank(run: Record) -> float:
    return float("inf") if run.measures.score is None else -run.measures.score
