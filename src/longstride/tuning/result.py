"""The result of `tune`: the advised agent, what it scores, and where its gain came from."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from longstride.learners import LEARNERS, learner_kind
from longstride.report.tables import GainRow
from longstride.report.wording import interval_in_words, number
from longstride.runtime.folder import Run
from longstride.runtime.record import (
    SOONER_OR_HIGHER,
    Record,
    curves_from_start,
    finished,
    with_role,
)
from longstride.stats.advice import STEP_FACTOR, Advice
from longstride.stats.curves import is_above, is_still_rising, rise_of
from longstride.stats.intervals import mean_interval, present
from longstride.stats.verdicts import Gain, gain, is_tie
from longstride.studies.commands import command_line
from longstride.studies.confirmation import ROLES, Confirmation, ConfirmedResult, confirmation_of
from longstride.studies.result import common_fields, length_reason, rerun_command, train_command
from longstride.tuning.candidates import PLAIN_NAME
from longstride.tuning.old_portfolio import name_of_settings
from longstride.variant import VariantTable

_NOTABLE = 0.05  # of the plain agent's rise
_SAME_SHARE = 0.9  # of the plain agent's explore share


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuneResult(ConfirmedResult):
    variant: dict[str, Any] | None  # None if the plain agent won, or none is chosen yet
    name: str | None  # of what won
    steps: int | None  # of a run
    # Mean returns of evaluation episodes, after training and before it.
    score: float | None = None  # of the advised side, on fresh seeds
    baseline_score: float | None = None  # of the tuned plain agent, on fresh seeds
    default_score: float | None = None  # of the pilot's plain agent
    untrained_score: float | None = None  # of the advised side
    settings: dict[str, Any]  # all that the advised side was trained with
    tuned_settings: dict[str, Any]  # those that the race changed
    agent: str | None = None  # the trial that `load_agent` opens
    still_improving: bool = False
    sb3_command: str | None = None  # confirms the variant with Stable-Baselines3's nearest learner
    final_gain: Gain | None = None  # at the end of the curve
    greedy_gain: Gain | None = None  # where the variant has another explorer
    stride: float | None = None  # the variant's primitive steps a decision
    wrapping: dict[str, Any]  # what `wrap` needs beside the variant

    def sentence(self) -> str:
        if self.name is None:
            return f"The tuning of {self.subject} has not chosen a variant yet."
        if self.variant is None and self.advice == "more-steps":
            return f"Runs of {self.steps:,} steps are too short to tune {self.subject}."
        if self.variant is None:
            return f"No variant that was tried beat the plain agent for {self.subject}."
        claim = self.claim(self.name, PLAIN_NAME)
        if self.gain and self.gain.metric == "auc":
            claim += f" Scores are the mean of the learning curve, over {self.steps:,} steps."
        elif self.gain and self.gain.metric == SOONER_OR_HIGHER:
            claim += " That is the mean of two gains in evaluation: over training, and at its end."
        if self.greedy_gain and self.gain and self.gain.metric != SOONER_OR_HIGHER:
            claim += f" The greedy policy's gain is {interval_in_words(self.greedy_gain)}."
        return claim

    def split(self) -> list[tuple[str, float]]:
        """List the evaluation returns that show where the advised agent's came from."""
        changes = name_of_settings(self.tuned_settings)
        scores = [
            ("untrained", self.untrained_score),
            ("with the default settings, in the race", self.default_score),
            (f"with {changes}" if changes else "with those, on fresh seeds", self.baseline_score),
            (f"and with {self.name}", self.score if self.advice == "use" else None),
        ]
        known = [(name, score) for name, score in scores if score is not None]
        unseen = 1e-4 * max((abs(score) for _, score in known), default=0)
        return [(name, score if abs(score) > unseen else 0.0) for name, score in known]

    def lines(self) -> list[str]:
        lines = super().lines()
        if split := self.split():
            rows = [f"  {number(score):>8}  {name}" for name, score in split]
            lines = [f"Mean evaluation return after {self.steps:,} steps:", *rows, *lines]
        if self.sb3_command:
            lines.append(f"To confirm it with Stable-Baselines3: {self.sb3_command}")
        if self.agent and self.folder:
            lines.append(f"Agent:  longstride.load_agent({str(self.folder)!r})")
        if self.finished and self.folder:
            lines.append(f"Recipe: {self.folder / 'train.py'}")
        return lines

    def gain_rows(self) -> list[GainRow]:
        return self.rows_of(self.name or "", PLAIN_NAME, self.greedy_gain)


def is_judged_by_greedy(
    variant: Mapping[str, Any], name: str, runs: Sequence[Record], metric: str
) -> bool:
    """Tell whether a score of training can't be trusted, since exploring less would raise it.

    That is so where the variant is only an explorer, or where it explored less than the plain agent
    in the `runs` that chose it, as it does when short episodes cut its periods off.
    """
    if "explore" not in variant or metric == SOONER_OR_HIGHER:
        return False
    own, plain = (
        mean_interval(r.measures.explore_share for r in runs if r.labels.variant == each).mean
        for each in (name, PLAIN_NAME)
    )
    return len(variant) == 1 or (own or 0) < _SAME_SHARE * (plain or 0)


def choosing_runs(run: Run) -> list[Record]:
    """Return the runs of full length that chose the settings and the variant."""
    choosing = (each for each in finished(run.records) if each.labels.role not in ROLES)
    return [each for each in choosing if each.labels.steps == run.decisions.steps]


def tuned_plain_runs(run: Run) -> list[Record]:
    """Return those of the choosing runs that had the chosen settings, and no variant."""
    name = name_of_settings(run.decisions.settings or {}) or PLAIN_NAME
    return [
        each
        for each in choosing_runs(run)
        if each.labels.variant == (PLAIN_NAME if each.labels.role == "search" else name)
        if each.labels.batch != 0 or each.labels.role == "search"  # A heat keeps no weights.
    ]


def read(run: Run) -> TuneResult:
    decisions, details = run.decisions, run.header.details
    variant, tuned = decisions.variant or {}, decisions.settings or {}
    fields: dict[str, Any] = {}
    warnings: list[str] = []
    if confirmation := confirmation_of(run, details["metric"]):
        fields, warnings = _confirmed(run, confirmation), confirmation.attempt_warnings()
    elif decisions.finished:
        fields = _unconfirmed(run)
    advised = variant if fields.get("advice") == "use" else {}
    if decisions.finished:
        fields |= _handed_over(run, advised, fields)
    settings = details["used"][run.header.identity.fixed["learner"]] | tuned
    is_by_step = settings["discount"] == "step"
    return TuneResult(
        variant=variant or None,
        name=decisions.name,
        steps=decisions.steps,
        default_score=_mean("deployed_return", with_role(choosing_runs(run), "pilot")),
        settings=settings | advised.get("settings", {}),
        tuned_settings=tuned,
        wrapping=details["wrapping"] | ({"gamma": settings["gamma"]} if is_by_step else {}),
        **fields,
        **common_fields(run, warnings),
    )


def _confirmed(run: Run, confirmation: Confirmation) -> dict[str, Any]:
    variant, name = run.decisions.variant or {}, run.decisions.name or ""
    by_greedy = is_judged_by_greedy(variant, name, choosing_runs(run), confirmation.metric)
    fields = confirmation.fields() | confirmation.advice_fields(run, name, by_greedy)
    chosen, baseline = finished(confirmation.chosen), finished(confirmation.baseline)
    ends = [
        [m.curve[-1] if (m := r.measures).curve else None for r in side]
        for side in (chosen, baseline)
    ]
    steps, decisions = _mean("env_steps", chosen), _mean("decisions", chosen)
    fields |= {
        "final_gain": gain(ends[0], ends[1]),
        "greedy_gain": confirmation.evidence(by_greedy=True).gain if "explore" in variant else None,
        "stride": steps / decisions if steps and decisions else None,
    }
    if fields.get("advice") != "use" or (deployed := fields["deployed_gain"]) is None:
        return fields
    if not _has_learnt(chosen):
        reason = f"{name} ends no higher than it was untrained, so its gain is no learning."
        if _has_learnt(baseline):
            return fields | {"advice": "keep-plain", "reason": f"Keep the plain agent: {reason}"}
        return fields | _too_short(run, f"{reason} ")
    rise = (_mean("deployed_return", baseline) or 0) - (_mean("untrained_return", baseline) or 0)
    if deployed.mean < -_NOTABLE * max(rise, 0):
        reason = f"{name} starts faster but may end lower, by {interval_in_words(deployed)}."
        return fields | {"advice": "keep-plain", "reason": f"Keep the plain agent: {reason}"}
    return fields


def _unconfirmed(run: Run) -> dict[str, Any]:
    if run.decisions.variant:
        return {
            "advice": "more-seeds",
            "reason": "Confirm it on fresh seeds before you use it.",
            "next_command": command_line("tune", run.header.study, confirm="auto"),
        }
    by_variant = defaultdict(list)
    for each in (runs := [*choosing_runs(run), *with_role(run.records, "baseline")]):
        by_variant[each.labels.variant].append(each)
    if not any(rise_of(curves_from_start(each)) for each in [runs, *by_variant.values()]):
        return _too_short(run)
    changes = name_of_settings(run.decisions.settings or {})
    return {
        "advice": "keep-plain",
        "reason": f"Keep the plain agent{changes and f', with {changes}'}.",
    }


def _too_short(run: Run, why: str = "") -> dict[str, Any]:
    advice: Advice = "more-steps"
    steps = run.decisions.steps or 0
    command = rerun_command("tune", run.header.study, advice, steps)
    return {"advice": advice, "reason": why + length_reason(advice, steps), "next_command": command}


def _handed_over(run: Run, advised: VariantTable, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields about the advised side. Its scores never come from runs that chose it."""
    details, steps = run.header.details, run.decisions.steps or 0
    study = run.header.study | {"env_args": details.get("env_args", run.header.study["env_args"])}
    side = with_role(run.records, "confirm" if advised else "baseline")
    trained = [e for e in side or tuned_plain_runs(run) if e.measures.deployed_return is not None]
    best = max(trained, key=lambda each: each.measures.deployed_return or 0, default=None)
    found: dict[str, Any] = {
        "score": _mean("deployed_return", side),
        "baseline_score": _mean("deployed_return", with_role(run.records, "baseline")),
        "untrained_score": _mean("untrained_return", side),
        "agent": best.key if best and best.labels.learner in LEARNERS else None,
        "still_improving": bool(trained) and is_still_rising(curves_from_start(side)),
    }
    if fields["advice"] not in ("use", "keep-plain"):
        return found
    if found["still_improving"]:
        steps *= STEP_FACTOR
        found["reason"] = (
            f"{fields['reason']} It was still improving at the end, so train it for longer."
        )
    given = study["settings"] if study.get("settings_file") else details.get("given")
    settings = (study["settings"] if given is None else given) | (run.decisions.settings or {})
    found["next_command"] = train_command(study, advised, steps=steps, settings=settings)
    nearest = learner_kind(run.header.identity.fixed["learner"]).nearest_sb3
    if nearest and details["wrapping"].get("action_masks"):
        nearest = "sb3:MaskablePPO"
    if nearest and "explore" in advised and not learner_kind(nearest).takes_explorer:
        nearest = None
    is_ours = "novelty" in advised.get("settings", {})
    if advised and nearest and not is_ours:
        others = {"seed": None, "settings": {"score": "evaluation"}, "envs": [study["env"]]}
        changes = {"learner": [nearest], "variants": [advised], "steps": run.decisions.steps}
        found["sb3_command"] = command_line(
            "compare", {**study, **others, "scale": None}, **changes
        )
    return found


def _has_learnt(records: Sequence[Record]) -> bool:
    ends, starts = (
        present(getattr(each.measures, name) for each in records)
        for name in ("deployed_return", "untrained_return")
    )
    if not (len(ends) and len(starts)):
        return False
    # A few untrained agents may pick the right macro by luck, where all the trained ones do.
    is_surer = ends.min() >= starts.max() and not is_tie(ends.mean(), starts.mean())
    return is_above(ends, starts) or (len(ends) > 2 and is_surer)


def _mean(measure: str, records: Sequence[Record]) -> float | None:
    return mean_interval(getattr(each.measures, measure) for each in records).mean
