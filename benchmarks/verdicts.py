"""Simulate studies, to measure how often `helps` is false and how often a true gain is found.

python benchmarks/verdicts.py [KIND_OF_SCORES...]
"""

import sys

import numpy as np

from longstride.stats.sequential import gain_at, interim_analyses, is_settled
from longstride.stats.verdicts import verdict

STUDIES = 10_000
SEEDS = (2, 3, 5, 10, "auto", "tune")
TUNES_SEEDS = 8  # the most seeds that a default `tune` trains for each side


def with_losses(rng, size, effect):
    """Draw normal scores, and lose those below the baseline's median of 0 as if they crashed."""
    scores = rng.normal(effect, 1, size)
    return np.where(scores < 0, None, scores)


def normal(rng, size, effect):
    return rng.normal(effect, 1, size)


def sooner_or_higher(rng, size, effect):
    """Draw `tune`'s scores of noisy evaluation curves.

    Each curve rises at a random time, but a fifth of them never rise.
    """
    starts = np.where(rng.random((size, 1)) < 0.2, np.inf, rng.uniform(0, 8, (size, 1)))
    curves = np.clip(np.arange(10) - starts, 0, 2) / 2 + rng.normal(0, 0.2, (size, 10))
    return (curves.mean(axis=1) + curves[:, -1]) / 2 + 0.34 * effect


# Each function draws `size` scores, whose true gain is `effect` of the baseline's standard
# deviations.
SCORES = {
    "normal": normal,
    "skewed (log-normal)": lambda rng, size, effect: rng.lognormal(0, 1, size) + 2.16 * effect,
    "two outcomes (40% solve)": lambda rng, size, effect: rng.random(size) < 0.4 + 0.49 * effect,
    "rare success (10% solve)": lambda rng, size, effect: rng.random(size) < 0.1 + 0.3 * effect,
    "normal, bad seeds lost": with_losses,
    "evaluation curves": sooner_or_higher,
}


def confirm(draw, seeds, effect, rng, attempt=1):
    """Simulate one confirmation, with scores from `draw` and a true gain of `effect`.

    Return whether its verdict is `helps`, the seeds that each side took, and whether its interval
    contains `effect`.
    """
    analyses = interim_analyses("auto", TUNES_SEEDS) if seeds == "tune" else interim_analyses(seeds)
    scores = list(draw(rng, analyses[-1].seeds, effect))
    baseline = list((normal if draw is with_losses else draw)(rng, analyses[-1].seeds, 0))
    for analysis in analyses:
        gain = gain_at(
            analysis, attempt, scores[: analysis.seeds], baseline[: analysis.seeds], "final"
        )
        if is_settled(analysis, gain):
            break
    covers = gain.low is not None and gain.low <= effect <= gain.high
    return verdict(gain) == "helps", analysis.seeds, covers


def simulate(draw, seeds, effect):
    """Return the means of `confirm`'s three results over many simulated studies."""
    rng = np.random.default_rng(0)
    return np.mean([confirm(draw, seeds, effect, rng) for _ in range(STUDIES)], axis=0)


def main(kinds):
    print("False `helps` with no effect / power at one standard deviation\n")
    print(f"| Scores | {' | '.join(map(str, SEEDS))} |\n{'|---' * (len(SEEDS) + 1)}|")
    for name in kinds or SCORES:
        draw = SCORES[name]
        cells = (f"{simulate(draw, n, 0)[0]:.1%} / {simulate(draw, n, 1)[0]:.0%}" for n in SEEDS)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    if kinds:
        return
    print("\n| True gain | `helps` | Seeds a side | Interval covers it |\n|---|---|---|---|")
    for effect in (0, 0.5, 1, 2, 3):
        helps, seeds, covers = simulate(normal, "auto", effect)
        print(f"| {effect} sd | {helps:.1%} | {seeds:.1f} | {covers:.1%} |", flush=True)

    rng = np.random.default_rng(0)
    folders = (
        any(confirm(normal, 10, 0, rng, attempt)[0] for attempt in range(1, 6))
        for _ in range(STUDIES)
    )
    print(f"\nAny false `helps` in five attempts: {sum(folders) / STUDIES:.1%}")


if __name__ == "__main__":
    main(sys.argv[1:])
