"""The result of a behaviour study: the analyses by policy and epoch, and how policies differ."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from longstride.report.wording import interval
from longstride.runtime.episodes import TRACES
from longstride.runtime.folder import Run
from longstride.runtime.record import Record
from longstride.stats.behavior import Analyses, AnalysisSettings, analyse
from longstride.stats.intervals import Estimate, Measure, measure_mean, present
from longstride.stats.traces import load_traces
from longstride.stats.verdicts import Gain, difference, holm_verdicts
from longstride.studies.result import Result, common_fields

SCALARS = (
    "terminal_explore_share",
    "exploit_return_share",
    "post_explore_entropy",
    "top_exploit_return",
    "mean_return",
    "explore_share",
)
SERIES = ("early_exploration", "return_profile")
_TESTED = SCALARS[:4]
_WORDS = {"helps": "higher", "hurts": "lower", "inconclusive": "inconclusive"}

ByEnv = Mapping[str, Analyses]


@dataclasses.dataclass(frozen=True)
class Difference:
    """A policy's value less the baseline's, at the last epoch.

    Over several environments, that of `top_exploit_return` is a share of the baseline's value.
    """

    policy: str
    analysis: str
    difference: Gain
    verdict: str  # higher, lower or inconclusive; Holm-corrected


@dataclasses.dataclass(frozen=True, kw_only=True)
class BehaviorResult(Result):
    policies: dict[str, dict[str, Any]]  # the last epoch, over all environments
    epochs: dict[str, dict[int, dict[str, Estimate]]]  # by policy, then epoch
    baseline: str | None
    differences: tuple[Difference, ...]

    def sentence(self) -> str:
        if not self.differences:
            return "There are no two policies to compare" + ("." if self.finished else " yet.")
        found: dict[str, list[str]] = {each.policy: [] for each in self.differences}
        for each in self.differences:
            if each.verdict != "inconclusive":
                found[each.policy].append(f"{each.verdict} {each.analysis}")
        claims = [
            f"{policy} has {', '.join(findings) or 'no clear difference'}"
            for policy, findings in found.items()
        ]
        return f"Against {self.baseline}, {'; '.join(claims)}."

    def lines(self) -> list[str]:
        lines = []
        for name, *cells in self.rows():
            lines += [name, *map("  {}: {}".format, self.policies, cells)]
        return [*lines, self.sentence()]

    def rows(self) -> list[list[str]]:
        """Return a row for each analysis: its name, then each policy's value at the last epoch."""
        verdicts = {(each.policy, each.analysis): f" {each.verdict}" for each in self.differences}

        def cell(policy: str, name: str) -> str:
            values = self.policies[policy]
            estimate = Estimate(values[name], *values["intervals"][name])
            return interval(estimate) + verdicts.get((policy, name), "")

        names = [*SCALARS, "top_exploit_ratio"]
        return [[name, *(cell(policy, name) for policy in self.policies)] for name in names]


def played(records: Sequence[Record]) -> list[Record]:
    """Return the records of fully played epochs, so that policies are compared at the same age."""
    plays = [((e.labels.env, e.labels.epoch), e) for e in records if e.labels.role == "episodes"]
    begun = {epoch for epoch, record in plays if record.status == "pending"}
    return [record for epoch, record in plays if record.is_finished and epoch not in begun]


def last_played(records: Sequence[Record]) -> dict[tuple[str, str], Record]:
    """Return the record of the last epoch of each policy and environment."""
    last: dict[tuple[str, str], Record] = {}
    for record in played(records):
        key = record.labels.explore or "", record.labels.env
        last[key] = max(last.get(key, record), record, key=lambda each: each.labels.epoch or 0)
    return last


def read(run: Run) -> BehaviorResult:
    folder, records = run.folder, run.records
    settings = AnalysisSettings(**run.header.details["analysis"])
    history: dict[str, dict[int, dict[str, Analyses]]] = defaultdict(lambda: defaultdict(dict))
    for record in played(records):
        traces, labels = load_traces(folder.read(f"{record.key}.{TRACES}")), record.labels
        history[labels.explore or ""][labels.epoch or 0][labels.env] = analyse(traces, settings)
    last: dict[str, dict[str, Analyses]] = defaultdict(dict)
    visits: dict[str, dict[str, Any]] = defaultdict(dict)
    for (policy, env), record in last_played(records).items():
        last[policy][env] = history[policy][record.labels.epoch or 0][env]
        if record.measures.visits:
            visits[policy].setdefault("visits", record.measures.visits)
            visits[policy].setdefault("visits_by_env", {})[env] = record.measures.visits

    baseline = "monolithic" if "monolithic" in last else next(iter(last), None)
    return BehaviorResult(
        policies={
            name: _policy(last[name], last[baseline or name]) | visits[name] for name in last
        },
        epochs={
            policy: {
                epoch: _scalars(by_env, history[baseline or policy].get(epoch, {}))
                for epoch, by_env in sorted(epochs.items())
            }
            for policy, epochs in list(history.items())
        },
        baseline=baseline,
        differences=_differences(last, baseline),
        **common_fields(run),
    )


def _over_envs(measures: Iterable[Measure]) -> Measure:
    """Average over environments, with the standard error across them if there are several."""
    defined = [measure for measure in measures if measure.mean is not None]
    return defined[0] if len(defined) == 1 else measure_mean(present(m.mean for m in defined))


def _scalars(by_env: ByEnv, baseline: ByEnv) -> dict[str, Estimate]:
    values = {name: _over_envs(getattr(each, name) for each in by_env.values()) for name in SCALARS}
    values["top_exploit_ratio"] = _over_envs(
        each.top_exploit_return.over(baseline[env].top_exploit_return)
        for env, each in by_env.items()
        if env in baseline
    )
    return {name: measure.interval() for name, measure in values.items()}


def _policy(by_env: ByEnv, baseline: ByEnv) -> dict[str, Any]:
    values: dict[str, Any] = {}
    intervals: dict[str, Any] = {}
    for name, estimate in _scalars(by_env, baseline).items():
        values[name], intervals[name] = estimate.mean, [estimate.low, estimate.high]
    for name in SERIES:
        points = zip(*(getattr(each, name) for each in by_env.values()), strict=True)
        series = [_over_envs(point).interval() for point in points]
        values[name] = [point.mean for point in series]
        intervals[name] = [[point.low, point.high] for point in series]
    shares = np.concatenate([each.exploit_shares for each in by_env.values()])
    return values | {"exploit_shares": np.sort(shares)[::-1].tolist(), "intervals": intervals}


def _differences(last: Mapping[str, ByEnv], baseline: str | None) -> tuple[Difference, ...]:
    gains = {}
    for policy in [name for name in last if name != baseline]:
        for name in _TESTED:
            pairs = [
                (getattr(each, name), getattr(last[baseline or policy][env], name))
                for env, each in last[policy].items()
                if env in last[baseline or policy]
            ]
            pairs = [pair for pair in pairs if None not in (pair[0].mean, pair[1].mean)]
            if len(pairs) != 1:  # several environments are the sample, each paired with itself
                changes = [a.mean - b.mean for a, b in pairs]
                if name == "top_exploit_return":  # each game scores in its own unit
                    changes = [(a.mean - b.mean) / abs(b.mean) for a, b in pairs if b.mean]
                pairs = [(measure_mean(present(changes)), Measure(0, 0, 1))]
            gains[policy, name] = difference(*pairs[0], metric=name)
    verdicts = holm_verdicts(list(gains.values()))
    return tuple(
        Difference(*key, gain, _WORDS[verdict])
        for (key, gain), verdict in zip(gains.items(), verdicts, strict=True)
    )
