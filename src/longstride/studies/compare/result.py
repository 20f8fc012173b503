"""The result of a comparison: each variant against the baseline of its environment and learner."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from longstride.analysis.aggregate import across_tasks, median_steps, steps_to_reach
from longstride.analysis.intervals import Estimate, mean_interval, present
from longstride.analysis.verdicts import Gain, Verdict, gain, holm_verdicts, is_tie, verdict
from longstride.macros.parsing import NO_MACRO, without_holds
from longstride.report.wording import interval, number
from longstride.studies.result import Result, common_fields, length_warnings
from longstride.trials.folder import Run
from longstride.trials.record import Record, curves_of, scores_of

Grid = dict[tuple[str, str], dict[str, list[Record]]]  # by environment and learner, then variant


@dataclasses.dataclass(frozen=True)
class Comparison:
    env: str
    learner: str
    variant: str
    macro: tuple[str, ...] | None  # action names; several macros stand as texts, such as "A,B"
    repeat: int
    explore: str | None
    scores: tuple[float | None, ...]  # one a seed
    score: Estimate
    gain: Gain | None  # None for the baseline, as are the verdicts
    verdict: Verdict | None  # Holm-corrected over the whole study
    uncorrected_verdict: Verdict | None
    macro_share: float | None
    explore_share: float | None
    gradient_steps: float | None  # the mean of a run
    threshold: float | None
    steps_to_threshold: tuple[int | None, ...]  # one a seed that has run
    median_steps_to_threshold: float | None
    evaluation_steps: Estimate  # primitive steps an episode, after training
    evaluation_terminated: float | None  # the share of those episodes that didn't time out

    def verdict_text(self) -> str:
        if self.verdict == self.uncorrected_verdict:
            return self.verdict or "baseline"
        return f"{self.verdict} (uncorrected: {self.uncorrected_verdict})"


@dataclasses.dataclass(frozen=True)
class Aggregate:
    """A variant over all environments, on each of which the worst run is 0 and the best is 1."""

    learner: str
    variant: str
    interquartile_mean: Estimate


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareResult(Result):
    results: tuple[Comparison, ...]
    aggregate: tuple[Aggregate, ...]  # empty for one environment

    def sentence(self) -> str:
        verdicts = Counter(each.verdict for each in self.results if each.verdict)
        if not verdicts:
            return "There is only a baseline, so nothing is compared."
        if verdicts.total() == 1:
            [only] = (each for each in self.results if each.verdict)
            return (
                f"{only.variant} for {only.learner} on {only.env}: {only.verdict}. The gain over "
                f"the baseline, with its 95% interval, is {interval(only.gain, signed=True)}."
            )
        return (
            f"Of {verdicts.total()} comparisons with the baseline, after Holm's correction: "
            f"{verdicts['helps']} helps, {verdicts['hurts']} hurts, "
            f"{verdicts['inconclusive']} inconclusive."
        )

    def lines(self) -> list[str]:
        width = max((len(each.variant) for each in self.results), default=0)
        lines = []
        for each in self.results:
            line = f"  {each.variant:<{width}}  {number(each.score.mean):>7}"
            if each.gain is None:
                lines += [f"{each.learner} on {each.env}: score, and gain [95% interval]", line]
            else:
                lines.append(f"{line}  {interval(each.gain, signed=True)}  {each.verdict_text()}")
        return [*lines, self.sentence()]


def grid_of(records: Sequence[Record]) -> Grid:
    grid: Grid = defaultdict(lambda: defaultdict(list))
    for record in records:
        grid[record.labels.env, record.labels.learner][record.labels.variant].append(record)
    return grid


def read(run: Run) -> CompareResult:
    records, details = run.records, run.header.details
    asked = details["threshold"]
    undecided = {}
    results: list[Comparison] = []
    for (env, learner), variants in grid_of(records).items():
        baseline, *others = groups = list(variants.values())
        threshold = _halfway(groups) if asked is None else asked
        rows = [_comparison(group, baseline, threshold) for group in groups]
        if others and all(row.verdict in (None, "inconclusive") for row in rows):
            undecided[f"{learner} on {env}"] = groups
        results += rows

    corrected = iter(holm_verdicts([row.gain for row in results if row.gain]))
    results = [dataclasses.replace(r, verdict=next(corrected)) if r.gain else r for r in results]
    return CompareResult(
        results=tuple(results),
        aggregate=_aggregate(results, details.get("macros_by_env", {})),
        **common_fields(run, length_warnings(undecided)),
    )


def _comparison(group: list[Record], baseline: list[Record], threshold: float | None) -> Comparison:
    def mean_of(name: str) -> Estimate:
        return mean_interval(getattr(record.measures, name) for record in group)

    labels, measured = group[0].labels, None
    if group is not baseline:
        measured = gain(scores_of(group), scores_of(baseline), labels.metric)
    curves = curves_of(group)
    steps = (
        [] if threshold is None else [steps_to_reach(c, threshold, labels.steps) for c in curves]
    )
    macro = without_holds(labels.macro)
    return Comparison(
        env=labels.env,
        learner=labels.learner,
        variant=labels.variant,
        macro=None if macro == NO_MACRO else tuple(macro.split("+" if "+" in macro else ",")),
        repeat=labels.repeat,
        explore=labels.explore,
        scores=scores_of(group),
        score=mean_of("score"),
        gain=measured,
        verdict=verdict(measured) if measured else None,
        uncorrected_verdict=verdict(measured) if measured else None,
        macro_share=mean_of("macro_share").mean,
        explore_share=mean_of("explore_share").mean,
        gradient_steps=mean_of("gradient_steps").mean,
        threshold=threshold,
        steps_to_threshold=tuple(steps),
        median_steps_to_threshold=median_steps(steps),
        evaluation_steps=mean_of("evaluation_steps"),
        evaluation_terminated=mean_of("evaluation_terminated").mean,
    )


def _halfway(groups: Sequence[Sequence[Record]]) -> float | None:
    """Halfway from where the runs start to where the best variant ends, if it gets anywhere."""
    curves = [[c for c in map(present, curves_of(group)) if len(c)] for group in groups]
    if not all(curves):
        return None
    start = np.mean([curve[0] for variant in curves for curve in variant])
    end = max(np.mean([curve[-1] for curve in variant]) for variant in curves)
    return float(start + end) / 2 if end > start and not np.isclose(end, start) else None


def _aggregate(
    results: Sequence[Comparison], macros_by_env: Mapping[str, Mapping[str, str]]
) -> tuple[Aggregate, ...]:
    by_env: dict[str, list[float]] = defaultdict(list)
    for row in results:
        by_env[row.env] += present(row.scores).tolist()
    if len(by_env) < 2:
        return ()
    tasks = defaultdict(list)
    for row in results:
        lowest, highest = min(by_env[row.env], default=0), max(by_env[row.env], default=0)
        spread = np.inf if is_tie(lowest, highest) else highest - lowest
        normalised = (present(row.scores) - lowest) / spread
        for name in dict.fromkeys([row.variant, *_shared_names(row, macros_by_env)]):
            tasks[row.learner, name].append(normalised)
    complete = {key: scores for key, scores in tasks.items() if len(scores) == len(by_env)}
    return tuple(Aggregate(*key, across_tasks(scores)) for key, scores in complete.items())


def _shared_names(row: Comparison, macros_by_env: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """A variant's names across tasks, where its macro has other actions in each."""
    macro, joint, explorer = row.variant.partition(" with ")
    for label, by_env in macros_by_env.items():
        if by_env.get(row.env) == macro:
            yield f"{label}{joint}{explorer}"
