"""Decide what `tune` advises, from the runs that confirmed its choice."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from longstride.report.wording import interval_in_words
from longstride.runtime.folder import Run
from longstride.runtime.record import (
    SOONER_OR_HIGHER,
    Decisions,
    Record,
    curves_from_start,
    deployed_returns,
    finished,
)
from longstride.stats.advice import Evidence, advise, seeds_to_settle, smallest_useful_gain
from longstride.stats.curves import is_above, rise_of
from longstride.stats.intervals import measure_mean, present
from longstride.stats.verdicts import is_tie
from longstride.studies.commands import command_line
from longstride.studies.confirmation import Confirmation, confirmation_of
from longstride.studies.result import length_reason, reason_for, rerun_command
from longstride.tuning.recipe import name_of_settings

_FEWEST_FOR_A_TIE = 5  # seeds a side
_TIME_FACTOR = 3  # for a study that had no time to confirm its choice


def advice_of(run: Run) -> dict[str, Any]:
    """Return the advice and its reason. Where another study is needed, return its command too."""
    decisions, study = run.decisions, run.header.study
    if confirmation := confirmation_of(run, run.header.details["metric"]):
        return _after(confirmation, run)
    if decisions.learner is None:
        reason = "The time was too short for a race, so one agent was trained for all of it."
        return {"advice": None, "reason": reason}
    if decisions.variant:
        time = {"time": _TIME_FACTOR * study["time"]} if study["time"] and study["confirm"] else {}
        return {
            "advice": "more-seeds",
            "reason": "Confirm it on fresh seeds before you use it.",
            "next_command": command_line("tune", study, confirm="auto", **time),
        }
    whole = [each for each in finished(run.records) if each.labels.steps == decisions.steps]
    by_recipe = defaultdict(list)
    for each in whole:
        by_recipe[each.labels.variant].append(each)
    if not any(rise_of(curves_from_start(each)) for each in [whole, *by_recipe.values()]):
        return _other_length(run, "more-steps")
    return _keep_plain(decisions, "")


def is_judged_by_greedy(decisions: Decisions, metric: str) -> bool:
    """Tell whether a score of training episodes is unfair, since the sides explore differently."""
    differs = (
        "explore" in (decisions.variant or {}) or decisions.learner != decisions.baseline_learner
    )
    return differs and metric != SOONER_OR_HIGHER


def _after(confirmation: Confirmation, run: Run) -> dict[str, Any]:
    decisions, study, name = run.decisions, run.header.study, run.decisions.name or ""
    chosen, baseline = finished(confirmation.chosen), finished(confirmation.baseline)
    measured = confirmation.evidence(is_judged_by_greedy(decisions, confirmation.metric))
    # What counts as a useful gain must not depend on how badly an untrained agent does.
    advice = advise(evidence := dataclasses.replace(measured, rise=None))
    if advice in ("more-steps", "fewer-steps"):
        return _other_length(run, advice)
    found = {"advice": advice, "reason": reason_for(advice, evidence, name, confirmation.speedup())}
    if advice == "more-seeds" and _is_a_tie(evidence):
        return _keep_plain(decisions, f"the lead of {name} is within the noise between runs.")
    if advice == "more-seeds":
        seeds = seeds_to_settle(evidence)
        time = (
            {"time": round(study["time"] * seeds / confirmation.analysis.seeds)}
            if study["time"]
            else {}
        )
        return found | {"next_command": command_line("tune", study, confirm=seeds, **time)}
    if advice != "use":
        return found
    if sum(bool(each.error) for each in chosen) > sum(bool(each.error) for each in baseline):
        return _keep_plain(decisions, f"{name} crashed more often.")
    if evidence.deployed is None:
        return found
    if not has_learnt(chosen):
        reason = f"{name} ends no higher than it was untrained, so its gain is no learning."
        if has_learnt(baseline):
            return _keep_plain(decisions, reason)
        return _other_length(run, "more-steps", f"{reason} ")
    errors = (
        measure_mean(present(deployed_returns(side))).error or 0 for side in (chosen, baseline)
    )
    if (evidence.deployed.mean or 0) < -math.hypot(*errors):
        by = interval_in_words(evidence.deployed)
        return _keep_plain(decisions, f"{name} starts faster but may end lower, by {by}.")
    return found


def _is_a_tie(evidence: Evidence) -> bool:
    """Tell whether the gain is too small, beside the noise between runs, to be worth more seeds.

    A few seeds can't tell, since a success may be rare.
    """
    is_small = (evidence.gain.mean or 0) < smallest_useful_gain(evidence)
    return is_small and len(evidence.scores) >= _FEWEST_FOR_A_TIE


def has_learnt(records: Sequence[Record]) -> bool:
    """Tell whether these runs ended clearly above their untrained returns."""
    ends = present(each.measures.deployed_return for each in records)
    starts = present(each.measures.untrained_return for each in records)
    if not (len(ends) and len(starts)):
        return False
    # A few untrained agents may pick the right macro by luck, where all the trained ones do.
    is_surer = ends.min() >= starts.max() and not is_tie(ends.mean(), starts.mean())
    return is_above(ends, starts) or (len(ends) > 2 and is_surer)


def _keep_plain(decisions: Decisions, why: str) -> dict[str, Any]:
    changes = name_of_settings(decisions.baseline_settings or {})
    ending = f": {why}" if why else f", with {changes}." if changes else "."
    return {"advice": "keep-plain", "reason": f"Keep the plain agent{ending}"}


def _other_length(run: Run, advice: Any, why: str = "") -> dict[str, Any]:
    steps = run.decisions.steps or 0
    command = rerun_command("tune", run.header.study, advice, steps)
    return {"advice": advice, "reason": why + length_reason(advice, steps), "next_command": command}
