"""The result of a search: the winner, and its gain on seeds that took no part in choosing it."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from longstride.macros.file import FILE_NAME
from longstride.macros.parsing import Macro, format_macros
from longstride.report.tables import GainRow
from longstride.report.wording import interval_in_words
from longstride.runtime.folder import StoredStudy
from longstride.runtime.record import Record, curves_of, scores_of, with_role
from longstride.stats.advice import Advice
from longstride.stats.curves import rise_of
from longstride.stats.intervals import without_none
from longstride.stats.verdicts import all_tie
from longstride.studies.commands import command_line
from longstride.studies.confirmation import ConfirmedResult, confirmation_of
from longstride.studies.result import (
    common_fields,
    length_reason,
    length_warnings,
    pace_warnings,
    rerun_command,
    train_command,
)

_ENOUGH_RUNS = 8  # the fewest scored runs from which to judge whether runs are too short or long


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchResult(ConfirmedResult):
    """The result of a macro search: the winning macro, and its gain on fresh seeds."""

    macro: tuple[Any, ...] | None  # the winner's action names, or its indices for `optimize`
    indices: Macro | None  # the winner's action indices
    tied: bool = False  # whether all candidates had the same score, so that `macro` is arbitrary

    @property
    def name(self) -> str:
        """Return the winning macro as text, with long repeats of an action abbreviated."""
        return format_macros([self.macro or ()], holds_from=4)

    def sentence(self) -> str:
        """Return a short statement of which macro won, and whether it helps."""
        if self.macro is None:
            return f"The search for {self.subject} has no winner{'' if self.finished else ' yet'}."
        if self.tied and self.gain is None:
            return f"All candidates tied for {self.subject}, so there is no winner to confirm."
        claim = self.claim(self.name, "no macro")
        if self.deployed_gain is None:
            return claim
        return (
            f"{claim} When the agents are deployed, it is {interval_in_words(self.deployed_gain)}."
        )

    def lines(self) -> list[str]:
        """Return the lines of the printed summary, with the path of the macro's file if any."""
        if self.tied or self.folder is None or not (file := self.folder / FILE_NAME).exists():
            return super().lines()
        return [*super().lines(), f"Macro:  {file}"]

    def gain_rows(self) -> list[GainRow]:
        """Return rows for the table of gains: one without the macro, and one with it."""
        return self.rows_of(self.name, "no macro")


class Generation(NamedTuple):
    """The state of a search after one batch, as in the macro paper's Tables S2 to S4."""

    runs: int  # the number of runs so far
    retained: list[Record]  # the best runs so far
    fitness: float | None  # the mean score of the retained runs
    change: float | None  # the relative change in fitness since the generation before
    has_winner: bool  # whether the winning macro's best run is in this batch


def candidates_tie(runs: Sequence[Record]) -> bool:
    """Tell whether a search tried several macros, and all its scored runs had the same score."""
    return len({run.labels.macro for run in runs}) > 1 and all_tie(scores_of(runs))


def read(run: StoredStudy) -> SearchResult:
    """Build the result of a `search` or `optimize` study from its run folder."""
    details, winner = run.header.details, run.decisions.winner
    subject, names = details["subject"], details["action_names"]
    macro = winner and tuple(names[action] if names else action for action in winner)
    searched = with_role(run.records, "search")
    tied, warnings = candidates_tie(searched), []
    if tied:
        warnings.append("All candidates had the same score, so the choice of winner is arbitrary.")
    if confirmation := confirmation_of(run, details["metric"]):
        name = format_macros([macro or ()], holds_from=4)
        fields = confirmation.fields() | confirmation.advice_fields(run, name)
        sides = {subject: [confirmation.chosen, confirmation.baseline]}
        if fields["verdict"] == "inconclusive":
            warnings += length_warnings(sides)
        warnings += [*pace_warnings(sides), *confirmation.attempt_warnings()]
        if fields.get("advice") in ("use", "keep-plain") and run.header.kind == "search":
            fields["next_command"] = _command_after(fields["advice"], run, name)
    else:
        fields = _unconfirmed_advice(run, searched) if run.decisions.finished else {}
        # A handful of different macros is too mixed a sample to judge the length of the runs by.
        if len(without_none(scores_of(searched))) >= _ENOUGH_RUNS:
            warnings += length_warnings({subject: [searched]})
    return SearchResult(
        macro=macro, indices=winner, tied=tied, **fields, **common_fields(run, warnings)
    )


def _command_after(advice: Advice, run: StoredStudy, macro: str) -> str:
    """Return the `train` command to run next, with the macro only if the advice is `use`."""
    study = run.header.study
    variant = {"macro": macro if advice == "use" else None, "explore": study["explore"]}
    return train_command(study, {key: value for key, value in variant.items() if value})


def _unconfirmed_advice(run: StoredStudy, searched: Sequence[Record]) -> dict[str, Any]:
    """Return the advice, reason and next command for a search whose winner was not confirmed.

    The advice is to confirm it or, if all candidates tied, to change the length of the runs.
    """
    kind, study, steps = run.header.kind, run.header.study, searched[0].labels.steps
    if not candidates_tie(searched):
        return {
            "advice": "more-seeds",
            "reason": "Confirm it on fresh seeds before you use it.",
            "next_command": command_line(kind, study, confirm="auto"),
        }
    advice: Advice = "more-steps" if rise_of(curves_of(searched)) is None else "fewer-steps"
    command = rerun_command(kind, study, advice, steps)
    return {"advice": advice, "reason": length_reason(advice, steps), "next_command": command}


def generations(runs: Sequence[Record], keep: int, winner: Macro | None) -> list[Generation]:
    """Summarise a search after each of its batches, by the best `keep` runs up to then."""
    batches = defaultdict(list)
    for run in runs:
        batches[run.labels.batch].append(run)
    winning = [run for run in runs if tuple(run.labels.indices) == winner]
    winning_batch = min(winning, key=_rank).labels.batch if winning else None

    rows: list[Generation] = []
    for index, batch in batches.items():
        spent, retained, before = rows[-1][:3] if rows else (0, [], None)
        retained = sorted([*retained, *batch], key=_rank)[:keep]
        scores = without_none(scores_of(retained))
        fitness = statistics.fmean(scores) if len(scores) else None
        change = (fitness - before) / abs(before) if fitness is not None and before else None
        rows.append(
            Generation(spent + len(batch), retained, fitness, change, index == winning_batch)
        )
    return rows


def _rank(run: Record) -> float:
    """Return a sort key that puts the highest score first, and runs without a score last."""
    return float("inf") if run.measures.score is None else -run.measures.score
