"""Compute the rows of a comparison: each variant's statistics against its baseline.

Each pair of an environment and a learner, called a place, has its own baseline, which is its first
variant. A group is the records of one variant in one place, with one record for each seed.
"""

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
from longstride.stats.intervals import Estimate, mean_interval, without_none
from longstride.stats.verdicts import Gain, Verdict, gain, holm_verdicts, is_tie, verdict
from longstride.studies.result import deployed_gain, diagnose_length

Grid = dict[tuple[str, str], dict[str, list[Record]]]  # by environment and learner, then variant


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The results of one variant with one learner on one environment, against its baseline."""

    env: str
    learner: str
    variant: str
    # One macro's action names, or a text such as "A,B" for each of several macros.
    macro: tuple[str, ...] | None
    repeat: int
    durations: int
    explore: str | None
    scores: tuple[float | None, ...]  # the score of each seed
    score: Estimate
    gain: Gain | None  # None for the baseline, whose verdicts are None too
    verdict: Verdict | None  # Holm-corrected over the whole study
    uncorrected_verdict: Verdict | None
    macro_share: float | None  # the share of decisions in training that were a macro
    explore_share: float | None  # the share of decisions in training that were in explore mode
    gradient_steps: float | None  # the mean number in a run
    threshold: float | None  # the score that the next two fields count the steps to
    steps_to_threshold: tuple[int | None, ...]  # for each seed that has run; None if never reached
    median_steps_to_threshold: float | None
    evaluation_steps: Estimate  # the mean primitive steps of an episode, after training
    evaluation_terminated: float | None  # the share of those episodes that didn't time out
    greedy_return: Estimate  # the return without exploring, if the variant has an explorer
    greedy_gain: Gain | None  # the gain in that return, if the explorer is not the baseline's
    deployed_return: Estimate  # the return of the trained agents, as they would be deployed
    deployed_gain: Gain | None
    greedy_verdict: Verdict | None = None
    advice: Advice | None = None
    speedup: Estimate | None = None  # how many times sooner it reaches the baseline's final score

    def verdict_text(self) -> str:
        """Return the verdict for display, with the uncorrected verdict too if that differs."""
        if self.verdict == self.uncorrected_verdict:
            return self.verdict or "baseline"
        return f"{self.verdict} (uncorrected: {self.uncorrected_verdict})"


def place_of(env: str, learner: str) -> str:
    """Return a name such as "ppo on CartPole-v1", leaving out a part that is empty."""
    return " on ".join(filter(None, [learner, env]))


def grid_of(records: Sequence[Record]) -> Grid:
    """Group records by environment and learner, and then by variant, in order of appearance."""
    grid: Grid = defaultdict(lambda: defaultdict(list))
    for record in records:
        grid[record.labels.env, record.labels.learner][record.labels.variant].append(record)
    return grid


def comparisons(grid: Grid, threshold: float | None) -> list[tuple[Comparison, Evidence | None]]:
    """Compare every variant with its baseline, with Holm's correction over the whole study.

    The result has each variant's row and the evidence for its advice, which is None for a baseline.
    The advice on a variant with another explorer rests on its greedy return. `threshold` is the
    score to count the steps to, or None to choose one from the learning curves.
    """
    rows, cases = [], []
    for variants in grid.values():
        groups = list(variants.values())
        level = _halfway(groups) if threshold is None else threshold
        rows += [_comparison(group, groups[0], level) for group in groups]
        cases += [(group, groups[0]) for group in groups]
    by_score = iter(holm_verdicts([row.gain for row in rows if row.gain]))
    for_advice = iter(holm_verdicts([row.greedy_gain or row.gain for row in rows if row.gain]))

    compared: list[tuple[Comparison, Evidence | None]] = []
    for row, (group, baseline) in zip(rows, cases, strict=True):
        if row.gain is None:
            compared.append((row, None))
            continue
        scores = _greedy_returns if row.greedy_gain else _scores
        score_verdict, advice_verdict = next(by_score), next(for_advice)
        evidence = Evidence(
            scores(group),
            scores(baseline),
            row.greedy_gain or row.gain,
            advice_verdict if row.greedy_gain else score_verdict,
            diagnose_length([baseline, group]),
            rise_of(curves_from_start(baseline)),
            deployed=row.deployed_gain,
        )
        row = dataclasses.replace(
            row,
            verdict=score_verdict,
            greedy_verdict=advice_verdict if row.greedy_gain else None,
            advice=advise(evidence),
            speedup=speedup(curves_of(group), curves_of(baseline), evidence.rise),
        )
        compared.append((row, evidence))
    return compared


def _scores(group: Sequence[Record]) -> Sequence[float | None]:
    """Return the scores of the trials that have run, with None for any that gave no score."""
    return scores_of(finished(group))


def _greedy_returns(group: Sequence[Record]) -> Sequence[float | None]:
    """Return each run's return without exploration after training, with None for a crash.

    A trial from a run folder of format 1 may have only its evaluation return, which is then used.
    """
    measured = [(each.measures.greedy_return, each.measures.evaluation_return) for each in group]
    returns = [evaluated if greedy is None else greedy for greedy, evaluated in measured]
    return [r for r, each in zip(returns, group, strict=True) if r is not None or each.error]


def _comparison(group: list[Record], baseline: list[Record], threshold: float | None) -> Comparison:
    """Build one variant's row from its records, without Holm's correction, advice or speed-up."""

    def mean_of(name: str) -> Estimate:
        return mean_interval(getattr(record.measures, name) for record in group)

    labels, score_gain, greedy_gain = group[0].labels, None, None
    if group is not baseline:
        score_gain = gain(_scores(group), _scores(baseline), labels.metric)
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
        gain=score_gain,
        verdict=verdict(score_gain) if score_gain else None,
        uncorrected_verdict=verdict(score_gain) if score_gain else None,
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
    """Return the score halfway from the runs' mean first score to the best variant's final one.

    The result is None if a variant has no curve, or if no variant improved.
    """
    curves = [[c for c in map(without_none, curves_of(group)) if len(c)] for group in groups]
    if not all(curves):
        return None
    start = np.mean([curve[0] for variant in curves for curve in variant])
    end = max(np.mean([curve[-1] for curve in variant]) for variant in curves)
    return float(start + end) / 2 if end > start and not np.isclose(end, start) else None


@dataclasses.dataclass(frozen=True)
class Aggregate:
    """A variant's interquartile mean score over all environments and seeds.

    Each environment's scores are first scaled so that its worst run is 0 and its best is 1. A run
    without a score counts as the worst.
    """

    learner: str
    variant: str
    interquartile_mean: Estimate


def aggregate(
    results: Sequence[Comparison], macros_by_env: Mapping[str, Mapping[str, str]]
) -> tuple[Aggregate, ...]:
    """Return the normalised score across environments of each variant that ran on all of them.

    The result is empty if there is only one environment. `macros_by_env` has the `--macro` values
    whose actions differ between environments, each of which counts as one variant.
    """
    by_env: dict[str, list[float]] = defaultdict(list)
    for row in results:
        by_env[row.env] += without_none(row.scores).tolist()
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
    """Yield the names that a variant shares across environments in which its macro differs.

    Such a name has the `--macro` value, such as `published:a2c`, in place of the macro's actions.
    """
    macro, joint, explorer = row.variant.partition(" with ")
    for label, by_env in macros_by_env.items():
        if by_env.get(row.env) == macro:
            yield f"{label}{joint}{explorer}"
