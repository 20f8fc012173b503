"""The result of a comparison: which variant leads, and whether to use it."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args

from longstride.experiments.compare.rows import (
    Aggregate,
    Comparison,
    aggregate,
    comparisons,
    grid_of,
    place_of,
)
from longstride.macros.parsing import NO_MACRO
from longstride.report.glossary import score_in_words
from longstride.report.tables import GainRow
from longstride.report.wording import brief, interval, interval_in_words, number, paragraph
from longstride.runtime.folder import StoredStudy
from longstride.stats.advice import Advice, Evidence, seeds_to_settle
from longstride.stats.intervals import mean_interval
from longstride.studies.commands import command_line
from longstride.studies.result import (
    AdvisedResult,
    common_fields,
    glossary_lines,
    length_warnings,
    pace_warnings,
    reason_for,
    rerun_command,
    train_command,
)

_WIDEST_NAME = 24  # the longest name that shares a line of the summary with its numbers


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareResult(AdvisedResult):
    """The result of `compare` or `verdict`: each variant's gain, and advice on the best one."""

    results: tuple[Comparison, ...]  # an entry for each environment, learner and variant
    aggregate: tuple[Aggregate, ...]  # scores across environments; empty if there is only one
    leader: int | None = None  # the index in `results` of the variant that the advice is about
    metric: str = ""  # the kind of score, or "" if the scores were logged elsewhere

    def sentence(self) -> str:
        """Return a short statement of which variant leads, with its gain and verdict."""
        if self.leader is None:
            return "There is only a baseline, so nothing is compared."
        row = self.results[self.leader]
        verdicts = Counter(each.verdict for each in self.results if each.verdict)
        place = f" for {place}" if (place := place_of(row.env, row.learner)) else ""
        assert row.gain is not None
        gain = f"The gain over the baseline is {interval_in_words(row.gain)}."
        if row.greedy_gain and row.greedy_gain.mean is not None and row.gain.metric != "greedy":
            gain = (
                f"In training, which includes the cost of exploring, the gain is "
                f"{interval_in_words(row.gain)}. The greedy policy's is "
                f"{interval_in_words(row.greedy_gain)}: {row.greedy_verdict}."
            )
        if verdicts.total() == 1:
            return f"{row.variant}{place}: {row.verdict}. {gain}"
        leads = "leads" if (row.gain.mean or 0) > 0 else "comes nearest to the baseline"
        return (
            f"{row.variant} {leads}{place}: {row.verdict}. {gain} Of {verdicts.total()} "
            f"comparisons, after Holm's correction: {verdicts['helps']} helps, "
            f"{verdicts['hurts']} hurts, {verdicts['inconclusive']} inconclusive."
        )

    def lines(self) -> list[str]:
        """Return the lines of the printed summary: each variant's score and gain, and advice."""
        names = [brief(row.variant) for row in self.results]
        width = max((len(name) for name in names if len(name) <= _WIDEST_NAME), default=0)
        lines, notes = [], [score_in_words(self.metric)]
        for name, row in zip(names, self.results, strict=True):
            if row.gain is None:
                place = place_of(row.env, row.learner) or self.subject
                lines.append(f"{place}: score, and gain [95% interval]")
            if len(name) > width:  # A long name gets its own line, so that it widens no other row.
                lines, name = [*lines, f"  {name}"], ""
            line = f"  {name:<{width}}  {number(row.score.mean):>7}"
            if row.gain:
                line += f"  {interval(row.gain, signed=True)}  {row.verdict_text()}"
            if row.greedy_gain and row.greedy_gain.mean is not None:
                line += f"; greedy {interval(row.greedy_gain, signed=True)}  {row.greedy_verdict}"
                notes.append("Greedy is the gain after training, without exploring.")
            elif row.deployed_return.mean not in (None, row.score.mean):
                line += f"; deployed {number(row.deployed_return.mean)}"
                notes.append("Deployed is the mean return of its agent after training.")
            lines.append(line)
        for text in (" ".join(dict.fromkeys(notes)).strip(), self.sentence(), self.reason):
            lines += paragraph(brief(text))
        lines += [f"Next:   {self.command()}"] if self.next_command else []
        macros = ["macro" for row in self.results if row.macro]
        return [*lines, *glossary_lines([*macros, *(n for n in names if n != NO_MACRO)])]

    def gain_rows(self) -> list[GainRow]:
        """Return a row of the table of gains for each entry of `results`."""
        return [
            GainRow(
                r.env,
                r.learner,
                r.variant,
                r.scores,
                r.gain,
                r.verdict,
                r.advice,
                r.speedup,
                r.greedy_gain,
                r.deployed_gain,
            )
            for r in self.results
        ]


def read(run: StoredStudy) -> CompareResult:
    """Build the result of a comparison from its run folder, and choose the variant to advise on."""
    details, grid = run.header.details, grid_of(run.records)
    compared = comparisons(grid, details.get("threshold"))
    rows = tuple(row for row, _ in compared)
    if "macros" in details:  # In a row's text, LEFT+FIRE could be one action or two macros.
        rows = tuple(map(_with_macros, rows, details["macros"]))
    cases = {place_of(*place): list(variants.values()) for place, variants in grid.items()}
    decided = {place_of(r.env, r.learner) for r in rows if r.verdict in ("helps", "hurts")}
    undecided = {name: case for name, case in cases.items() if case[1:] and name not in decided}

    fields: dict[str, Any] = {}
    if ranks := {i: _rank(row, evidence) for i, (row, evidence) in enumerate(compared) if evidence}:
        fields["leader"] = leader = min(ranks, key=ranks.__getitem__)
        row, evidence = compared[leader]
        fields["speedup"] = row.speedup
        if run.decisions.finished and evidence:
            steps = grid[row.env, row.learner][row.variant][0].labels.steps
            fields |= _advice_fields(run, rows, leader, evidence, steps)
    return CompareResult(
        results=rows,
        metric=run.records[0].labels.metric if run.header.kind == "compare" and rows else "",
        aggregate=aggregate(rows, details.get("macros_by_env", {})),
        **fields,
        **common_fields(run, [*length_warnings(undecided), *pace_warnings(cases)]),
    )


def _with_macros(row: Comparison, macros: Sequence[Sequence[str]]) -> Comparison:
    """Return the row with its `macro` field set from the action names of the variant's macros."""
    words = macros[0] if len(macros) == 1 else [",".join(macro) for macro in macros]
    return dataclasses.replace(row, macro=tuple(words) or None)


def _rank(row: Comparison, evidence: Evidence) -> tuple[int, float]:
    """Return a sort key that puts the most promising variant first.

    Variants are ordered by how favourable their advice is, and then by their gain relative to the
    baseline's score.
    """
    scale = abs(mean_interval(evidence.baseline).mean or 0) or 1
    gain = evidence.gain.mean
    return get_args(Advice).index(row.advice), math.inf if gain is None else -gain / scale


def _advice_fields(
    run: StoredStudy, rows: Sequence[Comparison], leader: int, evidence: Evidence, steps: int
) -> dict[str, Any]:
    """Return the advice on the variant `rows[leader]`, its reason, and the command to run next."""
    row, study, command = rows[leader], run.header.study, None
    assert row.advice is not None
    reason = reason_for(row.advice, evidence, row.variant, row.speedup, steps)
    hurt = [r for r in rows if r.variant == row.variant and r.verdict == "hurts" and r is not row]
    if row.advice == "use" and hurt:
        reason += f" But it hurts {', '.join(place_of(r.env, r.learner) for r in hurt)}."
    if run.header.kind != "compare":  # The scores were logged elsewhere, so there is no command.
        return {"advice": row.advice, "reason": reason}
    if row.advice == "more-seeds":
        more = seeds_to_settle(evidence) - len(evidence.scores)
        command = command_line("compare", study, seeds=len(row.scores) + more)
    elif row.advice in ("more-steps", "fewer-steps"):
        command = rerun_command("compare", study, row.advice, steps)
    else:
        baseline = max(i for i in range(leader) if rows[i].gain is None)
        command = _train_command(run, rows, leader if row.advice == "use" else baseline, steps)
    return {"advice": row.advice, "reason": reason, "next_command": command}


def _train_command(run: StoredStudy, rows: Sequence[Comparison], index: int, steps: int) -> str:
    """Return the `longstride train` command that trains the agent of `rows[index]`."""
    row, study = rows[index], run.header.study
    env = dict(zip(dict.fromkeys(r.env for r in rows), study["envs"], strict=False))[row.env]
    if "variants" in run.header.details:
        variant = run.header.details["variants"][index]
    else:  # A run folder of format 1 may not store the variants.
        variant = {
            "macro": row.macro and row.variant.partition(" with ")[0],
            "explore": row.explore,
        }
    given = {key: value for key, value in variant.items() if value}
    return train_command(study, given, env=env, learner=row.learner, steps=steps)
