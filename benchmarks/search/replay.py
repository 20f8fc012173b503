"""Replay each search strategy on recorded scores, and print how good its winners truly are.

    python -m benchmarks.search.replay [--replays 100] [--figure docs/figures/search.png]

The tables come from benchmarks.search.tabulate. Each replay splits a table's seeds at random. The
search draws its scores from one part, and the other part gives each macro's true gain.
"""

import argparse
import csv
import itertools
from collections import defaultdict

import loky
import numpy as np
from matplotlib.ticker import NullLocator

from benchmarks.search.tasks import SEARCH_SEEDS, TABLES, TASKS
from longstride.report.figures import legend, line_style, panels, style
from longstride.search.strategies import STRATEGIES
from longstride.search.strategy import SearchSpace
from longstride.stats.verdicts import gain, verdict

BUDGETS = (12, 25, 50, 100)
COMPARED = ("random", "genetic", "surrogate")
CEILING = "every macro on 8 seeds"


def read_table(task: str) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """Return a task's macros, and their scores in an array of shape [macro, seed].

    The first macro is the empty one.
    """
    _, *rows = csv.reader((TABLES / f"{task}.csv").read_text().splitlines())
    macros = [() if row[0] == "none" else tuple(map(int, row[0].split(","))) for row in rows]
    return macros, np.array([row[1:] for row in rows], dtype=float)


def replay(task: str, name: str, number: int, budgets=BUDGETS, **settings) -> list[float]:
    """Replay one search by the strategy `name`, with `number` as its seed.

    Return the true gain of its winner at each budget, followed by the best true gain of any macro.
    """
    macros, scores = read_table(task)
    rng = np.random.default_rng(number)
    drawable, unseen = np.split(rng.permuted(scores, axis=1), [SEARCH_SEEDS], axis=1)
    truth = dict(zip(macros, unseen.mean(axis=1) - unseen[0].mean(), strict=True))
    best = max(truth[macro] for macro in macros[1:])
    if name == CEILING:
        return [truth[macros[1 + drawable[1:].mean(axis=1).argmax()]]] * len(budgets) + [best]

    space = SearchSpace(max(map(max, macros[1:])) + 1, TASKS[task].max_length)
    runs = dict(zip(macros, map(itertools.cycle, drawable.tolist()), strict=True))
    strategy, told, winners = STRATEGIES[name].make(space, rng, **settings), 0, []
    while len(winners) < len(budgets):
        # No strategy knows its budget, so one long search gives the winners of all smaller budgets.
        for macro in strategy.ask():
            strategy.tell([macro], [next(runs[macro])])
            if (told := told + 1) in budgets:
                winners.append(truth[strategy.best()])
    return [*winners, best]


def some_macro_helps(task: str) -> bool:
    """Tell whether the best macro on half of the seeds clearly beats no macro on the others."""
    choosing, testing = np.array_split(read_table(task)[1], 2, axis=1)
    return verdict(gain(testing[1 + choosing[1:].mean(axis=1).argmax()], testing[0])) == "helps"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replays", type=int, default=100)
    parser.add_argument("--figure")
    options = parser.parse_args()
    pool = loky.get_reusable_executor(env={"OPENBLAS_NUM_THREADS": "1"})
    shares = defaultdict(dict)
    print("| Task | Strategy |", " | ".join(f"{runs} runs" for runs in BUDGETS), "|")
    print("|---" * (2 + len(BUDGETS)) + "|")
    for task, name in itertools.product(TASKS, (*COMPARED, CEILING)):
        jobs = [pool.submit(replay, task, name, number) for number in range(options.replays)]
        *gains, best = np.array([job.result() for job in jobs]).T
        cells = [f"{np.mean(each < 0):.0%}" for each in gains]
        if some_macro_helps(task):
            shares[task][name] = np.mean(gains, axis=1) / best.mean()
            cells = [f"{s:.2f} ({cell})" for s, cell in zip(shares[task][name], cells, strict=True)]
        print(f"| {task} | {name} |", " | ".join(cells), "|", flush=True)
    tuned = [by_name for task, by_name in shares.items() if not TASKS[task].held_out]
    shares["mean of the tuning tasks"] = {n: np.mean([t[n] for t in tuned], 0) for n in tuned[0]}
    for name, means in shares["mean of the tuning tasks"].items():
        print(f"| mean | {name} |", " | ".join(f"{share:.2f}" for share in means), "|")
    if options.figure:
        draw(shares, options.figure)


def draw(shares: dict[str, dict[str, np.ndarray]], path: str) -> None:
    """Plot each strategy's share of the best gain by budget, with a panel for each task."""
    with style():
        figure, axes = panels(len(shares), height=2.3)
        for each, (task, by_name) in zip(axes, shares.items(), strict=True):
            for i, name in enumerate(COMPARED):
                each.plot(BUDGETS, by_name[name], marker="o", gid=name, **line_style(i))
            each.plot(BUDGETS, by_name[CEILING], ":", color="black", gid=CEILING)
            title = task + " (held out)" * (task in TASKS and TASKS[task].held_out)
            each.set(title=title, xscale="log", xlabel="training runs", ylabel="share of best gain")
            each.set_xticks(BUDGETS, map(str, BUDGETS))
            each.xaxis.set_minor_locator(NullLocator())
            each.set_ylim(min(0, each.get_ylim()[0]), 1.02)
        legend(figure)
        figure.savefig(path, dpi=120)


if __name__ == "__main__":
    main()
