"""The result of a comparison: each variant against the baseline of its environment and learner."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from longstride.analysis.aggregate import across_tasks, median_steps, steps_to_reach
from longstride.analysis.intervals import Estimate, mean_interval, present
from longstride.analysis.verdicts import Gain, Verdict, gain, holm_verdicts, is_tie, verdict
from longstride.macros.parsing import NO_MACRO
from longstride.results.common import (
    Result,
    curves_of,
    length_warnings,
    scores_of,
    tally,
    trial_warnings,
)
from longstride.runs.folder import Entry, RunFolder

Grid = dict[tuple[str, str], dict[str, list[Entry]]]  # by environment and learner, then variant


@dataclasses.dataclass(frozen=True)
class Comparison:
    env: str
    learner: str
    variant: str
    macro: tuple[str, ...] | None  # action names; several macros stand as texts, such as "A,B"
    explore: str | None
    scores: tuple[float | None, ...]  # one a seed
    score: Estimate
    gain: Gain | None  # None for the baseline, as are the verdicts
    verdict: Verdict | None  # Holm-corrected over the whole study
    uncorrected_verdict: Verdict | None
    macro_share: float | None
    explore_share: float | None
    threshold: float | None
    steps_to_threshold: tuple[int | None, ...]  # one a seed that has run
    median_steps_to_threshold: float | None
    evaluation_steps: Estimate  # primitive steps an episode, after training
    evaluation_terminated: float | None  # the share of those episodes that didn't time out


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


def grid_of(entries: Sequence[Entry]) -> Grid:
    grid: Grid = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        grid[entry.labels["env"], entry.labels["learner"]][entry.labels["variant"]].append(entry)
    return grid


def compare_result(folder: RunFolder, entries: Sequence[Entry]) -> CompareResult:
    finished = folder.decisions().get("finished", False)
    details = folder.header()["details"]
    asked = details["threshold"]
    undecided = {}
    results: list[Comparison] = []
    for (env, learner), variants in grid_of(entries).items():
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
        finished=finished,
        warnings=(*trial_warnings(entries, finished), *length_warnings(undecided)),
        folder=folder.path,
        **tally(entries),
    )


def _comparison(group: list[Entry], baseline: list[Entry], threshold: float | None) -> Comparison:
    def mean_of(name: str) -> Estimate:
        return mean_interval(entry.get(name) for entry in group)

    labels, measured = group[0].labels, None
    if group is not baseline:
        measured = gain(scores_of(group), scores_of(baseline), labels["metric"])
    curves = curves_of(group)
    steps = (
        [] if threshold is None else [steps_to_reach(c, threshold, labels["steps"]) for c in curves]
    )
    macro = labels["macro"]
    return Comparison(
        env=labels["env"],
        learner=labels["learner"],
        variant=labels["variant"],
        macro=None if macro == NO_MACRO else tuple(macro.split("+" if "+" in macro else ",")),
        explore=labels.get("explore"),
        scores=scores_of(group),
        score=mean_of("score"),
        gain=measured,
        verdict=verdict(measured) if measured else None,
        uncorrected_verdict=verdict(measured) if measured else None,
        macro_share=mean_of("macro_share").mean,
        explore_share=mean_of("explore_share").mean,
        threshold=threshold,
        steps_to_threshold=tuple(steps),
        median_steps_to_threshold=median_steps(steps),
        evaluation_steps=mean_of("evaluation_steps"),
        evaluation_terminated=mean_of("evaluation_terminated").mean,
    )


def _halfway(groups: Sequence[Sequence[Entry]]) -> float | None:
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
