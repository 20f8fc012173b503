"""What the results of all studies share."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from longstride.analysis.intervals import mean_interval
from longstride.analysis.run_length import Length, diagnose
from longstride.report.gains import GainRow, gain_cells
from longstride.report.templates import render
from longstride.trials.folder import Run
from longstride.trials.record import Record, cause_of, curves_of

NO_EPISODE_ADVICE = (
    "Raise the steps or, if episodes never end, set a time limit, "
    "such as --env-arg max_episode_steps=1000."
)
_FEW_EPISODES = 32
_UNEVEN_PACE = 1.5
_ADVICE = {
    "too short": "The runs of {} look too short to tell variants apart: the agents did not clearly "
    "improve on their first episodes. Raise the steps.",
    "too long": "The runs of {} look too long to tell variants apart: all reached the same level "
    'well before the end. Lower the steps, or score the whole curve with --set score="auc".',
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    subject: str  # such as "ppo on CartPole-v1"
    runs: int  # the trials that the study asked for
    runs_reused: int = dataclasses.field(compare=False)  # those that the folder held already
    env_steps: int  # primitive steps of training, over all of its trials
    finished: bool
    warnings: tuple[str, ...]
    folder: Path | None = dataclasses.field(compare=False)

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return dataclasses.asdict(self) | {"folder": self.folder and str(self.folder)}

    def sentence(self) -> str:
        """The finding, which the terminal and the report both lead with."""
        raise NotImplementedError

    def lines(self) -> list[str]:
        """What the terminal shows."""
        return [self.sentence()]

    def gain_rows(self) -> list[GainRow]:
        return []

    def _repr_html_(self) -> str:
        return self._as_html(self.lines())

    def _as_html(self, lines: Sequence[str], command: str | None = None) -> str:
        cells = gain_cells(rows) if (rows := self.gain_rows()) else []
        shown = {"warnings": self.warnings, "folder": self.folder}
        return render("notebook.html", lines=lines, command=command, cells=cells, **shown)


def common_fields(run: Run, warnings: Sequence[str] = ()) -> dict[str, Any]:
    """The fields of every result. `warnings` follow those about the trials."""
    details = run.header.details
    warnings = [*warnings, *details.get("environment_notes", ()), *details.get("notes", ())]
    return {
        "subject": run.header.subject,
        "runs": len(run.records),
        "runs_reused": sum(record.reused for record in run.records),
        "env_steps": sum(record.measures.env_steps or 0 for record in run.records),
        "finished": run.decisions.finished,
        "warnings": (*_trial_warnings(run.records, run.decisions.finished), *warnings),
        "folder": run.folder.path,
    }


def _trial_warnings(records: Sequence[Record], finished: bool) -> list[str]:
    """What a reader must know about the trials behind a result."""
    warnings = []
    statuses = Counter(record.status for record in records)
    if not finished:
        done = len(records) - statuses["pending"]
        warnings.append(f"The study has not finished. This shows its {done} runs so far.")
    for cause, count in Counter(cause_of(e.error) for e in records if e.error).most_common(3):
        warnings.append(f"{count} of {len(records)} runs failed and have no score: {cause}")
    # Runs that were meant to be short say nothing about the length of the others.
    records = [e for e in records if e.labels.role != "pilot" and not e.measures.is_cut]
    if count := sum(record.status == "no score" for record in records):
        trained = any(record.measures.curve for record in records)
        why = f"no episode finished. {NO_EPISODE_ADVICE}" if trained else "fitness gave no number."
        warnings.append(f"{count} of {len(records)} runs have no score: {why}")
    if count := sum(0 < (record.measures.episodes or 0) < _FEW_EPISODES for record in records):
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
            "DQN never trained, as its steps ended before learning_starts. Raise the steps, or "
            "lower it with --set learning_starts=1000."
        )
    if any(record.labels.step_unit == "decision" for record in records):
        warnings.append(
            "The budget counts decisions, so agents with a macro took more primitive steps than "
            "those without. Part of any gain is that extra experience."
        )
    return warnings


def length_warnings(cases: Mapping[str, Sequence[Sequence[Record]]]) -> list[str]:
    """For each named case, the records of each of its variants."""
    found = defaultdict(list)
    for name, variants in cases.items():
        if finding := length_of(variants):
            found[finding].append(name)
    return [_ADVICE[finding].format(", ".join(names)) for finding, names in found.items()]


def length_of(variants: Sequence[Sequence[Record]]) -> Length | None:
    curves = [curves_of(records) for records in variants]
    return diagnose(curves) if curves and all(curves) else None


def pace_warnings(cases: Mapping[str, Sequence[Sequence[Record]]]) -> list[str]:
    """For each named case, the records of each of its variants."""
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
