"""Compare each variant with the baseline of its environment and learner."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from longstride.macros.parsing import NO_MACRO, without_holds
from longstride.runtime.record import (
    Record,
    curves_from_start,
    curves_of,
    deployed_returns,
    finished,
    scores_of,
)
from longstride.stats.advice import Advice, Evidence, advise
from longstride.stats.aggregate import across_tasks, median_steps, steps_to_reach
from longstride.stats.curves import rise_of, speedup
from longstride.stats.intervals import Estimate, mean_interval, present
from longstride.stats.verdicts import Gain, Verdict, gain, holm_verdicts, is_tie, verdict
from longstride.studies.result import deployed_gain, length_of

Grid = dict[tuple[str, str], dict[str, list[Record]]]  # by environment and learner, then variant


@dataclasses.dataclass(frozen=True)
class Comparison:
    env: str
    learner: str
    variant: str
    macro: tuple[str, ...] | None  # action names; several macros stand as texts, such as "A,B"
    repeat: int
    durations: int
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
    greedy_return: Estimate  # of the policy after training, where the learner has an explorer
    greedy_gain: Gain | None  # where the explorer is not the baseline's
    deployed_return: Estimate  # of the trained agents, as they would be deployed
    deployed_gain: Gain | None
    greedy_verdict: Verdict | None = None
    advice: Advice | None = None
    speedup: Estimate | None = None

    def verdict_text(self) -> str:
        if self.verdict == self.uncorrected_verdict:
            return self.verdict or "baseline"
        return f"{self.verdict} (uncorrected: {self.uncorrected_verdict})"


def place_of(env: str, learner: str) -> str:
    """Name a learner on an environment. Scores that were logged elsewhere may lack either."""
    return " on ".join(filter(None, [learner, env]))


def grid_of(records: Sequence[Record]) -> Grid:
    grid: Grid = defaultdict(lambda: defaultdict(list))
    for record in records:
        grid[record.labels.env, record.labels.learner][record.labels.variant].append(record)
    return grid


def comparisons(grid: Grid, threshold: float | None) -> list[tuple[Comparison, Evidence | None]]:
    """Return each variant's comparison and the evidence for its advice, or None for a baseline."""
    rows, cases = [], []
    for variants in grid.values():
        groups = list(variants.values())
        level = _halfway(groups) if threshold is None else threshold
        rows += [_comparison(group, groups[0], level) for group in groups]
        cases += [(group, groups[0]) for group in groups]
    by_score = iter(holm_verdicts([row.gain for row in rows if row.gain]))
    for_advice = iter(holm_verdicts([row.greedy_gain or row.gain for row in rows if row.gain]))

    found: list[tuple[Comparison, Evidence | None]] = []
    for row, (group, baseline) in zip(rows, cases, strict=True):
        if row.gain is None:
            found.append((row, None))
            continue
        scores = _greedy_returns if row.greedy_gain else _scores
        verdicts = next(by_score), next(for_advice)
        evidence = Evidence(
            scores(group),
            scores(baseline),
            row.greedy_gain or row.gain,
            verdicts[bool(row.greedy_gain)],
            length_of([baseline, group]),
            rise_of(curves_from_start(baseline)),
            deployed=row.deployed_gain,
        )
        row = dataclasses.replace(
            row,
            verdict=verdicts[0],
            greedy_verdict=verdicts[1] if row.greedy_gain else None,
            advice=advise(evidence),
            speedup=speedup(curves_of(group), curves_of(baseline), evidence.rise),
        )
        found.append((row, evidence))
    return found


def _scores(group: Sequence[Record]) -> Sequence[float | None]:
    return scores_of(finished(group))


def _greedy_returns(group: Sequence[Record]) -> Sequence[float | None]:
    """Return each run's greedy return, with None for a crash.

    A trial of format 1 may have only its evaluation return, which is then used.
    """
    measured = [(each.measures.greedy_return, each.measures.evaluation_return) for each in group]
    returns = [played if greedy is None else greedy for greedy, played in measured]
    return [r for r, each in zip(returns, group, strict=True) if r is not None or each.error]


def _comparison(group: list[Record], baseline: list[Record], threshold: float | None) -> Comparison:
    def mean_of(name: str) -> Estimate:
        return mean_interval(getattr(record.measures, name) for record in group)

    labels, measured, greedy_gain = group[0].labels, None, None
    if group is not baseline:
        measured = gain(_scores(group), _scores(baseline), labels.metric)
        if labels.explore != baseline[0].labels.explore:
            greedy_gain = gain(_greedy_returns(group), _greedy_returns(baseline), "greedy")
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
        durations=labels.durations,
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
        greedy_return=mean_interval(_greedy_returns(group) if labels.explore else []),
        greedy_gain=greedy_gain,
        deployed_return=mean_interval(deployed_returns(group)),
        deployed_gain=None if group is baseline else deployed_gain(group, baseline),
    )


def _halfway(groups: Sequence[Sequence[Record]]) -> float | None:
    """Return the level halfway from the runs' start to the best variant's end, if it rises."""
    curves = [[c for c in map(present, curves_of(group)) if len(c)] for group in groups]
    if not all(curves):
        return None
    start = np.mean([curve[0] for variant in curves for curve in variant])
    end = max(np.mean([curve[-1] for curve in variant]) for variant in curves)
    return float(start + end) / 2 if end > start and not np.isclose(end, start) else None


@dataclasses.dataclass(frozen=True)
class Aggregate:
    """A variant's score over all environments, scaled so that each one's runs span 0 to 1.

    A run without a score counts as the worst.
    """

    learner: str
    variant: str
    interquartile_mean: Estimate


def aggregate(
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
        normalised = np.array([0 if s is None else (s - lowest) / spread for s in row.scores])
        for name in dict.fromkeys([row.variant, *_shared_names(row, macros_by_env)]):
            tasks[row.learner, name].append(normalised)
    complete = {key: scores for key, scores in tasks.items() if len(scores) == len(by_env)}
    return tuple(Aggregate(*key, across_tasks(scores)) for key, scores in complete.items())


def _shared_names(row: Comparison, macros_by_env: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """Yield a variant's names across tasks, where its macro has other actions in each."""
    macro, joint, explorer = row.variant.partition(" with ")
    for label, by_env in macros_by_env.items():
        if by_env.get(row.env) == macro:
            yield f"{label}{joint}{explorer}"
