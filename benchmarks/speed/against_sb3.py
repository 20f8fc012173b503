"""Compare our steps per second with Stable-Baselines3's, in turns on one core. Use an idle machine.

python -m benchmarks.speed.against_sb3 [--rounds 3] [CASE ...]
"""

import argparse
from statistics import median

from benchmarks.speed.cases import CASES
from benchmarks.speed.measure import (
    environments_rate,
    on_one_core,
    replay_bytes,
    time_ours,
    time_sb3,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Case | Ours | SB3 | Ratio | Environments alone | Peak MiB, ours / SB3 |")
    print(f"{'|---' * 6}|")
    for name in options.cases:
        case = CASES[name]
        # With an emulator, a short run picks the faster of SB3's DummyVecEnv and SubprocVecEnv.
        # For cheaper environments, subprocesses are always slower.
        short = case._replace(learner="a2c", steps=case.steps // 8, settings={})
        processes = (
            case.config().uses_torch
            and case.config().settings.n_envs > 1
            and max(
                (False, True),
                key=lambda choice: on_one_core(time_sb3, short, choice).steps_per_second,
            )
        )
        rounds = [
            (on_one_core(time_ours, case), on_one_core(time_sb3, case, processes))
            for _ in range(options.rounds)
        ]
        ours, theirs = zip(*rounds, strict=True)

        cells = [
            name,
            f"{median(run.steps_per_second for run in ours):,.0f}",
            f"{median(run.steps_per_second for run in theirs):,.0f}"
            + " (subprocesses)" * processes,
            f"**{median(a.steps_per_second / b.steps_per_second for a, b in rounds):.2f}**",
            f"{median(on_one_core(environments_rate, case) for _ in rounds):,.0f}",
            f"{ours[0].peak_mib:,.0f} / {theirs[0].peak_mib:,.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    if "breakout-dqn" in options.cases:
        ours, theirs = on_one_core(replay_bytes, CASES["breakout-dqn"])
        print(f"\nReplay on Breakout, bytes a step: {ours:,.0f} against SB3's {theirs:,.0f}")


if __name__ == "__main__":
    main()
