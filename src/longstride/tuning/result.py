"""The result of `tune`: the agent, what it scores, and what strides added to the best plain one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from longstride.learners import learner_kind
from longstride.report.tables import GainRow
from longstride.report.wording import interval_in_words, number
from longstride.runtime.folder import Run
from longstride.runtime.record import (
    SOONER_OR_HIGHER,
    Measures,
    Record,
    curves_from_start,
    finished,
    with_role,
)
from longstride.stats.advice import STEP_FACTOR
from longstride.stats.curves import is_still_rising
from longstride.stats.intervals import mean_interval, measure_mean, present
from longstride.stats.verdicts import Gain, gain, is_tie
from longstride.studies.commands import command_line
from longstride.studies.confirmation import Confirmation, ConfirmedResult, confirmation_of
from longstride.studies.result import common_fields, train_command
from longstride.tuning.advice import advice_of
from longstride.tuning.migration import migrated
from longstride.tuning.recipe import PLAIN_NAME, name_of_settings
from longstride.variant import VariantTable

_CLEARLY = 2  # standard errors


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuneResult(ConfirmedResult):
    # The winner of the bracket with strides, whether or not it is advised.
    variant: dict[str, Any] | None  # None if there is none
    name: str | None
    variant_learner: str | None
    steps: int | None  # of a run
    # The advised side, and the best plain agent.
    learner: str | None
    settings: dict[str, Any]  # all that it was trained with
    tuned_settings: dict[str, Any]  # those that the race changed
    baseline_learner: str | None
    baseline_settings: dict[str, Any]  # those that the race changed
    # Mean returns of evaluation episodes, after training and before it.
    score: float | None = None  # of the advised side, on fresh seeds
    baseline_score: float | None = None  # of the best plain agent, on fresh seeds
    variant_score: float | None = None  # of the best with strides, on fresh seeds
    default_score: float | None = None  # of the first plain entry, in the race
    untrained_score: float | None = None  # of the advised side
    # The agent that `load_agent` opens.
    agent: str | None = None  # its trial
    agent_steps: int | None = None
    agent_score: float | None = None  # on episodes that took no part in choosing it
    still_improving: bool = False
    shortfalls: tuple[str, ...] = ()  # the reasons to call it poor, in words
    continue_command: str | None = dataclasses.field(default=None, compare=False)
    sb3_command: str | None = None  # confirms the variant with Stable-Baselines3's nearest learner
    final_gain: Gain | None = None  # at the end of the curve
    greedy_gain: Gain | None = None  # where the variant has another explorer
    stride: float | None = None  # the variant's primitive steps a decision
    wrapping: dict[str, Any]  # what `wrap` needs beside the variant

    def sentence(self) -> str:
        if self.name is None:
            return f"The tuning of {self.subject} has not chosen a variant yet."
        if self.variant_learner is None:
            return f"Nothing was compared for {self.subject}."
        if self.advice == "more-steps" and self.verdict != "helps":
            return f"Runs of {self.steps:,} steps are too short to tune {self.subject}."
        if self.variant is None:
            return f"No variant that was tried beat the plain agent for {self.subject}."
        claim = self.claim(self.name, "the best plain agent")
        if self.gain and self.gain.metric == "auc":
            claim += f" Scores are the mean of the learning curve, over {self.steps:,} steps."
        elif self.gain and self.gain.metric == SOONER_OR_HIGHER:
            claim += " That is the mean of two gains in evaluation: over training, and at its end."
        if self.greedy_gain and self.gain and self.gain.metric != SOONER_OR_HIGHER:
            claim += f" The greedy policy's gain is {interval_in_words(self.greedy_gain)}."
        return claim

    def returns(self) -> list[tuple[str, float]]:
        """List the mean returns of both sides, on seeds that took no part in choosing them."""
        changes = name_of_settings(self.baseline_settings)
        scores = [
            ("untrained", self.untrained_score),
            (
                f"the best plain agent: {self.baseline_learner}{changes and f' ({changes})'}",
                self.baseline_score,
            ),
            (f"the best with strides: {self.variant_learner} with {self.name}", self.variant_score),
        ]
        known = [(name, score) for name, score in scores if score is not None]
        unseen = 1e-4 * max((abs(score) for _, score in known), default=0)
        return [(name, score if abs(score) > unseen else 0.0) for name, score in known]

    def agent_sentence(self) -> str:
        """Say what the handed-over agent earns, and whether that is poor."""
        if self.agent_score is None:
            return " ".join(self.shortfalls)
        strides = f" with {self.name}" if self.advice == "use" else ""
        earns = f"earns {number(self.agent_score)} after {self.agent_steps:,} steps"
        return " ".join([f"Your agent, {self.learner}{strides}, {earns}.", *self.shortfalls])

    def lines(self) -> list[str]:
        lines = []
        if returns := self.returns():
            lines.append(f"Mean return on fresh seeds, after {self.steps:,} steps:")
            lines += [f"  {number(score):>8}  {name}" for name, score in returns]
        lines += filter(None, [self.sentence(), self.reason, self.agent_sentence()])
        if self.next_command:
            lines.append(f"Next:   {self.command()}")
        if self.shortfalls and self.continue_command not in (None, self.next_command):
            lines.append(f"To train this agent for longer: {self.continue_command}")
        if self.sb3_command:
            lines.append(f"To confirm it with Stable-Baselines3: {self.sb3_command}")
        if self.agent and self.folder:
            lines.append(f"Agent:  longstride.load_agent({str(self.folder)!r})")
        if self.finished and self.folder:
            lines.append(f"Recipe: {self.folder / 'train.py'}")
        return lines

    def gain_rows(self) -> list[GainRow]:
        rows = self.rows_of(self.name or "", PLAIN_NAME, self.greedy_gain)
        learners = self.baseline_learner, self.variant_learner
        return [row._replace(learner=each or "") for row, each in zip(rows, learners, strict=False)]


def read(run: Run) -> TuneResult:
    run = migrated(run)
    decisions, details = run.decisions, run.header.details
    fields: dict[str, Any] = advice_of(run) if decisions.finished else {}
    warnings: list[str] = []
    if confirmation := confirmation_of(run, details["metric"]):
        fields |= _gains(confirmation, decisions.variant or {})
        warnings = confirmation.attempt_warnings()
    is_used = fields.get("advice") == "use"
    advised = (decisions.variant or {}) if is_used else {}
    learner = decisions.learner if is_used else decisions.baseline_learner
    tuned = (decisions.settings if is_used else decisions.baseline_settings) or {}
    learner_so_far = learner or next(iter(details["used"]))
    settings = details["used"][learner_so_far] | tuned
    if decisions.finished:
        side = with_role(run.records, "confirm" if is_used else "baseline")
        fields |= _scores(run, side) | _agent(run, side)
        fields |= _commands(run, fields, learner_so_far, tuned, advised)
    gamma = {"gamma": settings["gamma"]} if settings["discount"] == "step" else {}
    return TuneResult(
        variant=decisions.variant or None,
        name=decisions.name,
        variant_learner=decisions.learner,
        steps=decisions.steps,
        learner=learner,
        settings=settings | advised.get("settings", {}),
        tuned_settings=tuned,
        baseline_learner=decisions.baseline_learner,
        baseline_settings=decisions.baseline_settings or {},
        default_score=_mean(
            "deployed_return", [e for e in run.records if e.key in decisions.default_trials]
        ),
        wrapping=details["wrappings"][learner_so_far] | gamma,
        **fields,
        **common_fields(run, warnings),
    )


def _gains(confirmation: Confirmation, variant: VariantTable) -> dict[str, Any]:
    chosen, baseline = finished(confirmation.chosen), finished(confirmation.baseline)
    ends = [
        [m.curve[-1] if (m := r.measures).curve else None for r in side]
        for side in (chosen, baseline)
    ]
    steps, decisions = _mean("env_steps", chosen), _mean("decisions", chosen)
    return confirmation.fields() | {
        "speedup": confirmation.speedup(),
        "final_gain": gain(ends[0], ends[1]),
        "greedy_gain": confirmation.evidence(by_greedy=True).gain if "explore" in variant else None,
        "stride": steps / decisions if steps and decisions else None,
    }


def _scores(run: Run, side: Sequence[Record]) -> dict[str, Any]:
    """Return the mean returns on fresh seeds. None of them comes from a run that chose a side."""
    return {
        "score": _mean("deployed_return", side),
        "baseline_score": _mean("deployed_return", with_role(run.records, "baseline")),
        "variant_score": _mean("deployed_return", with_role(run.records, "confirm")),
        "untrained_score": _mean("untrained_return", side),
    }


def _agent(run: Run, side: Sequence[Record]) -> dict[str, Any]:
    """Return the fields about the handed-over agent, with the reasons to call it poor."""
    agent = next((each for each in run.records if each.key == run.decisions.agent), None)
    scored = next((e.measures for e in with_role(run.records, "agent's score")), Measures())
    is_alone = agent is not None and (agent.labels.role == "agent" or not side)
    runs = [agent] if agent and is_alone else side
    has_agents = any(each.measures.deployed_return is not None for each in runs)
    is_rising = has_agents and is_still_rising(curves_from_start(runs))
    shortfalls = ["It was still improving at the end."] * is_rising
    if agent and (score := scored.deployed_return) is not None:
        untrained = _mean("untrained_return", [agent, *side]) or 0
        error = measure_mean(present(each for _, each in scored.deployed_episodes)).error or 0
        threshold = run.header.details["reward_threshold"]
        if score <= untrained + _CLEARLY * error or is_tie(score, untrained):
            shortfalls.insert(0, f"That is no better than untrained, at {number(untrained)}.")
        elif threshold is not None and score < threshold:
            solved = f"the {number(threshold)} at which the environment counts as solved"
            shortfalls.insert(0, f"That is below {solved}.")
    return {
        "agent": agent and agent.key,
        "agent_steps": agent and agent.measures.env_steps,
        "agent_score": scored.deployed_return,
        "still_improving": is_rising,
        "shortfalls": tuple(shortfalls),
    }


def _commands(
    run: Run, fields: Mapping[str, Any], learner: str, tuned: dict[str, Any], advised: VariantTable
) -> dict[str, Any]:
    """Return the commands that train the agent on, train it again, and test it elsewhere."""
    details, steps, found = run.header.details, run.decisions.steps or 0, dict[str, Any]()
    study = run.header.study | {"env_args": details.get("env_args", run.header.study["env_args"])}
    study |= {"time": None, "learner": learner}
    if fields["agent_score"] is not None and fields["agent_steps"]:
        further = {
            "continue_from": str(run.folder.path),
            "steps": (STEP_FACTOR - 1) * fields["agent_steps"],
        }
        found["continue_command"] = command_line("train", {"env": study["env"]}, **further)
    if "next_command" in fields:  # Another study has to come first.
        return found
    given = study["settings"] if study.get("settings_file") else details["givens"][learner]
    settings = (study["settings"] if given is None else given) | tuned
    longer = STEP_FACTOR * steps if fields["shortfalls"] else steps
    again = train_command(study, advised, steps=longer, settings=settings)
    found["next_command"] = found.get("continue_command", again) if fields["shortfalls"] else again
    if nearest := advised and _nearest_sb3(learner, advised, details["wrappings"][learner]):
        others = {"seed": None, "settings": {"score": "evaluation"}, "envs": [study["env"]]}
        changes = {"learner": [nearest], "variants": [advised], "steps": steps}
        found["sb3_command"] = command_line(
            "compare", {**study, **others, "scale": None}, **changes
        )
    return found


def _nearest_sb3(learner: str, variant: VariantTable, wrapping: Mapping[str, Any]) -> str | None:
    """Return Stable-Baselines3's nearest learner, if that can take the variant."""
    nearest = learner_kind(learner).nearest_sb3
    if nearest and wrapping.get("action_masks"):
        nearest = "sb3:MaskablePPO"
    if nearest is None or "novelty" in variant.get("settings", {}):
        return None
    return nearest if "explore" not in variant or learner_kind(nearest).takes_explorer else None


def _mean(measure: str, records: Sequence[Record]) -> float | None:
    return mean_interval(getattr(each.measures, measure) for each in records).mean
