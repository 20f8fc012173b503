"""The base classes of study results, with the warnings and advice that they share."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from longstride.learners import LEARNERS
from longstride.report.glossary import METHODS, terms_in
from longstride.report.page import render
from longstride.report.tables import GainRow, gain_cells
from longstride.report.wording import interval_in_words, number, paragraph
from longstride.runtime.folder import StoredStudy
from longstride.runtime.record import (
    Record,
    cause_of,
    curves_from_start,
    deployed_returns,
)
from longstride.stats.advice import (
    STEP_FACTOR,
    Advice,
    Evidence,
    rules_out_a_gain,
    seeds_to_settle,
)
from longstride.stats.curves import Length, diagnose_run_length
from longstride.stats.intervals import Estimate, mean_interval
from longstride.stats.verdicts import Gain, gain
from longstride.studies.commands import command_line, quoted

NO_EPISODE_ADVICE = (
    "Raise the steps or, if episodes never end, set a time limit, "
    "such as --env-arg max_episode_steps=1000."
)
_FEW_EPISODES = 32
_UNEVEN_PACE = 1.5  # the ratio of gradient steps between variants that deserves a warning
_LENGTH_WARNINGS = {
    "too short": "The runs of {} look too short to tell variants apart: the agents did not clearly "
    "improve on their first episodes. Raise the steps.",
    "too long": "The runs of {} look too long to tell variants apart: all reached the same level "
    'well before the end. Lower the steps, or score the whole curve with --set score="auc".',
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """The base class of every study's result, with the fields that all of them have."""

    subject: str  # such as "ppo on CartPole-v1"
    runs: int  # the number of trials that the study asked for
    runs_reused: int = dataclasses.field(compare=False)  # how many of them were already stored
    env_steps: int  # primitive steps of training, over all of its trials
    evaluation_env_steps: int = 0  # primitive steps of evaluation, which the budget doesn't count
    finished: bool
    warnings: tuple[str, ...]
    folder: Path | None = dataclasses.field(compare=False)
    # The names of code that the study's own call accepted, which need no trust when it is reopened.
    accepted_code: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        """Return the data that `--json` prints."""
        fields = {k: v for k, v in dataclasses.asdict(self).items() if k != "accepted_code"}
        return fields | {"folder": self.folder and str(self.folder)}

    def sentence(self) -> str:
        """Return the main finding as a sentence, which opens the printed result and the report."""
        raise NotImplementedError

    def lines(self) -> list[str]:
        """Return the lines that the terminal shows."""
        return [self.sentence()]

    def gain_rows(self) -> list[GainRow]:
        """Return the rows of the table of gains over the baseline, if the study has one."""
        return []

    def _repr_html_(self) -> str:
        """Return the result as HTML, which a Jupyter notebook displays."""
        return self._as_html(self.lines())

    def _as_html(self, lines: Sequence[str], command: str | None = None) -> str:
        cells = gain_cells(rows) if (rows := self.gain_rows()) else []
        shown = {"warnings": self.warnings, "folder": self.folder}
        return render("notebook.html", lines=lines, command=command, cells=cells, **shown)


def uses_of_agent(folder: Path | None, learner: str | None) -> dict[str, str]:
    """Return code snippets that load or export the folder's trained agent, keyed by a caption."""
    if folder is None or learner not in LEARNERS:  # The user's own trainer leaves no agent.
        return {}
    uses = {"Use it in Python": f"agent = longstride.load_agent({str(folder)!r})"}
    settings = LEARNERS[learner].settings
    if settings.library == "longstride" and settings.has_network:
        uses["Export it as ONNX"] = f"longstride export {quoted(str(folder))}"
    return uses


def glossary_lines(texts: Sequence[str]) -> list[str]:
    """Return lines that define the terms for strides and explorers which occur in `texts`."""
    terms = terms_in(texts, METHODS).items()
    lines = [line for term, meaning in terms for line in paragraph(f"{term}: {meaning}", "  ")]
    return ["", *lines] if lines else []


def common_fields(run: StoredStudy, warnings: Sequence[str] = ()) -> dict[str, Any]:
    """Return the fields of the base Result for a run folder's contents, as keyword arguments.

    `warnings` are added after the general warnings about the trials.
    """
    details = run.header.details
    warnings = [*warnings, *details.get("environment_notes", ()), *details.get("notes", ())]
    stale = []
    if run.header.earlier:
        stale.append(
            f"Trials in this folder were run with {' and '.join(run.header.earlier)}. "
            "They are reused; use a new folder to start afresh."
        )
    return {
        "subject": run.header.subject,
        "runs": len(run.records),
        "runs_reused": sum(record.reused for record in run.records),
        "env_steps": sum(record.measures.own_steps for record in run.records),
        "evaluation_env_steps": sum(e.measures.evaluation_env_steps or 0 for e in run.records),
        "finished": run.decisions.finished,
        "warnings": (*stale, *_trial_warnings(run.records, run.decisions.finished), *warnings),
        "folder": run.folder.path,
    }


def _trial_warnings(records: Sequence[Record], finished: bool) -> list[str]:
    """Warn of trials that are unfinished, failed, or likely to mislead."""
    warnings = []
    statuses = Counter(record.status for record in records)
    if not finished:
        done = len(records) - statuses["pending"]
        warnings.append(f"The study has not finished. This shows its {done} runs so far.")
    for cause, count in Counter(cause_of(e.error) for e in records if e.error).most_common(3):
        warnings.append(f"{count} of {len(records)} runs failed and have no score: {cause}")
    # Runs that were meant to be short say nothing about the length of the others. Only folders of
    # earlier formats have pilots and cut runs.
    records = [
        e for e in records if e.labels.role not in ("pilot", "race") and not e.measures.is_cut
    ]
    if count := sum(record.status == "no score" for record in records):
        trained = any(record.measures.curve for record in records)
        why = f"no episode finished. {NO_EPISODE_ADVICE}" if trained else "fitness gave no number."
        warnings.append(f"{count} of {len(records)} runs have no score: {why}")
    by_training = (e.measures for e in records if e.labels.metric in ("final", "auc"))
    if count := sum(0 < (each.episodes or 0) < _FEW_EPISODES for each in by_training):
        warnings.append(
            f"{count} of {len(records)} runs finished fewer than {_FEW_EPISODES} episodes. The "
            "first to finish are the short ones, so those scores are biased. Raise the steps."
        )
    if count := sum(bool(record.measures.resumed) for record in records):
        warnings.append(
            f"{count} of {len(records)} runs went on from a checkpoint with fresh episodes, so "
            "they differ from unbroken runs on the same seeds."
        )
    if any(0 < e.labels.steps <= e.labels.learning_starts for e in records):
        warnings.append(
            "The learner never trained, as its steps ended before learning_starts. Raise the "
            "steps, or lower it with --set learning_starts=1000."
        )
    if any(record.labels.step_unit == "decision" for record in records):
        warnings.append(
            "The budget counts decisions, so agents with a macro took more primitive steps than "
            "those without. Part of any gain is that extra experience."
        )
    return warnings


def length_warnings(cases: Mapping[str, Sequence[Sequence[Record]]]) -> list[str]:
    """Return warnings about runs that are too short or too long to tell variants apart.

    `cases` maps a name, such as "ppo on CartPole-v1", to the records of each variant run there.
    """
    names_by_finding = defaultdict(list)
    for name, variants in cases.items():
        if finding := diagnose_length(variants):
            names_by_finding[finding].append(name)
    return [
        _LENGTH_WARNINGS[finding].format(", ".join(names))
        for finding, names in names_by_finding.items()
    ]


def diagnose_length(variants: Sequence[Sequence[Record]]) -> Length | None:
    """Return "too short" or "too long" if the runs' length hides differences, or else None.

    `variants` has the records of each variant that is compared.
    """
    curves = [curves_from_start(records) for records in variants]
    return diagnose_run_length(curves) if curves and all(curves) else None


def deployed_gain(records: Sequence[Record], baseline: Sequence[Record]) -> Gain | None:
    """Return the gain over the baseline in the trained agents' evaluation return, if measured."""
    measured = gain(deployed_returns(records), deployed_returns(baseline), "evaluation")
    return None if measured.mean is None else measured


def pace_warnings(cases: Mapping[str, Sequence[Sequence[Record]]]) -> list[str]:
    """Return warnings about compared variants that made very different numbers of gradient steps.

    `cases` maps a name, such as "ppo on CartPole-v1", to the records of each variant run there.
    """
    warnings = []
    for name, variants in cases.items():
        means = (mean_interval(r.measures.gradient_steps for r in each).mean for each in variants)
        counts = [mean for mean in means if mean is not None]
        if counts and max(counts) > _UNEVEN_PACE * min(counts):
            warnings.append(
                f"The variants of {name} made between {min(counts):,.0f} and {max(counts):,.0f} "
                "gradient steps a run, which alone can turn a verdict. With --set pace=step, one "
                "that makes fewer decisions gets as many as the plain agent."
            )
    return warnings


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdvisedResult(Result):
    """The base class for results that advise the user what to do next."""

    advice: Advice | None = None  # None until there is evidence to base it on
    reason: str = ""  # the advice in words
    next_command: str | None = None  # the command that follows the advice, without --out
    # How many times sooner the variant reaches the baseline's final return.
    speedup: Estimate | None = None

    def command(self) -> str | None:
        """Return the next command as it is shown to the user.

        If the advice is more seeds, `--out` names this study's folder, so that its runs are reused.
        """
        command = self.next_command
        if command and command.startswith("longstride ") and self.advice == "more-seeds":
            return f"{command} --out {quoted(str(self.folder))}"
        return command

    def lines(self) -> list[str]:
        lines = [self.sentence(), self.reason] if self.reason else [self.sentence()]
        return [*lines, f"Next:   {self.command()}"] if self.next_command else lines

    def _repr_html_(self) -> str:
        return self._as_html([self.sentence(), self.reason], self.command())


def reason_for(
    advice: Advice, evidence: Evidence, name: str, speedup: Estimate | None, steps: int = 0
) -> str:
    """Return the sentences that explain the advice about the variant `name`.

    `steps` is the length of a run, or 0 if that is unknown.
    """
    if advice == "use":
        return f"Use {name}.{_how_much_sooner(speedup)}"
    if advice == "more-seeds":
        return (
            f"It is too soon to say whether to use {name}. About {seeds_to_settle(evidence):,} "
            "seeds a side would settle it."
        )
    if advice != "keep-plain":
        return length_reason(advice, steps)
    if evidence.verdict == "hurts":
        return f"Keep the plain agent: {name} does worse."
    if evidence.deployed and evidence.is_worse_deployed:
        lead = interval_in_words(evidence.deployed)
        return f"Keep the plain agent: {name} ends lower when deployed, where its gain is {lead}."
    if rules_out_a_gain(evidence):
        most = number(evidence.gain.high, signed=True)
        return f"Keep the plain agent: {name} gains at most {most}, which is not worth having."
    return f"Keep the plain agent: more seeds are unlikely to show a gain from {name}."


def length_reason(advice: Advice, steps: int) -> str:
    """Return the sentences that advise more or fewer steps than the present `steps` per run."""
    count = f", such as {_next_steps(advice, steps):,}" if steps else ""
    if advice == "more-steps":
        return f"No agent has clearly learnt anything yet. Give the runs more steps{count}."
    return f"All agents reach one level long before the end. Give the runs fewer steps{count}."


def rerun_command(kind: str, study: Mapping[str, Any], advice: Advice, steps: int) -> str | None:
    """Return the command for the same study with longer or shorter runs, as `advice` says.

    `steps` is the present length of a run. If it is 0, for unknown, the result is None.
    """
    changes = {"steps": _next_steps(advice, steps)}
    if study.get("time") and advice == "more-steps":
        changes["time"] = round(STEP_FACTOR * study["time"])
    return command_line(kind, {**study, "scale": None}, **changes) if steps else None


def train_command(study: Mapping[str, Any], variant: Mapping[str, Any], **agent: Any) -> str:
    """Return the `longstride train` command that trains one variant with a study's settings.

    `agent` overrides those settings, for example with the `env`, `learner` and `steps`.
    """
    shared = {
        **study,
        **dict.fromkeys(("macro", "repeat", "durations", "explore", "scale", "seed")),
    }
    simple = {key: value for key, value in variant.items() if key != "name"}
    given = {"variant": simple} if "settings" in simple else simple
    return command_line("train", shared | agent, **given)


def _next_steps(advice: Advice, steps: int) -> int:
    return steps * STEP_FACTOR if advice == "more-steps" else max(1, steps // STEP_FACTOR)


def _how_much_sooner(speedup: Estimate | None) -> str:
    """Return a sentence that states the speed-up, or "" if there is none."""
    if speedup is None or not speedup.mean:
        return ""
    ends = f" (95% interval {speedup.low:.1f} to {speedup.high:.1f})" if speedup.high else ""
    return f" It reaches the plain agent's final level {speedup.mean:.1f} times as fast{ends}."
