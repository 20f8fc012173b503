"""What the results of all studies share."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from longstride.analysis.run_length import diagnose
from longstride.runs.folder import Entry
from longstride.runs.runner import last_line

NO_EPISODE_ADVICE = (
    "Raise the steps or, if episodes never end, set a time limit, "
    "such as --env-arg max_episode_steps=1000."
)
_FEW_EPISODES = 32
_ADVICE = {
    "too short": "The runs of {} look too short to tell variants apart: the agents did not clearly "
    "improve on their first episodes. Raise the steps.",
    "too long": "The runs of {} look too long to tell variants apart: all reached the same level "
    'well before the end. Lower the steps, or score the whole curve with --set score="auc".',
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    runs: int  # the trials that the study asked for
    runs_reused: int = dataclasses.field(compare=False)  # those that the folder held already
    env_steps: int  # primitive steps of training, over all of its trials
    finished: bool
    warnings: tuple[str, ...]
    folder: Path | None = dataclasses.field(compare=False)

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return dataclasses.asdict(self) | {"folder": self.folder and str(self.folder)}


def tally(entries: Sequence[Entry]) -> dict[str, Any]:
    return {
        "runs": len(entries),
        "runs_reused": sum(entry.labels["reused"] for entry in entries),
        "env_steps": sum(entry.get("env_steps") or 0 for entry in entries),
    }


def scores_of(entries: Sequence[Entry]) -> tuple[float | None, ...]:
    return tuple(entry.get("score") for entry in entries)


def curves_of(entries: Sequence[Entry], name: str = "curve") -> list[list[float | None]]:
    return [curve for entry in entries if (curve := entry.get(name))]


def trial_warnings(entries: Sequence[Entry], finished: bool) -> list[str]:
    """What a reader must know about the trials behind a result."""
    warnings = []
    statuses = Counter(entry.status for entry in entries)
    if not finished:
        done = len(entries) - statuses["pending"]
        warnings.append(f"The study has not finished. This shows its {done} runs so far.")
    for cause, count in Counter(last_line(e.error) for e in entries if e.error).most_common(3):
        warnings.append(f"{count} of {len(entries)} runs failed and have no score: {cause}")
    if count := statuses["no score"]:
        trained = any(entry.get("curve") for entry in entries)
        why = f"no episode finished. {NO_EPISODE_ADVICE}" if trained else "fitness gave no number."
        warnings.append(f"{count} of {len(entries)} runs have no score: {why}")
    if count := sum(0 < (entry.get("episodes") or 0) < _FEW_EPISODES for entry in entries):
        warnings.append(
            f"{count} of {len(entries)} runs finished fewer than {_FEW_EPISODES} episodes. The "
            "first to finish are the short ones, so those scores are biased. Raise the steps."
        )
    if count := sum(bool(entry.get("resumed")) for entry in entries):
        warnings.append(
            f"{count} of {len(entries)} runs went on from a checkpoint with fresh episodes, so "
            "they differ from unbroken runs on the same seeds."
        )
    if any(e.labels.get("learning_starts", 0) >= e.labels.get("steps", 1) for e in entries):
        warnings.append(
            "DQN never trained, as its steps ended before learning_starts. Raise the steps, or "
            "lower it with --set learning_starts=1000."
        )
    if any(entry.labels.get("step_unit") == "decision" for entry in entries):
        warnings.append(
            "The budget counts decisions, so agents with a macro took more primitive steps than "
            "those without. Part of any gain is that extra experience."
        )
    return warnings


def length_warnings(cases: Mapping[str, Sequence[Sequence[Entry]]]) -> list[str]:
    """For each named case, the entries of each of its variants."""
    found = defaultdict(list)
    for name, variants in cases.items():
        curves = [curves_of(entries) for entries in variants]
        if curves and all(curves) and (finding := diagnose(curves)):
            found[finding].append(name)
    return [_ADVICE[finding].format(", ".join(names)) for finding, names in found.items()]
