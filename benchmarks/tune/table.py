"""Print the table of docs/benchmarks.md, from the answers that `measure.py` recorded.

python benchmarks/tune/table.py [--seed 0]
"""

import argparse
from statistics import fmean

from answers import RESULTS, read
from tasks import KNOWN, TASKS

from longstride.report.wording import number
from longstride.stats.intervals import present
from longstride.stats.verdicts import gain, verdict

METHODS = ("tune", "search", "tpe", "hand")
MARKS = {"helps": "**{}**", "hurts": "*{}*", "inconclusive": "{}"}


def gain_of(answer):
    return gain(answer["scores"], answer["plain"])


def cell(answer):
    if answer is None:
        return ""
    if not answer["variant"]:
        return "plain"
    return MARKS[verdict(gain_of(answer))].format(f"{gain_of(answer).mean:+.3g}")


def row(name, answers):
    task, tuned = TASKS[name], answers["tune"]
    agent = f"{task.learner}, {tuned['steps'] / 1000:g}k"
    plain = number(present(tuned["plain"]).mean())
    cells = [cell(answers.get(method)) for method in METHODS]
    return [name, agent, plain, f"`{tuned['advice']}`", f"{tuned['runs']:.0f}", *cells]


def shares_of_best(answers):
    """Each method's gain, as a share of the largest gain or loss of the three."""
    gains = {method: gain_of(answers[method]).mean for method in METHODS[:3]}
    scale = max(map(abs, gains.values())) or 1
    return {method: value / scale for method, value in gains.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    tasks = {}
    for answer in sorted(read(RESULTS), key=lambda each: list(TASKS).index(each["task"])):
        if answer["seed"] == seed:
            tasks.setdefault(answer["task"], {})[answer["method"]] = answer

    print("| Task | Learner, steps | Plain | Advice | Runs | `tune` | `search` | TPE | By hand |")
    print("|---" * 9 + "|")
    group = None
    for name, answers in tasks.items():
        if TASKS[name].group != group:
            group = TASKS[name].group
            print(f"| *{group.capitalize()}* " + "| " * 8 + "|")
        print("| " + " | ".join(row(name, answers)) + " |")

    known = [each for name, each in tasks.items() if TASKS[name].group == KNOWN and "hand" in each]
    shares = [gain_of(each["tune"]).mean / gain_of(each["hand"]).mean for each in known]
    print("\nShares of the gain found by hand:", ", ".join(f"{each:.2f}" for each in shares))
    print(f"Their mean, with none counted above 1: {fmean(min(each, 1) for each in shares):.2f}")
    complete = [shares_of_best(each) for each in tasks.values() if set(METHODS[:3]) <= set(each)]
    for method in METHODS[:3] if complete else ():
        mean = fmean(each[method] for each in complete)
        print(f"{method}: {mean:.2f} of the largest gain or loss, over {len(complete)} tasks")


if __name__ == "__main__":
    main()
