"""Order the portfolio by recorded runs, and replay races over those runs to compare halving rules.

    python -m benchmarks.tune.order [--write]

The runs come from benchmarks.tune.table. An entry's worth on a task is the score that `tune` would
give its run, scaled so that the untrained level is 0 and the task's best entry is 1. With --write,
the order is saved in order.toml.
"""

import argparse
import statistics
from collections import defaultdict
from importlib import resources
from pathlib import Path

import tomli_w

from benchmarks.tune.table import recorded
from longstride.runtime.record import AUC_AND_FINAL, Labels, Measures, Record
from longstride.studies.settings import DEFAULT_BUDGET
from longstride.tuning.halving import RULE, Rule, promoted, ranking
from longstride.tuning.portfolio import BRACKETS, portfolio
from longstride.tuning.race import Contender
from longstride.tuning.recipe import Recipe

RULES = [
    Rule((1.0,), 1),
    Rule((0.5, 1.0), 1 / 2),
    Rule((0.4, 1.0), 1 / 3),
    Rule((0.3, 0.6, 1.0), 1 / 2),
    Rule((0.2, 0.5, 1.0), 1 / 2),
    Rule((0.1, 0.3, 1.0), 1 / 2),
]


def standing_after(row: dict, points: int) -> tuple[float, float]:
    """Return the race's score and tie-breaker for a run, after so many of its curve's 10 points."""
    curve = row["curve"][1 : points + 1]  # The first value is the untrained return.
    measures = Measures(score=curve[-1], curve=curve, training_curve=row["in_training"][:points])
    record = Record("", Labels("race"), reused=False, measures=measures)
    return Contender(Recipe(""), "plain", n_runs=1, records=[record]).standing(AUC_AND_FINAL)


def table() -> dict[str, dict[str, dict]]:
    """Return the recorded runs by task and then by entry, each with its worth added."""
    rows = defaultdict(dict)
    for row in recorded():
        rows[row["task"]][row["entry"]] = row
    for own in rows.values():
        start = statistics.median(row["curve"][0] for row in own.values())
        scores = {name: standing_after(row, points=10)[0] for name, row in own.items()}
        for name, row in own.items():
            row["worth"] = max(0, scores[name] - start) / ((max(scores.values()) - start) or 1)
    return rows


def ordered(names: list[str], tasks: list[dict]) -> list[str]:
    """Order the entries greedily, so that the first few are good on as many tasks as possible.

    The next entry is the one that most raises the sum, over the tasks, of the best worth so far.
    When none raises it, the remaining entries are ordered in the same way from scratch.
    """
    order, left, best = [], sorted(names), [0.0] * len(tasks)

    def with_(name: str) -> list[float]:
        worths = (rows[name]["worth"] if name in rows else 0 for rows in tasks)
        return list(map(max, best, worths))

    while left:
        name = max(left, key=lambda each: sum(with_(each)))
        if with_(name) == best and any(best):
            best = [0.0] * len(tasks)
            continue
        best = with_(name)
        order.append(name)
        left.remove(name)
    return order


def raced(rule: Rule, rows: list[dict], budget: float) -> float:
    """Replay a race among the recorded runs `rows`, and return the winner's worth."""
    rows = rows[: rule.most_entries(budget)]
    widths = rule.widths(len(rows))
    for number, share in enumerate(rule.rungs):
        standings = [standing_after(row, points=round(10 * share)) for row in rows]
        is_last = share == 1
        kept = ranking(standings)[:1] if is_last else promoted(standings, widths[number + 1])
        rows = [rows[index] for index in kept]
    return rows[0]["worth"]


def kind_of(rows: dict) -> str:
    """Return whether a task's actions are "continuous" or "discrete".

    Only a continuous task has a row for `sac`.
    """
    return "continuous" if "sac" in rows else "discrete"


def order_for(kind: str, bracket: str, tasks: list[dict]) -> list[str]:
    """Return a bracket's order, as learnt from the tasks that have this kind of actions."""
    return ordered(list(portfolio()[bracket]), [each for each in tasks if kind_of(each) == kind])


def left_out(rule: Rule, rows: dict, budget: float) -> float:
    """Return the mean worth of the races' winners, leaving each task out of the order in turn.

    Each task's two brackets are raced with the entries in the order that the other tasks give.
    """
    worths = []
    for task, own in rows.items():
        others = [each for name, each in rows.items() if name != task]
        for bracket in BRACKETS:
            order = order_for(kind_of(own), bracket, others)
            worths.append(raced(rule, [own[name] for name in order if name in own], budget / 2))
    return statistics.fmean(worths)


def write_order(tasks: list[dict]) -> None:
    """Write order.toml, with each bracket's order for continuous and for discrete actions."""
    orders = {
        kind: {bracket: order_for(kind, bracket, tasks) for bracket in BRACKETS}
        for kind in ("continuous", "discrete")
    }
    path = Path(str(resources.files("longstride.tuning") / "order.toml"))
    heading = "# Written by `python -m benchmarks.tune.order --write`.\n\n"
    path.write_text(heading + tomli_w.dumps(orders))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    rows = table()
    if parser.parse_args().write:
        write_order(list(rows.values()))
    print(f"| Rungs | Kept | Entries | Budget {DEFAULT_BUDGET} | Budget 6 |\n{'|---' * 5}|")
    for rule in RULES:
        worths = [f"{left_out(rule, rows, budget):.3f}" for budget in (DEFAULT_BUDGET, 6)]
        name = ", ".join(f"{each:.0%}" for each in rule.rungs) + " (ours)" * (rule == RULE)
        entries = rule.most_entries(DEFAULT_BUDGET / 2)
        print(f"| {name} | {rule.keeps:.2g} | {entries} | {' | '.join(worths)} |")
    print(f"\n| Task | Best plain | Best with strides |\n{'|---' * 3}|")
    for task, own in rows.items():
        bests = (
            max((e for e in portfolio()[b] if e in own), key=lambda e: own[e]["curve"][-1])
            for b in BRACKETS
        )
        cells = [f"{name}: {own[name]['curve'][-1]:g}" for name in bests]
        print(f"| {task} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
