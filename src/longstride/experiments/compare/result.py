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
from longstride.runtime.folder import Run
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

_WIDEST_NAME = 24  # that shares a line of the summary with its numbers


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareResult(AdvisedResult):
    results: tuple[Comparison, ...]
    aggregate: tuple[Aggregate, ...]  # empty for one environment
    leader: int | None = None  # the index in `results` of the variant that the advice is about
    metric: str = ""  # what the scores are, unless they were logged elsewhere

    def sentence(self) -> str:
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
        names = [brief(each.variant) for each in self.results]
        width = max((len(name) for name in names if len(name) <= _WIDEST_NAME), default=0)
        lines, notes = [], [score_in_words(self.metric)]
        for name, each in zip(names, self.results, strict=True):
            if each.gain is None:
                place = place_of(each.env, each.learner) or self.subject
                lines.append(f"{place}: score, and gain [95% interval]")
            if len(name) > width:  # It gets a line of its own, so that it pads no other row.
                lines, name = [*lines, f"  {name}"], ""
            line = f"  {name:<{width}}  {number(each.score.mean):>7}"
            if each.gain:
                line += f"  {interval(each.gain, signed=True)}  {each.verdict_text()}"
            if each.greedy_gain and each.greedy_gain.mean is not None:
                line += f"; greedy {interval(each.greedy_gain, signed=True)}  {each.greedy_verdict}"
                notes.append("Greedy is the gain after training, without exploring.")
            elif each.deployed_return.mean not in (None, each.score.mean):
                line += f"; deployed {number(each.deployed_return.mean)}"
                notes.append("Deployed is the mean return of its agent after training.")
            lines.append(line)
        for text in (" ".join(dict.fromkeys(notes)).strip(), self.sentence(), self.reason):
            lines += paragraph(brief(text))
        lines += [f"Next:   {self.command()}"] if self.next_command else []
        macros = ["macro" for each in self.results if each.macro]
        return [*lines, *glossary_lines([*macros, *(n for n in names if n != NO_MACRO)])]

    def gain_rows(self) -> list[GainRow]:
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


def read(run: Run) -> CompareResult:
    details, grid = run.header.details, grid_of(run.records)
    found = comparisons(grid, details.get("threshold"))
    rows = tuple(row for row, _ in found)
    if "macros" in details:  # a row's text can't tell LEFT+FIRE, an action, from two macros
        rows = tuple(map(_with_macros, rows, details["macros"]))
    cases = {place_of(*place): list(variants.values()) for place, variants in grid.items()}
    decided = {place_of(r.env, r.learner) for r in rows if r.verdict in ("helps", "hurts")}
    undecided = {name: case for name, case in cases.items() if case[1:] and name not in decided}

    fields: dict[str, Any] = {}
    if ranks := {i: _rank(row, evidence) for i, (row, evidence) in enumerate(found) if evidence}:
        fields["leader"] = leader = min(ranks, key=ranks.__getitem__)
        row, evidence = found[leader]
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
    words = macros[0] if len(macros) == 1 else [",".join(macro) for macro in macros]
    return dataclasses.replace(row, macro=tuple(words) or None)


def _rank(row: Comparison, evidence: Evidence) -> tuple[int, float]:
    """Return a sort key: the most favourable advice, then the gain relative to the baseline."""
    scale = abs(mean_interval(evidence.baseline).mean or 0) or 1
    gain = evidence.gain.mean
    return get_args(Advice).index(row.advice), math.inf if gain is None else -gain / scale


def _advice_fields(
    run: Run, rows: Sequence[Comparison], leader: int, evidence: Evidence, steps: int
) -> dict[str, Any]:
    row, study, command = rows[leader], run.header.study, None
    assert row.advice is not None
    reason = reason_for(row.advice, evidence, row.variant, row.speedup, steps)
    hurt = [r for r in rows if r.variant == row.variant and r.verdict == "hurts" and r is not row]
    if row.advice == "use" and hurt:
        reason += f" But it hurts {', '.join(place_of(r.env, r.learner) for r in hurt)}."
    if run.header.kind != "compare":  # the scores were logged elsewhere
        return {"advice": row.advice, "reason": reason}
    if row.advice == "more-seeds":
        more = seeds_to_settle(evidence) - len(evidence.scores)
        command = command_line("compare", study, seeds=len(row.scores) + more)
    elif row.advice in ("more-steps", "fewer-steps"):
        command = rerun_command("compare", study, row.advice, steps)
    else:
        first = max(i for i in range(leader) if rows[i].gain is None)
        command = _train_command(run, rows, leader if row.advice == "use" else first, steps)
    return {"advice": row.advice, "reason": reason, "next_command": command}


def _train_command(run: Run, rows: Sequence[Comparison], index: int, steps: int) -> str:
    row, study = rows[index], run.header.study
    env = dict(zip(dict.fromkeys(r.env for r in rows), study["envs"], strict=False))[row.env]
    if "variants" in run.header.details:
        variant = run.header.details["variants"][index]
    else:  # A folder of format 1 may lack them.
        variant = {
            "macro": row.macro and row.variant.partition(" with ")[0],
            "explore": row.explore,
        }
    given = {key: value for key, value in variant.items() if value}
    return train_command(study, given, env=env, learner=row.learner, steps=steps)
