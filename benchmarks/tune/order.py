"""Order the portfolio from the table of runs, and replay races over it to choose the rule.

    python -m benchmarks.tune.order [--write]

An entry's worth on a task is its return at the end, as a share of the way from the untrained level
to the task's best entry. With --write, portfolio.toml is put in the order that this finds.
"""

import argparse
import math
import statistics
from collections import defaultdict
from importlib import resources
from pathlib import Path

from benchmarks.tune.table import recorded
from longstride.studies.settings import DEFAULT_BUDGET
from longstride.tuning.halving import RULE, Rule, promoted, ranking
from longstride.tuning.portfolio import BRACKETS, portfolio

RULES = [
    Rule((1.0,), 1),
    Rule((0.5, 1.0), 1 / 2),
    Rule((0.4, 1.0), 1 / 3),
    Rule((0.3, 0.6, 1.0), 1 / 2),
    Rule((0.2, 0.5, 1.0), 1 / 2),
    Rule((0.1, 0.3, 1.0), 1 / 2),
]


def table() -> dict[str, dict[str, dict]]:
    """Return the rows by task and entry, each with its worth."""
    rows = defaultdict(dict)
    for row in recorded():
        rows[row["task"]][row["entry"]] = row
    for own in rows.values():
        start = statistics.median(row["curve"][0] for row in own.values())
        ends = {name: statistics.fmean(row["curve"][-2:]) for name, row in own.items()}
        for name, row in own.items():
            row["worth"] = max(0, ends[name] - start) / ((max(ends.values()) - start) or 1)
    return rows


def ordered(names: list[str], tasks: list[dict]) -> list[str]:
    """Take next the entry that adds most to the best so far. When none adds any, start afresh."""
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
    """Return the worth of the entry that wins a race among these rows."""
    rows = rows[: rule.most_entries(budget)]
    widths = rule.widths(len(rows))
    for number, share in enumerate(rule.rungs):
        points = round(10 * share)
        standings = [
            (
                (statistics.fmean(row["curve"][1 : points + 1]) + row["curve"][points]) / 2,
                -math.inf if (last := row["in_training"][points - 1]) is None else last,
            )
            for row in rows
        ]
        is_last = share == 1
        kept = ranking(standings)[:1] if is_last else promoted(standings, widths[number + 1])
        rows = [rows[index] for index in kept]
    return rows[0]["worth"]


def left_out(rule: Rule, rows: dict, budget: float) -> float:
    """Return the mean worth of the winners, where each task is raced in the others' order."""
    worths = []
    for task, own in rows.items():
        others = [each for name, each in rows.items() if name != task]
        for bracket in BRACKETS:
            order = ordered(list(portfolio()[bracket]), others)
            worths.append(raced(rule, [own[name] for name in order if name in own], budget / 2))
    return statistics.fmean(worths)


def write(orders: dict[str, list[str]]) -> None:
    path = Path(str(resources.files("longstride.tuning") / "portfolio.toml"))
    text = path.read_text()
    lines = {line.partition(" = ")[0]: line for line in text.splitlines()}
    tables = ["\n".join([f"[{b}]", *map(lines.get, orders[b])]) + "\n" for b in BRACKETS]
    path.write_text(text.partition("[plain]")[0] + "\n".join(tables))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    rows = table()
    orders = {b: ordered(list(portfolio()[b]), list(rows.values())) for b in BRACKETS}
    if parser.parse_args().write:
        write(orders)
    print(f"| Rungs | Kept | Entries | Budget {DEFAULT_BUDGET} | Budget 6 |\n{'|---' * 5}|")
    for rule in RULES:
        worths = [f"{left_out(rule, rows, budget):.3f}" for budget in (DEFAULT_BUDGET, 6)]
        name = ", ".join(f"{each:.0%}" for each in rule.rungs) + " (ours)" * (rule == RULE)
        entries = rule.most_entries(DEFAULT_BUDGET / 2)
        print(f"| {name} | {rule.keeps:.2g} | {entries} | {' | '.join(worths)} |")
    print(f"\n| Task | Best plain | Best with strides |\n{'|---' * 3}|")
    for task, own in rows.items():
        bests = (
            max((e for e in orders[b] if e in own), key=lambda e: own[e]["worth"]) for b in BRACKETS
        )
        cells = [f"{name}: {own[name]['curve'][-1]:g}" for name in bests]
        print(f"| {task} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
