"""The result of a search: the winner, and its gain on seeds that took no part in choosing it."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from longstride.analysis.intervals import present
from longstride.analysis.verdicts import Gain, Verdict, gain, is_tie, verdict
from longstride.macros.parsing import Macro
from longstride.results.common import Result, length_warnings, scores_of, tally, trial_warnings
from longstride.runs.folder import Entry, RunFolder

_ENOUGH_RUNS = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchResult(Result):
    macro: tuple[Any, ...] | None  # action names; from `optimize`, indices
    indices: Macro | None
    verdict: Verdict | None  # None without confirmation, as is the gain
    gain: Gain | None
    scores: tuple[float | None, ...]  # of the confirmation, one a seed
    baseline_scores: tuple[float | None, ...]


class Generation(NamedTuple):
    """A row of the macro paper's Tables S2 to S4."""

    runs: int  # spent up to its end
    retained: list[Entry]  # the best runs so far
    fitness: float | None  # their mean score
    change: float | None  # from the generation before, as a share
    has_winner: bool


def with_role(entries: Sequence[Entry], role: str) -> list[Entry]:
    return [entry for entry in entries if entry.labels["role"] == role]


def search_result(folder: RunFolder, entries: Sequence[Entry]) -> SearchResult:
    details, decisions = folder.header()["details"], folder.decisions()
    winner, names = decisions.get("winner"), details["action_names"]
    confirming, baseline = with_role(entries, "confirm"), with_role(entries, "baseline")
    measured = None
    if confirming:
        measured = gain(scores_of(confirming), scores_of(baseline), details["metric"])

    finished = decisions.get("finished", False)
    warnings = trial_warnings(entries, finished)
    searched = present(scores_of(with_role(entries, "search")))
    if len(searched) > 1 and is_tie(searched.min(), searched.max()):
        warnings.append("All candidates had the same score, so the choice of winner is arbitrary.")
    # A handful of different macros is too mixed a sample to judge the length of the runs by.
    if verdict(measured) == "inconclusive" if measured else len(searched) >= _ENOUGH_RUNS:
        groups = [confirming, baseline] if confirming else [with_role(entries, "search")]
        warnings += length_warnings({details["subject"]: groups})
    return SearchResult(
        macro=winner and tuple(names[action] if names else action for action in winner),
        indices=winner and tuple(winner),
        verdict=verdict(measured) if measured else None,
        gain=measured,
        scores=scores_of(confirming),
        baseline_scores=scores_of(baseline),
        finished=finished,
        warnings=tuple(warnings),
        folder=folder.path,
        **tally(entries),
    )


def generations(runs: Sequence[Entry], keep: int, winner: Macro | None) -> list[Generation]:
    batches = defaultdict(list)
    for run in runs:
        batches[run.labels["batch"]].append(run)
    winning = [run for run in runs if tuple(run.labels["indices"]) == winner]
    born = min(winning, key=_rank).labels["batch"] if winning else None

    rows: list[Generation] = []
    for number, batch in batches.items():
        spent, retained, before = rows[-1][:3] if rows else (0, [], None)
        retained = sorted([*retained, *batch], key=_rank)[:keep]
        scores = present(scores_of(retained))
        fitness = statistics.fmean(scores) if len(scores) else None
        change = (fitness - before) / abs(before) if fitness is not None and before else None
        rows.append(Generation(spent + len(batch), retained, fitness, change, number == born))
    return rows


def _rank(run: Entry) -> float:
    return float("inf") if run.get("score") is None else -run.get("score")
