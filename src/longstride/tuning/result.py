"""The result of `tune`: the variant, whether to use it, and how."""

import dataclasses
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from longstride.report.tables import GainRow
from longstride.report.wording import interval_in_words
from longstride.runtime.folder import Run
from longstride.runtime.record import Record, curves_of, finished, scores_of
from longstride.stats.advice import Advice
from longstride.stats.curves import rise_of
from longstride.stats.intervals import mean_interval
from longstride.stats.verdicts import Gain, all_tie, gain, verdict
from longstride.studies.commands import command_line
from longstride.studies.confirmation import Confirmation, ConfirmedResult, confirmation_of
from longstride.studies.result import common_fields, length_reason, rerun_command, train_command
from longstride.tuning.candidates import PLAIN_NAME
from longstride.tuning.handover import sb3_lines

_NOTABLE = 0.05  # of the plain agent's rise
_SAME_SHARE = 0.9  # of the plain agent's explore share


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuneResult(ConfirmedResult):
    variant: dict[str, Any] | None  # None if the plain agent won, or none is chosen yet
    name: str | None  # of what won
    steps: int | None  # of a run
    final_gain: Gain | None = None  # in the last 100 episodes
    greedy_gain: Gain | None = None  # where the variant has another explorer
    stride: float | None = None  # the variant's primitive steps a decision
    wrapping: dict[str, Any]  # what `wrap` needs beside the variant
    script: str = dataclasses.field(default="", compare=False)  # not in the JSON, as it has paths

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_json().items() if key != "script"}

    def sentence(self) -> str:
        if self.name is None:
            return f"The tuning of {self.subject} has not chosen a variant yet."
        if self.variant is None:
            return f"No variant that was tried beat the plain agent for {self.subject}."
        claim = self.claim(self.name, PLAIN_NAME)
        if self.gain and self.gain.metric == "auc":
            claim += f" Scores are the mean of the learning curve, over {self.steps:,} steps."
        if self.greedy_gain:
            claim += f" The greedy policy's gain is {interval_in_words(self.greedy_gain)}."
        return claim

    def lines(self) -> list[str]:
        if self.advice != "use":
            return super().lines()
        return [*super().lines(), "In your own script:", textwrap.indent(self.script, "    ")]

    def gain_rows(self) -> list[GainRow]:
        return self.rows_of(self.name or "", PLAIN_NAME, self.greedy_gain)


def is_judged_by_greedy(variant: Mapping[str, Any], name: str, runs: Sequence[Record]) -> bool:
    """Tell whether to judge a variant by its greedy return instead of its learning curve.

    An explorer changes what training costs. So the curve can't be trusted where the variant is
    nothing else, or where it explored less than the plain agent in the `runs` that chose it, as it
    does when short episodes cut its periods off.
    """
    if "explore" not in variant:
        return False
    own, plain = (
        mean_interval(r.measures.explore_share for r in runs if r.labels.variant == each).mean
        for each in (name, PLAIN_NAME)
    )
    return len(variant) == 1 or (own or 0) < _SAME_SHARE * (plain or 0)


def runs_tie(records: Sequence[Record]) -> bool:
    return all_tie(scores_of(records))


def full_length(run: Run) -> list[Record]:
    """Return the full-length pilot and search runs, which chose the variant."""
    choosing = (each for each in finished(run.records) if each.labels.role in ("pilot", "search"))
    return [each for each in choosing if each.labels.steps == run.decisions.steps]


def read(run: Run) -> TuneResult:
    decisions, details = run.decisions, run.header.details
    variant, name = decisions.variant or {}, decisions.name or ""
    fields: dict[str, Any] = {}
    warnings: list[str] = []
    if confirmation := confirmation_of(run, details["metric"]):
        fields = confirmation.fields() | _measures(confirmation, variant)
        by_greedy = is_judged_by_greedy(variant, name, full_length(run))
        fields |= confirmation.advice_fields(run, name, by_greedy)
        warnings = confirmation.attempt_warnings()
        if fields.get("advice") == "use":
            fields["reason"] += _ends_lower(confirmation, fields["final_gain"])
    elif decisions.finished:
        fields = _unconfirmed_advice(run, full_length(run))
    if fields.get("advice") in ("use", "keep-plain"):
        advised = variant if fields["advice"] == "use" else {}
        fields["next_command"] = train_command(run.header.study, advised, steps=decisions.steps)
        fields["script"] = sb3_lines(run, advised, fields.get("stride") if advised else None)
    return TuneResult(
        variant=variant or None,
        name=decisions.name,
        steps=decisions.steps,
        wrapping=details["wrapping"],
        **fields,
        **common_fields(run, warnings),
    )


def _measures(confirmation: Confirmation, variant: Mapping[str, Any]) -> dict[str, Any]:
    sides = finished(confirmation.chosen), finished(confirmation.baseline)
    ends = ([m.curve[-1] if (m := r.measures).curve else None for r in side] for side in sides)
    steps, decisions = (
        mean_interval(getattr(each.measures, name) for each in sides[0]).mean
        for name in ("env_steps", "decisions")
    )
    return {
        "final_gain": gain(next(ends), next(ends)),
        "greedy_gain": confirmation.evidence(by_greedy=True).gain if "explore" in variant else None,
        "stride": steps / decisions if steps and decisions else None,
    }


def _ends_lower(confirmation: Confirmation, final: Gain) -> str:
    rise = rise_of(curves_of(confirmation.baseline)) or 0.0
    if verdict(final) != "hurts" and (final.mean or 0) >= -_NOTABLE * rise:
        return ""
    ends = "ends" if verdict(final) == "hurts" else "may end"
    return f" It starts faster but {ends} lower: the gain at the end is {interval_in_words(final)}."


def _unconfirmed_advice(run: Run, runs: Sequence[Record]) -> dict[str, Any]:
    study, steps = run.header.study, run.decisions.steps or 0
    if run.decisions.variant:
        return {
            "advice": "more-seeds",
            "reason": "Confirm it on fresh seeds before you use it.",
            "next_command": command_line("tune", study, confirm="auto"),
        }
    by_variant = defaultdict(list)
    for each in runs:
        by_variant[each.labels.variant].append(each)
    has_learnt = any(rise_of(curves_of(each)) is not None for each in [runs, *by_variant.values()])
    if has_learnt and not runs_tie(runs):
        return {"advice": "keep-plain", "reason": "Keep the plain agent."}
    advice: Advice = "fewer-steps" if has_learnt else "more-steps"
    command = rerun_command("tune", study, advice, steps)
    return {"advice": advice, "reason": length_reason(advice, steps), "next_command": command}
