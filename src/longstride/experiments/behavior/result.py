"""The result of a behaviour study: the analyses by policy and epoch, and how policies differ.

A policy here is the agent under one explorer, and has that explorer's name. The baseline is the
policy named `monolithic`, or else the first policy.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from longstride.report.wording import interval
from longstride.runtime.episodes import TRACES
from longstride.runtime.folder import StoredStudy
from longstride.runtime.record import Record, with_role
from longstride.stats.behavior import Analyses, AnalysisSettings, analyse
from longstride.stats.intervals import Estimate, MeanWithError, measure_mean, without_none
from longstride.stats.traces import load_traces
from longstride.stats.verdicts import Gain, difference, holm_verdicts
from longstride.studies.result import Result, common_fields

# The analyses that give one number.
SCALARS = (
    "terminal_explore_share",
    "exploit_return_share",
    "post_explore_entropy",
    "top_exploit_return",
    "mean_return",
    "explore_share",
)
SERIES = ("early_exploration", "return_profile")  # the analyses that give a list
_TESTED = SCALARS[:4]  # the analyses that are tested against the baseline
_WORDS = {"helps": "higher", "hurts": "lower", "inconclusive": "inconclusive"}

ByEnv = Mapping[str, Analyses]  # one policy's analyses, by environment


@dataclasses.dataclass(frozen=True)
class Difference:
    """A policy's value in one analysis minus the baseline's, at the last epoch.

    Over several environments, the difference in `top_exploit_return` is relative to the baseline's
    value.
    """

    policy: str
    analysis: str
    difference: Gain
    verdict: str  # higher, lower or inconclusive; Holm-corrected


@dataclasses.dataclass(frozen=True, kw_only=True)
class BehaviorResult(Result):
    """The result of `behavior`: each policy's analyses, and how they differ from the baseline's."""

    # Each policy's analyses at the last epoch, averaged over environments.
    policies: dict[str, dict[str, Any]]
    # The analyses that give one number, by policy, epoch and name.
    epochs: dict[str, dict[int, dict[str, Estimate]]]
    baseline: str | None  # the name of the policy that the others are tested against
    differences: tuple[Difference, ...]

    def sentence(self) -> str:
        """Return a sentence that lists each policy's significant differences from the baseline."""
        if not self.differences:
            return "There are no two policies to compare" + ("." if self.finished else " yet.")
        by_policy: dict[str, list[str]] = {each.policy: [] for each in self.differences}
        for each in self.differences:
            if each.verdict != "inconclusive":
                by_policy[each.policy].append(f"{each.verdict} {each.analysis}")
        claims = [
            f"{policy} has {', '.join(findings) or 'no clear difference'}"
            for policy, findings in by_policy.items()
        ]
        return f"Against {self.baseline}, {'; '.join(claims)}."

    def lines(self) -> list[str]:
        """Return the lines of the printed summary: each analysis, with each policy's value."""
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


def _of_complete_epochs(records: Sequence[Record]) -> list[Record]:
    """Return the finished records of episodes, from the epochs in which no trial is pending.

    Leaving out the other epochs ensures that policies are compared after equal training.
    """
    trials = with_role(records, "episodes")
    pending = {(r.labels.env, r.labels.epoch) for r in trials if r.status == "pending"}
    return [r for r in trials if r.is_finished and (r.labels.env, r.labels.epoch) not in pending]


def last_epoch_records(records: Sequence[Record]) -> dict[tuple[str, str], Record]:
    """Return the record of the latest complete epoch, for each pair of policy and environment."""
    last: dict[tuple[str, str], Record] = {}
    for record in _of_complete_epochs(records):
        key = record.labels.explore or "", record.labels.env
        last[key] = max(last.get(key, record), record, key=lambda each: each.labels.epoch or 0)
    return last


def read(run: StoredStudy) -> BehaviorResult:
    """Build the result of a `behavior` study, by analysing the traces in its run folder."""
    folder, records = run.folder, run.records
    settings = AnalysisSettings(**run.header.details["analysis"])
    history: dict[str, dict[int, dict[str, Analyses]]] = defaultdict(lambda: defaultdict(dict))
    for record in _of_complete_epochs(records):
        traces, labels = load_traces(folder.read(f"{record.key}.{TRACES}")), record.labels
        history[labels.explore or ""][labels.epoch or 0][labels.env] = analyse(traces, settings)
    last: dict[str, dict[str, Analyses]] = defaultdict(dict)
    visits: dict[str, dict[str, Any]] = defaultdict(dict)
    for (policy, env), record in last_epoch_records(records).items():
        last[policy][env] = history[policy][record.labels.epoch or 0][env]
        if record.measures.visits:
            visits[policy].setdefault("visits", record.measures.visits)
            visits[policy].setdefault("visits_by_env", {})[env] = record.measures.visits

    baseline = "monolithic" if "monolithic" in last else next(iter(last), None)
    return BehaviorResult(
        policies={
            name: _policy_summary(last[name], last[baseline or name]) | visits[name]
            for name in last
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


def _over_envs(measures: Iterable[MeanWithError]) -> MeanWithError:
    """Return the mean of one measure for each environment, with its standard error across them.

    If only one environment has a value, that measure is returned, with its error over episodes.
    """
    defined = [measure for measure in measures if measure.mean is not None]
    return defined[0] if len(defined) == 1 else measure_mean(without_none(m.mean for m in defined))


def _scalars(by_env: ByEnv, baseline: ByEnv) -> dict[str, Estimate]:
    """Return each analysis that gives one number, averaged over environments, with its interval.

    The result includes `top_exploit_ratio`, which is `top_exploit_return` over the baseline's.
    """
    values = {name: _over_envs(getattr(each, name) for each in by_env.values()) for name in SCALARS}
    values["top_exploit_ratio"] = _over_envs(
        each.top_exploit_return.over(baseline[env].top_exploit_return)
        for env, each in by_env.items()
        if env in baseline
    )
    return {name: measure.interval() for name, measure in values.items()}


def _policy_summary(by_env: ByEnv, baseline: ByEnv) -> dict[str, Any]:
    """Return a policy's entry in `BehaviorResult.policies`: its analyses and their intervals."""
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
    """Test every other policy against the baseline in four analyses, with Holm's correction.

    `last` has each policy's analyses at the last epoch. On one environment this is Welch's test
    over episodes, and on several it is a paired t test over environments.
    """
    gains = {}
    for policy in [name for name in last if name != baseline]:
        for name in _TESTED:
            pairs = [
                (getattr(each, name), getattr(last[baseline or policy][env], name))
                for env, each in last[policy].items()
                if env in last[baseline or policy]
            ]
            pairs = [pair for pair in pairs if None not in (pair[0].mean, pair[1].mean)]
            if len(pairs) != 1:  # Test the environments' differences against 0.
                changes = [a.mean - b.mean for a, b in pairs]
                if name == "top_exploit_return":  # Each game has its own scale of returns.
                    changes = [(a.mean - b.mean) / abs(b.mean) for a, b in pairs if b.mean]
                pairs = [(measure_mean(without_none(changes)), MeanWithError(0, 0, 1))]
            gains[policy, name] = difference(*pairs[0], metric=name)
    verdicts = holm_verdicts(list(gains.values()))
    return tuple(
        Difference(*key, gain, _WORDS[verdict])
        for (key, gain), verdict in zip(gains.items(), verdicts, strict=True)
    )
