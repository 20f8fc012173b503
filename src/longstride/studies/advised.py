"""What results that end in advice share: the advice in words, and the command to run next."""

import dataclasses
import shlex
from collections.abc import Mapping
from typing import Any

from longstride.analysis.advice import (
    STEP_FACTOR,
    Advice,
    Evidence,
    rules_out_a_gain,
    seeds_to_settle,
)
from longstride.analysis.intervals import Estimate
from longstride.report.wording import number
from longstride.studies.commands import command_line
from longstride.studies.result import Result


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdvisedResult(Result):
    advice: Advice | None = None  # None while there is nothing to go by
    reason: str = ""  # the advice in words
    next_command: str | None = None  # without --out
    speedup: Estimate | None = None

    def command(self) -> str | None:
        """More seeds go into the same folder, so that its runs are reused."""
        command = self.next_command
        if command and command.startswith("longstride ") and self.advice == "more-seeds":
            return f"{command} --out {shlex.quote(str(self.folder))}"
        return command

    def lines(self) -> list[str]:
        lines = [self.sentence(), self.reason] if self.reason else [self.sentence()]
        return [*lines, f"Next:   {self.command()}"] if self.next_command else lines

    def _repr_html_(self) -> str:
        return self._as_html([self.sentence(), self.reason], self.command())


def reason_for(
    advice: Advice, evidence: Evidence, name: str, speedup: Estimate | None, steps: int = 0
) -> str:
    """`name` is the leading variant's, and `steps` are those of a run, where they are known."""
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
    if rules_out_a_gain(evidence):
        most = number(evidence.gain.high, signed=True)
        return f"Keep the plain agent: {name} gains at most {most}, which is not worth having."
    return f"Keep the plain agent: more seeds are unlikely to show a gain from {name}."


def length_reason(advice: Advice, steps: int) -> str:
    count = f", such as {_next_steps(advice, steps):,}" if steps else ""
    if advice == "more-steps":
        return f"No agent has clearly learnt anything yet. Give the runs more steps{count}."
    return f"All agents reach one level long before the end. Give the runs fewer steps{count}."


def rerun_command(kind: str, study: Mapping[str, Any], advice: Advice, steps: int) -> str | None:
    """The same study with longer or shorter runs."""
    changes = {"steps": _next_steps(advice, steps)}
    return command_line(kind, {**study, "scale": None}, **changes) if steps else None


def train_command(study: Mapping[str, Any], variant: Mapping[str, Any], **agent: Any) -> str:
    """Training with a variant. `agent` is the environment, learner, steps and so on."""
    shared = {**study, "macro": None, "repeat": None, "explore": None, "scale": None, "seed": None}
    simple = {key: value for key, value in variant.items() if key != "name"}
    given = {"variant": simple} if "settings" in simple else simple
    return command_line("train", shared | agent, **given)


def _next_steps(advice: Advice, steps: int) -> int:
    return steps * STEP_FACTOR if advice == "more-steps" else max(1, steps // STEP_FACTOR)


def _how_much_sooner(speedup: Estimate | None) -> str:
    if speedup is None or not speedup.mean:
        return ""
    ends = f" (95% interval {speedup.low:.1f} to {speedup.high:.1f})" if speedup.high else ""
    return f" It reaches the plain agent's final level {speedup.mean:.1f} times as fast{ends}."
