"""Decide what `tune` advises, from the runs that compared the two brackets' winners on fresh seeds.

The advice is "use" for the winner with strides, or "keep-plain". Where the runs can't decide, it
names the study to run next: "more-seeds", "more-steps" or "fewer-steps".
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from longstride.report.wording import interval_in_words
from longstride.runtime.folder import StoredStudy
from longstride.runtime.record import (
    AUC_AND_FINAL,
    Decisions,
    Record,
    curves_from_start,
    deployed_returns,
    finished,
)
from longstride.stats.advice import Evidence, advise, seeds_to_settle, smallest_useful_gain
from longstride.stats.curves import is_clearly_above, rise_of
from longstride.stats.intervals import measure_mean, without_none
from longstride.stats.verdicts import is_tie
from longstride.studies.commands import command_line
from longstride.studies.confirmation import Confirmation, confirmation_of
from longstride.studies.result import length_reason, reason_for, rerun_command
from longstride.tuning.recipe import name_of_settings

_FEWEST_FOR_A_TIE = 5  # the seeds that each side needs before a small gain counts as a tie
_TIME_FACTOR = 3  # A study that had no time to confirm is advised to take this many times as long.


def advice_of(run: StoredStudy) -> dict[str, Any]:
    """Decide the advice of a `tune` study, as the result's fields `advice` and `reason`.

    Where another study is needed, `next_command` is included too. The advice is None if there was
    no time for a race.
    """
    decisions, study = run.decisions, run.header.study
    if confirmation := confirmation_of(run, run.header.details["metric"]):
        return _advice_after_confirmation(confirmation, run)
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
    # No recipe with strides is left, so the only question is whether anything learnt at all.
    full_runs = [each for each in finished(run.records) if each.labels.steps == decisions.steps]
    by_recipe = defaultdict(list)
    for each in full_runs:
        by_recipe[each.labels.variant].append(each)
    if not any(rise_of(curves_from_start(each)) for each in [full_runs, *by_recipe.values()]):
        return _change_length(run, "more-steps")
    return _keep_plain(decisions, "")


def is_judged_by_greedy(decisions: Decisions, metric: str) -> bool:
    """Tell whether the winners must be compared by their greedy returns, not by their scores.

    That is so if the user chose a score other than `tune`'s default, and the winners explore
    differently, by their explorer or their learner. A score of training episodes would favour the
    one that explores less.
    """
    differs = (
        "explore" in (decisions.variant or {}) or decisions.learner != decisions.baseline_learner
    )
    return differs and metric != AUC_AND_FINAL


def _advice_after_confirmation(confirmation: Confirmation, run: StoredStudy) -> dict[str, Any]:
    """Return the advice for a study whose two winners were both trained on fresh seeds.

    It starts from the advice that any study would give. "use" stands only if the winner with
    strides also crashed no more often than the plain one, ended above its untrained return, and
    didn't end lower than the plain one by more than a standard error.
    """
    decisions, study, name = run.decisions, run.header.study, run.decisions.name or ""
    chosen, baseline = finished(confirmation.chosen), finished(confirmation.baseline)
    measured = confirmation.evidence(is_judged_by_greedy(decisions, confirmation.metric))
    # What counts as a useful gain must not depend on how badly an untrained agent does.
    evidence = dataclasses.replace(measured, rise=None)
    advice = advise(evidence)
    if advice in ("more-steps", "fewer-steps"):
        return _change_length(run, advice)
    fields = {
        "advice": advice,
        "reason": reason_for(advice, evidence, name, confirmation.speedup()),
    }
    if advice == "more-seeds" and _is_a_tie(evidence):
        return _keep_plain(decisions, f"the lead of {name} is within the noise between runs.")
    if advice == "more-seeds":
        seeds = seeds_to_settle(evidence)
        time = (
            {"time": round(study["time"] * seeds / confirmation.analysis.seeds)}
            if study["time"]
            else {}
        )
        return fields | {"next_command": command_line("tune", study, confirm=seeds, **time)}
    if advice != "use":
        return fields
    if sum(bool(each.error) for each in chosen) > sum(bool(each.error) for each in baseline):
        return _keep_plain(decisions, f"{name} crashed more often.")
    if evidence.deployed is None:
        return fields
    if not _has_learnt(chosen):
        reason = f"{name} ends no higher than it was untrained, so its gain is no learning."
        if _has_learnt(baseline):
            return _keep_plain(decisions, reason)
        return _change_length(run, "more-steps", f"{reason} ")
    errors = (
        measure_mean(without_none(deployed_returns(side))).error or 0 for side in (chosen, baseline)
    )
    if (evidence.deployed.mean or 0) < -math.hypot(*errors):
        by = interval_in_words(evidence.deployed)
        return _keep_plain(decisions, f"{name} starts faster but may end lower, by {by}.")
    return fields


def _is_a_tie(evidence: Evidence) -> bool:
    """Tell whether the gain of strides over the plain agent is too small to be worth more seeds.

    `evidence` holds both agents' scores on fresh seeds. A tie needs at least five seeds for each,
    since fewer may all miss a rare success.
    """
    is_small = (evidence.gain.mean or 0) < smallest_useful_gain(evidence)
    return is_small and len(evidence.scores) >= _FEWEST_FOR_A_TIE


def _has_learnt(records: Sequence[Record]) -> bool:
    """Tell whether these runs' trained agents earn clearly more than they did before training."""
    ends = without_none(each.measures.deployed_return for each in records)
    starts = without_none(each.measures.untrained_return for each in records)
    if not (len(ends) and len(starts)):
        return False
    # A few untrained agents may pick the right macro by luck, which hides the rise in the mean. So
    # it is also enough that every trained agent is as good as the best untrained one.
    is_more_reliable = ends.min() >= starts.max() and not is_tie(ends.mean(), starts.mean())
    return is_clearly_above(ends, starts) or (len(ends) > 2 and is_more_reliable)


def _keep_plain(decisions: Decisions, why: str) -> dict[str, Any]:
    """Return the advice "keep-plain". Its reason ends with `why`, or the tuned settings."""
    changes = name_of_settings(decisions.baseline_settings or {})
    ending = f": {why}" if why else f", with {changes}." if changes else "."
    return {"advice": "keep-plain", "reason": f"Keep the plain agent{ending}"}


def _change_length(run: StoredStudy, advice: Any, why: str = "") -> dict[str, Any]:
    """Return the advice to repeat a finished `tune` with longer or shorter runs, and its command.

    `advice` is "more-steps" or "fewer-steps". The reason starts with `why`, and goes on to say that
    the runs were too short or too long.
    """
    steps = run.decisions.steps or 0
    command = rerun_command("tune", run.header.study, advice, steps)
    return {"advice": advice, "reason": why + length_reason(advice, steps), "next_command": command}
