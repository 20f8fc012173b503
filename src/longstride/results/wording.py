"""Results in words, the same on the terminal and in the report."""

from collections import Counter, defaultdict

from longstride.analysis.intervals import Estimate, present
from longstride.macros.parsing import format_macros
from longstride.results.behavior import SCALARS, BehaviorResult
from longstride.results.common import Result
from longstride.results.compare import CompareResult, Comparison
from longstride.results.search import SearchResult
from longstride.results.train import TrainResult
from longstride.runs.folder import RunFolder

MISSING = "n/a"


def number(value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return MISSING
    sign = "+" if signed else ""
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e12 else f"{value:{sign}.3g}"


def percent(share: float | None, *, signed: bool = False) -> str:
    return MISSING if share is None else f"{share:{'+' if signed else ''}.1%}"


def interval(estimate: Estimate | None, *, signed: bool = False) -> str:
    if estimate is None or estimate.low is None:
        return number(estimate.mean if estimate else None, signed=signed)
    mean, low, high = (
        number(x, signed=signed) for x in (estimate.mean, estimate.low, estimate.high)
    )
    return f"{mean} [{low}, {high}]"


def sentence(result: Result) -> str:
    """The finding of any study."""
    assert result.folder is not None
    subject = RunFolder(result.folder).header()["details"]["subject"]
    match result:
        case SearchResult():
            return search_sentence(result, subject)
        case TrainResult():
            return train_sentence(result, subject)
        case CompareResult():
            return compare_sentence(result)
        case BehaviorResult():
            return behavior_sentence(result)
    return f"{subject} has {result.runs:,} runs, with {result.env_steps:,} steps of training."


def search_sentence(result: SearchResult, subject: str) -> str:
    if result.macro is None:
        return f"The search for {subject} has no winner{'' if result.finished else ' yet'}."
    macro = format_macros([result.macro])
    if result.gain is None:
        return f"{macro} came first for {subject}. It was not confirmed, so no gain is claimed."
    seeds = sorted(len(present(side)) for side in (result.scores, result.baseline_scores))
    if result.gain.low is None:
        return f"{macro} came first for {subject}, but too few seeds have a score: inconclusive."
    claim = {
        "helps": f"{macro} helps {subject}",
        "hurts": f"{macro} hurts {subject}",
        "inconclusive": f"It is inconclusive whether {macro} helps {subject}",
    }[result.verdict or "inconclusive"]
    low, high = (number(end, signed=True) for end in (result.gain.low, result.gain.high))
    count = seeds[0] if seeds[0] == seeds[1] else f"{seeds[0]} or more"
    return (
        f"{claim}: the gain over no macro is {number(result.gain.mean, signed=True)} "
        f"(95% interval {low} to {high}) on {count} fresh seeds each."
    )


def compare_sentence(result: CompareResult) -> str:
    verdicts = Counter(each.verdict for each in result.results if each.verdict)
    if not verdicts:
        return "There is only a baseline, so nothing is compared."
    if verdicts.total() == 1:
        [only] = (each for each in result.results if each.verdict)
        return (
            f"{only.variant} for {only.learner} on {only.env}: {only.verdict}. The gain over the "
            f"baseline, with its 95% interval, is {interval(only.gain, signed=True)}."
        )
    return (
        f"Of {verdicts.total()} comparisons with the baseline, after Holm's correction: "
        f"{verdicts['helps']} helps, {verdicts['hurts']} hurts, "
        f"{verdicts['inconclusive']} inconclusive."
    )


def verdict_text(comparison: Comparison) -> str:
    if comparison.verdict == comparison.uncorrected_verdict:
        return comparison.verdict or "baseline"
    return f"{comparison.verdict} (uncorrected: {comparison.uncorrected_verdict})"


def behavior_sentence(result: BehaviorResult) -> str:
    if not result.differences:
        return "There are no two policies to compare" + ("." if result.finished else " yet.")
    found: dict[str, list[str]] = defaultdict(list)
    for each in result.differences:
        found[each.policy] += [f"{each.verdict} {each.analysis}"] * (each.verdict != "inconclusive")
    claims = [
        f"{policy} has {', '.join(findings) or 'no clear difference'}"
        for policy, findings in found.items()
    ]
    return f"Against {result.baseline}, {'; '.join(claims)}."


def behavior_rows(result: BehaviorResult) -> list[list[str]]:
    """For each analysis, its name and then each policy's value at the last epoch."""
    verdicts = {(each.policy, each.analysis): f" {each.verdict}" for each in result.differences}

    def cell(policy: str, name: str) -> str:
        values = result.policies[policy]
        estimate = Estimate(values[name], *values["intervals"][name])
        return interval(estimate) + verdicts.get((policy, name), "")

    names = [*SCALARS, "top_exploit_ratio"]
    return [[name, *(cell(policy, name) for policy in result.policies)] for name in names]


def train_sentence(result: TrainResult, subject: str) -> str:
    if result.score is None:
        return f"The run of {subject} has no score{'' if result.finished else ' yet'}."
    return (
        f"The run of {subject} scored {number(result.score)} after {result.env_steps:,} "
        f"primitive steps and {result.episodes:,} episodes."
    )
