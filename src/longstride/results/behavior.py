"""The result of a behaviour study: the analyses by policy and epoch, and how policies differ."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from longstride.analysis.behavior import Analyses, AnalysisSettings, analyse
from longstride.analysis.intervals import Estimate, Measure, measure_mean, present
from longstride.analysis.traces import load_traces
from longstride.analysis.verdicts import Gain, difference, holm_verdicts
from longstride.results.common import Result, tally, trial_warnings
from longstride.runs.episodes import TRACES
from longstride.runs.folder import Entry, RunFolder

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


def played(entries: Sequence[Entry]) -> list[Entry]:
    """Without epochs that are still being played, where policies of unlike age would meet."""
    plays = [((e.labels["env"], e.labels["epoch"]), e) for e in entries if "epoch" in e.labels]
    begun = {epoch for epoch, entry in plays if entry.status == "pending"}
    return [entry for epoch, entry in plays if entry.result and epoch not in begun]


def last_played(entries: Sequence[Entry]) -> dict[tuple[str, str], Entry]:
    """The last epoch of each policy and environment."""
    last: dict[tuple[str, str], Entry] = {}
    for entry in played(entries):
        key = entry.labels["explore"], entry.labels["env"]
        last[key] = max(last.get(key, entry), entry, key=lambda each: each.labels["epoch"])
    return last


def behavior_result(folder: RunFolder, entries: Sequence[Entry]) -> BehaviorResult:
    settings = AnalysisSettings(**folder.header()["details"]["analysis"])
    history: dict[str, dict[int, dict[str, Analyses]]] = defaultdict(lambda: defaultdict(dict))
    for entry in played(entries):
        traces, labels = load_traces(folder.file(f"{entry.key}.{TRACES}")), entry.labels
        history[labels["explore"]][labels["epoch"]][labels["env"]] = analyse(traces, settings)
    last: dict[str, dict[str, Analyses]] = defaultdict(dict)
    visits: dict[str, dict[str, Any]] = defaultdict(dict)
    for (policy, env), entry in last_played(entries).items():
        last[policy][env] = history[policy][entry.labels["epoch"]][env]
        if entry.get("visits"):
            visits[policy].setdefault("visits", entry.get("visits"))
            visits[policy].setdefault("visits_by_env", {})[env] = entry.get("visits")

    baseline = "monolithic" if "monolithic" in last else next(iter(last), None)
    finished = folder.decisions().get("finished", False)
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
        finished=finished,
        warnings=tuple(trial_warnings(entries, finished)),
        folder=folder.path,
        **tally(entries),
    )


def _over_envs(measures: Iterable[Measure]) -> Measure:
    """On several environments, the mean of theirs, with its error over environments."""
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
