"""Test the two papers' claims, as claims.md planned.

    python -m benchmarks.claims collect RUNS    # copies the scores of the studies in RUNS
    python -m benchmarks.claims                 # prints the tests, from those copies

RUNS holds a run folder for each study, under the study's name.
"""

import argparse
import csv
import json
import math
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import stats

import longstride
from longstride.experiments.behavior.result import last_epoch_records
from longstride.runtime.episodes import TRACES
from longstride.runtime.folder import open_run
from longstride.runtime.record import with_role
from longstride.stats.behavior import AnalysisSettings, analyse
from longstride.stats.traces import load_traces

RESULTS = Path(__file__).parent / "results"
BEHAVIOR = RESULTS / "switching-minatar-behavior.json"
STAGES = {
    "macro-maze": ["validate", "reuse", "transfer", "sparsity"],
    "macro-minatar": ["validate-a2c", "validate-ppo"],
    "switching-minatar": ["training"],
}
MAZES = ["maze", "maze-sparse", "maze-very-sparse", "maze-super-sparse"]
ANALYSES = ["mean_return", "terminal_explore_share", "exploit_return_share"]
ANALYSES += ["post_explore_entropy", "top_exploit_return"]

# The scores of each variant, with the baseline first, by stage, environment and learner.
Cells = dict[tuple[str, str, str], dict[str, list[float]]]


def collect(runs: Path) -> None:
    for study, stages in STAGES.items():
        if not (runs / study / "report.html").exists():
            continue
        with (RESULTS / f"{study}.csv").open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(
                ["stage", "env", "learner", "variant", "macro", "seed", "score", "greedy"]
            )
            for stage in stages:
                for record in open_run(runs / study / stage).records:
                    labels, measures = record.labels, record.measures
                    names = [labels.env, labels.learner, labels.variant, labels.macro, labels.seed]
                    scores = [f"{each:.4g}" for each in (measures.score, measures.greedy_return)]
                    writer.writerow([stage, *names, *scores])
    if (folder := runs / "switching-minatar" / "behavior").exists():
        BEHAVIOR.write_text(json.dumps(behavior_of(folder), indent=1) + "\n")


def behavior_of(folder: Path) -> dict:
    """Return a behaviour study's verdicts, and each game's returns and analyses at the end."""
    run, games = open_run(folder), defaultdict(dict)
    for (policy, game), record in last_epoch_records(run.records).items():
        traces = load_traces(run.folder.read(f"{record.key}.{TRACES}"))
        analyses = analyse(traces, AnalysisSettings())
        games[game][policy] = {name: getattr(analyses, name).mean for name in ANALYSES}
        games[game][policy]["steps_to_fifth_explore_step"] = analyses.early_exploration[4].mean
    returns = {
        each.labels.env: {"training": each.measures.score, "greedy": each.measures.greedy_return}
        for each in with_role(run.records, "train")
    }
    differences = longstride.load(folder).to_json()["differences"]
    return {"differences": differences, "games": games, "returns": returns}


def read_cells(study: str, column: str = "score") -> Cells:
    cells: Cells = defaultdict(lambda: defaultdict(list))
    with (RESULTS / f"{study}.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            cell = cells[row["stage"], row["env"], row["learner"]]
            cell[row["variant"]].append(float(row[column]))
    return cells


def contrast(terms: list[tuple[float, list[float]]]) -> str:
    """Return a weighted sum of independent samples' means, with a Welch-Satterthwaite interval."""
    mean = sum(weight * statistics.fmean(sample) for weight, sample in terms)
    parts = [(weight**2 * statistics.variance(s) / len(s), len(s) - 1) for weight, s in terms]
    variance = sum(part for part, _ in parts)
    if not variance:
        return f"{mean:+.3f}, with no variation between seeds"
    degrees = variance**2 / sum(part**2 / own_degrees for part, own_degrees in parts)
    radius = stats.t.ppf(0.975, degrees) * math.sqrt(variance)
    sign = "above 0" if mean > radius else "below 0" if mean < -radius else "bounded"
    return f"{mean:+.3f} [{mean - radius:+.3f}, {mean + radius:+.3f}] {sign}"


def gain_terms(cell: dict[str, list[float]], of: int, over: int, weight: float) -> list:
    """Return the terms of one variant's gain over another. Both are given by their position."""
    samples = list(cell.values())
    return [(weight, samples[of]), (-weight, samples[over])]


def mean_gain(cells: list[dict], of: int, over: int = 0, relative: bool = False) -> str:
    """Return the mean gain over cells. A relative one is a share of each cell's best mean score."""
    terms = []
    for cell in cells:
        unit = max(map(statistics.fmean, cell.values())) if relative else 1
        terms += gain_terms(cell, of, over, 1 / unit / len(cells))
    return contrast(terms)


def print_scores(cells: Cells) -> None:
    for place, cell in cells.items():
        print(", ".join(place))
        for position, (variant, scores) in enumerate(cell.items()):
            gain = mean_gain([cell], position) if position else ""
            print(f"  {variant}: {statistics.fmean(scores):.3g} on {len(scores)} seeds  {gain}")


def print_maze_claims() -> None:
    print_scores(cells := read_cells("macro-maze"))
    validation = [cells["validate", "maze", "a2c"]]
    print("Validation:", mean_gain(validation, 1))
    print("Over the best repeat:", mean_gain(validation, 1, over=2))
    print("Reuse:", mean_gain([cell for place, cell in cells.items() if place[0] == "reuse"], 1))
    for stage, learner in ("transfer", "a2c"), ("sparsity", "q"):
        ladder = [cells[stage, maze, learner] for maze in MAZES]
        print(f"Transfer with {learner}:", mean_gain(ladder[1:], 1))
        centred = np.arange(len(ladder)) - (len(ladder) - 1) / 2
        weights = centred / (centred**2).sum()  # of a least-squares slope
        terms = [gain_terms(cell, 1, 0, w) for cell, w in zip(ladder, weights, strict=True)]
        print(f"Slope of the gain with {learner}:", contrast([t for own in terms for t in own]))


def print_macro_claims() -> None:
    print_scores(cells := read_cells("macro-minatar"))
    every = list(cells.values())
    print("Validation:", mean_gain(every, 1, relative=True))
    print("Over the best repeat:", mean_gain(every, 1, over=3, relative=True))
    print("Reuse:", mean_gain(every, 2, relative=True))


def print_switching_claims() -> None:
    print_scores(cells := read_cells("switching-minatar", "greedy"))
    every = list(cells.values())
    for position, explorer in list(enumerate(every[0]))[1:]:
        print(f"Training with {explorer}:", mean_gain(every, position, relative=True))

    behavior = json.loads(BEHAVIOR.read_text())
    for game, policies in behavior["games"].items():
        returns = behavior["returns"][game]
        print(f"{game} earns {returns['training']:.3g} in training, {returns['greedy']:.3g} greedy")
        print("  (monolithic, switching)")
        for name in policies["monolithic"]:
            print(f"  {name}: {', '.join(f'{each[name]:.3g}' for each in policies.values())}")
    for each in behavior["differences"]:
        mean, low, high = (each["difference"][key] for key in ("mean", "low", "high"))
        print(f"{each['analysis']}: {mean:+.3f} [{low:+.3f}, {high:+.3f}] {each['verdict']}")
    name = "steps_to_fifth_explore_step"
    ratios = [
        own["switching"][name] / own["monolithic"][name] for own in behavior["games"].values()
    ]
    print("Log of the ratio of the steps to the fifth:", contrast([(1, np.log(ratios).tolist())]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="?", choices=["collect"])
    parser.add_argument("runs", nargs="?", type=Path)
    if (args := parser.parse_args()).command == "collect":
        collect(args.runs)
    else:
        print_maze_claims()
        print_macro_claims()
        print_switching_claims()
