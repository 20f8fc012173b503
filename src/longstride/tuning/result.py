"""The result of `tune`: its agent, that agent's return, and what strides added.

The two "sides" are the winners of the plain bracket and of the bracket with strides. The advised
side is the one with strides if the advice is "use", and otherwise the plain one.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from longstride.learners import learner_kind
from longstride.report.glossary import score_in_words
from longstride.report.tables import GainRow
from longstride.report.wording import brief, interval_in_words, number, paragraph
from longstride.runtime.folder import StoredStudy
from longstride.runtime.record import (
    AUC_AND_FINAL,
    Measures,
    Record,
    curves_from_start,
    finished,
    score_by,
    with_role,
)
from longstride.stats.advice import STEP_FACTOR
from longstride.stats.curves import is_still_rising
from longstride.stats.intervals import mean_interval
from longstride.stats.verdicts import Gain, gain
from longstride.studies.commands import command_line, quoted
from longstride.studies.confirmation import Confirmation, ConfirmedResult, confirmation_of
from longstride.studies.result import common_fields, glossary_lines, train_command, uses_of_agent
from longstride.tuning.advice import advice_of
from longstride.tuning.migration import migrated
from longstride.tuning.recipe import PLAIN_NAME
from longstride.tuning.shortfall import shortfall
from longstride.variant import VariantTable

# An agent with more than this many times a run's steps was trained further. A run's last rollout
# can overshoot its steps, but not by so much.
_LONGER = 1.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuneResult(ConfirmedResult):
    """The result of `tune`: the agent, how it was trained, and what strides added.

    `load_agent`, `export` and `wrap` accept it. The inherited `gain` and `verdict` compare the best
    recipe with strides against the best plain one, on fresh seeds. `advice` says which of the two
    to use.
    """

    # The winner of the bracket with strides, whether or not it is advised.
    variant: dict[str, Any] | None  # its strides, as in a variant file; None without such a winner
    name: str | None  # its strides in words
    variant_learner: str | None
    steps: int | None  # the primitive steps of each whole run
    # The advised side.
    learner: str | None
    settings: dict[str, Any]  # all the settings that it was trained with
    tuned_settings: dict[str, Any]  # the settings that the race changed
    # The winner of the plain bracket.
    baseline_learner: str | None
    baseline_settings: dict[str, Any]  # the settings that the race changed
    # Mean returns of evaluation episodes, after training and before it.
    score: float | None = None  # of the advised side, on fresh seeds
    baseline_score: float | None = None  # of the best plain agent, on fresh seeds
    variant_score: float | None = None  # of the best with strides, on fresh seeds
    default_score: float | None = None  # of the first plain entry, in the race
    untrained_score: float | None = None  # of the advised side
    # The best plain agent's score on each fresh seed, even if nothing was compared with it.
    plain_scores: tuple[float | None, ...] = ()
    # The agent that `load_agent` opens.
    agent: str | None = None  # the key of its trial
    agent_steps: int | None = None  # the primitive steps that it was trained for
    agent_score: float | None = None  # its mean return on episodes that took no part in choosing it
    still_improving: bool = False  # whether the learning curve was still rising at its end
    shortfalls: tuple[str, ...] = ()  # a sentence for each reason to think that it is poor
    # The command that trains it for longer.
    continue_command: str | None = dataclasses.field(default=None, compare=False)
    # More about the winner with strides.
    sb3_command: str | None = None  # the command that tests its variant with Stable-Baselines3
    final_gain: Gain | None = None  # its gain at the last point of the learning curve
    greedy_gain: Gain | None = None  # its greedy policy's gain, if it has an explorer
    stride: float | None = None  # its mean number of primitive steps in a decision
    wrapping: dict[str, Any]  # what `wrap` needs besides the variant, such as the preprocessing

    def sentence(self) -> str:
        """State by how much strides beat the best plain agent, or why that is unknown."""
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
        elif self.gain and self.gain.metric == AUC_AND_FINAL:
            claim += " That is the mean of two gains in evaluation: over training, and at its end."
        if self.greedy_gain and self.gain and self.gain.metric != AUC_AND_FINAL:
            claim += f" The greedy policy's gain is {interval_in_words(self.greedy_gain)}."
        return claim

    def readable(self, text: str) -> str:
        """Return `text` with "the macro" put before a variant's name that only lists actions.

        Very long words, such as long macros, are also shortened.
        """
        if self.name and "macro" in (self.variant or {}) and not self.name.startswith("holds:"):
            kind = "macros" if "+" in self.name else "macro"
            text = re.sub(rf"(?<!\S)(?={re.escape(self.name)}(?!\w))", f"the {kind} ", text)
        return brief(text)

    def returns(self) -> list[tuple[str, float, bool]]:
        """Return the summary's table, as rows of (label, mean return, whether it is chosen).

        The rows are the untrained agent, the best plain agent and the best with strides, as far as
        each has a return. A return that is negligible beside the largest is given as 0.
        """
        history = self.baseline_settings.get("history", 1)
        plain = f"{self.baseline_learner}" + (f" (history={history})" if history > 1 else "")
        strided = self.readable(f"{self.variant_learner} with {self.name}")
        is_used = self.advice == "use"
        sides = [
            ("untrained", self.untrained_score, False),
            (f"the best plain agent: {plain}", self.baseline_score, not is_used),
            (f"the best with strides: {strided}", self.variant_score, is_used),
        ]
        known = [(name, score, is_chosen) for name, score, is_chosen in sides if score is not None]
        negligible = 1e-4 * max((abs(score) for _, score, _ in known), default=0)
        return [
            (name, x if abs(x) > negligible else 0.0, is_chosen) for name, x, is_chosen in known
        ]

    def agent_sentence(self) -> str:
        """Return the text on the agent's mean return, and any reasons to think it poor."""
        if self.agent_score is None:
            return " ".join(self.shortfalls)
        name = (
            f"{self.learner} with {self.name}" if self.advice == "use" else f"plain {self.learner}"
        )
        earns = f"earns {number(self.agent_score)} an episode after {self.agent_steps:,} steps"
        return " ".join(
            [f"Your agent, {self.readable(name)}, {earns} of training.", *self.shortfalls]
        )

    def strides_sentence(self) -> str:
        """Return the text on whether strides helped, by how much, and what a score measures."""
        if self.gain is None or self.gain.low is None or self.advice is None:
            return self.readable(self.sentence())
        if self.advice == "more-steps":
            return "The runs were too short to tell what strides add."
        openings = {"use": "Strides helped.", "keep-plain": "Strides added nothing worth using."}
        sentences = [
            openings.get(self.advice, "It is not clear yet what strides add."),
            f"Their gain in score over the best plain agent is {interval_in_words(self.gain)}.",
            score_in_words(self.gain.metric),
        ]
        if self.greedy_gain and self.gain.metric != AUC_AND_FINAL:
            sentences.append(f"The greedy policy's gain is {interval_in_words(self.greedy_gain)}.")
        return " ".join(sentences)

    def why_the_agent_differs(self) -> str:
        """Return a sentence on why the agent's return differs from the advised side's mean.

        It is empty if the two numbers print the same, or if either is unknown.
        """
        if None in (self.agent_score, self.score) or number(self.agent_score) == number(self.score):
            return ""
        is_longer = (self.agent_steps or 0) > _LONGER * (self.steps or 0)
        return (
            f"Your agent's {number(self.agent_score)} differs from its side's mean of "
            f"{number(self.score)} because it is the best of those runs, "
            f"{'trained on and then ' if is_longer else ''}scored on new episodes."
        )

    def next_steps(self) -> dict[str, str]:
        """Return the commands and code to run next, by their purpose, the most useful first."""
        steps: dict[str, str | None] = {}
        if is_unsettled := self.advice not in ("use", "keep-plain", None):
            steps["Settle what strides add"] = self.command()
        if self.shortfalls:
            steps["Train it for longer"] = self.continue_command
        if self.agent:
            steps |= uses_of_agent(self.folder, self.learner)
        if not is_unsettled and self.next_command != self.continue_command:
            steps["Train it again"] = self.command()
        if self.finished and self.folder:
            steps["Train it again from a script"] = (
                f"python {quoted(str(self.folder / 'train.py'))}"
            )
        steps["Test the strides with Stable-Baselines3"] = self.sb3_command
        return {purpose: code for purpose, code in steps.items() if code}

    def lines(self) -> list[str]:
        """Return the lines of the summary that the terminal shows.

        They give the agent's return, the gain from strides (actions that last several steps), both
        sides' returns, the next commands and a glossary.
        """
        parts = [
            paragraph(self.agent_sentence()),
            [*paragraph(self.strides_sentence()), *paragraph(self.readable(self.reason))],
            self._table_lines(),
        ]
        prose = [line for part in parts if part for line in [*part, ""]]
        steps = [f"{purpose}:\n  {code}" for purpose, code in self.next_steps().items()]
        # Of the terms in the commands, only this one isn't in the prose and needs explaining.
        paces = ["pace" for each in steps if '"pace"' in each]
        return [*prose, *steps, *glossary_lines([*prose, *paces]), ""]

    def _table_lines(self) -> list[str]:
        """Return the summary's table of mean returns as lines, or none if it is empty."""
        if not (returns := self.returns()):
            return []
        lines = [f"Mean return on fresh seeds, after {self.steps:,} steps:"]
        for name, score, is_chosen in returns:
            lines += paragraph(f"  {number(score):>8}  {name}{' (chosen)' * is_chosen}", " " * 12)
        return [*lines, *paragraph(self.why_the_agent_differs())]

    def _repr_html_(self) -> str:
        sentences = [self.agent_sentence(), self.strides_sentence(), self.readable(self.reason)]
        return self._as_html([*filter(None, sentences)], self.command())

    def gain_rows(self) -> list[GainRow]:
        """Return the rows of the table of gains, each with an agent's scores on fresh seeds.

        The first is the best plain agent's. If the race's other winner was compared with it, a
        second row has that winner's scores, and its gain over the plain agent.
        """
        if self.gain is None and self.finished:  # No variant met the plain agent on fresh seeds.
            env, learner = self.subject.rpartition(" on ")[2], self.baseline_learner or ""
            return [GainRow(env, learner, PLAIN_NAME, self.plain_scores, advice=self.advice)]
        rows = self.rows_of(self.name or "", PLAIN_NAME, self.greedy_gain)
        learners = self.baseline_learner, self.variant_learner
        return [row._replace(learner=each or "") for row, each in zip(rows, learners, strict=False)]


def read(run: StoredStudy) -> TuneResult:
    """Compute the result of a `tune` study from its run folder, even if it is unfinished."""
    run = migrated(run)
    decisions, details = run.decisions, run.header.details
    fields: dict[str, Any] = advice_of(run) if decisions.finished else {}
    warnings: list[str] = []
    if confirmation := confirmation_of(run, details["metric"]):
        fields |= _gain_fields(confirmation, decisions.variant or {})
        warnings = confirmation.attempt_warnings()
    is_used = fields.get("advice") == "use"
    advised = (decisions.variant or {}) if is_used else {}
    learner = decisions.learner if is_used else decisions.baseline_learner
    tuned = (decisions.settings if is_used else decisions.baseline_settings) or {}
    learner_so_far = learner or next(iter(details["used"]))
    settings = details["used"][learner_so_far] | tuned
    if decisions.finished:
        side = with_role(run.records, "confirm" if is_used else "baseline")
        fields |= _score_fields(run, side) | _agent_fields(run, side)
        fields |= _command_fields(run, fields, learner_so_far, tuned, advised)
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


def _gain_fields(confirmation: Confirmation, variant: VariantTable) -> dict[str, Any]:
    """Return the result's fields that compare the two winners, such as the gain and verdict."""
    chosen, baseline = finished(confirmation.chosen), finished(confirmation.baseline)
    ends = [
        [each.measures.curve[-1] if each.measures.curve else None for each in side]
        for side in (chosen, baseline)
    ]
    steps, decisions = _mean("env_steps", chosen), _mean("decisions", chosen)
    return confirmation.fields() | {
        "speedup": confirmation.speedup(),
        "final_gain": gain(ends[0], ends[1]),
        "greedy_gain": confirmation.evidence(by_greedy=True).gain if "explore" in variant else None,
        "stride": steps / decisions if steps and decisions else None,
    }


def _score_fields(run: StoredStudy, side: Sequence[Record]) -> dict[str, Any]:
    """Return the result's mean returns on fresh seeds. `side` has the advised side's runs.

    No run of the race counts here, since a winner's score in the race is partly luck.
    """
    plain = with_role(run.records, "baseline")
    return {
        "score": _mean("deployed_return", side),
        "plain_scores": tuple(score_by(run.header.details["metric"], each) for each in plain),
        "baseline_score": _mean("deployed_return", plain),
        "variant_score": _mean("deployed_return", with_role(run.records, "confirm")),
        "untrained_score": _mean("untrained_return", side),
    }


def _agent_fields(run: StoredStudy, side: Sequence[Record]) -> dict[str, Any]:
    """Return the result's fields about the agent. `side` has the advised side's fresh runs.

    The agent has a shortfall if its return is poor, or if it was still improving at the end.
    """
    agent = next((each for each in run.records if each.key == run.decisions.agent), None)
    scored = next((e.measures for e in with_role(run.records, "agent's score")), Measures())
    # An agent that was trained further, or has no fresh runs beside it, is judged by its own curve.
    is_alone = agent is not None and (agent.labels.role == "agent" or not side)
    runs = [agent] if agent and is_alone else side
    has_agents = any(each.measures.deployed_return is not None for each in runs)
    is_rising = has_agents and is_still_rising(curves_from_start(runs))
    shortfalls = ["It was still improving at the end."] * is_rising
    if agent:
        untrained = _mean("untrained_return", [agent, *side])
        if why_poor := shortfall(scored, untrained, run.header.details["reward_threshold"]):
            shortfalls.insert(0, why_poor)
    return {
        "agent": agent and agent.key,
        "agent_steps": agent and agent.measures.env_steps,
        "agent_score": scored.deployed_return,
        "still_improving": is_rising,
        "shortfalls": tuple(shortfalls),
    }


def _command_fields(
    run: StoredStudy,
    fields: Mapping[str, Any],
    learner: str,
    tuned: dict[str, Any],
    advised: VariantTable,
) -> dict[str, Any]:
    """Return the result's commands: to train further, to run next, and to test strides in SB3.

    `fields` has the result's fields so far. `learner`, its changed settings `tuned` and its variant
    `advised` are those of the advised side.
    """
    details, steps, commands = run.header.details, run.decisions.steps or 0, dict[str, Any]()
    study = run.header.study | {"env_args": details.get("env_args", run.header.study["env_args"])}
    study |= {"time": None, "learner": learner}
    if fields["agent_score"] is not None and fields["agent_steps"]:
        further = {
            "continue_from": str(run.folder.path),
            "steps": (STEP_FACTOR - 1) * fields["agent_steps"],
        }
        commands["continue_command"] = command_line("train", {"env": study["env"]}, **further)
    if "next_command" in fields:  # The advice is to run another study first.
        return commands
    given = study["settings"] if study.get("settings_file") else details["givens"][learner]
    settings = (study["settings"] if given is None else given) | tuned
    next_steps = STEP_FACTOR * steps if fields["shortfalls"] else steps
    again = train_command(study, advised, steps=next_steps, settings=settings)
    commands["next_command"] = (
        commands.get("continue_command", again) if fields["shortfalls"] else again
    )
    if nearest := advised and _nearest_sb3(learner, advised, details["wrappings"][learner]):
        others = {"seed": None, "settings": {"score": "evaluation"}, "envs": [study["env"]]}
        changes = {"learner": [nearest], "variants": [advised], "steps": steps}
        commands["sb3_command"] = command_line(
            "compare", {**study, **others, "scale": None}, **changes
        )
    return commands


def _nearest_sb3(learner: str, variant: VariantTable, wrapping: Mapping[str, Any]) -> str | None:
    """Return the name of the Stable-Baselines3 learner that is most like `learner`.

    The result is None if there is no such learner, or if it can't take the variant's novelty bonus
    or explorer.
    """
    nearest = learner_kind(learner).nearest_sb3
    if nearest and wrapping.get("action_masks"):
        nearest = "sb3:MaskablePPO"
    if nearest is None or "novelty" in variant.get("settings", {}):
        return None
    return nearest if "explore" not in variant or learner_kind(nearest).takes_explorer else None


def _mean(measure: str, records: Sequence[Record]) -> float | None:
    """Return the mean of the named measure over the runs that have it, or None if none has."""
    return mean_interval(getattr(each.measures, measure) for each in records).mean
