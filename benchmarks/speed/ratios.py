"""Measure how envpool, long held actions and bfloat16 change the speed of training.

    python -m benchmarks.speed.ratios [--rounds 5] [envpool] [holds] [bfloat16]

Use an idle machine.
"""

import argparse
from statistics import median

from benchmarks.speed.cases import CASES, Case
from benchmarks.speed.measure import on_one_core, time_ours

ACROBOT, MINIGRID = Case("Acrobot-v1", "ppo", 20_480), Case("MiniGrid-DoorKey-6x6-v0", "ppo", 5120)


def on_envpool(case):
    """Return a case on envpool's version of its environment.

    That is faster, and so gets 4 times the steps.
    """
    return case._replace(env=f"envpool:{case.env}", steps=4 * case.steps)


def in_bfloat16(case):
    return case._replace(settings={"precision": "bfloat16"})


HELD = [Case("maze", "ppo", 81_920), ACROBOT, on_envpool(ACROBOT), MINIGRID, on_envpool(MINIGRID)]
HELD += [CASES["cartpole-dqn"], CASES["breakout-a2c"], CASES["doom-a2c"]]
# The comparisons for each change, as (original case, changed case, macros of the changed case).
CHANGES = {
    "envpool": [(case, on_envpool(case), ()) for case in (ACROBOT, MINIGRID)],
    "holds": [(case, case, "holds:32") for case in HELD],
    "bfloat16": [(CASES["breakout-a2c"], in_bfloat16(CASES["breakout-a2c"]), ())],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("changes", nargs="*", default=list(CHANGES))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| Change | Case | Without | With | Ratio | Peak MiB, without / with |")
    print(f"{'|---' * 6}|")
    for change in options.changes:
        for case, changed, macros in CHANGES[change]:
            rounds = [
                (on_one_core(time_ours, case), on_one_core(time_ours, changed, macros))
                for _ in range(options.rounds)
            ]
            rates = (median(each[side].steps_per_second for each in rounds) for side in (0, 1))
            cells = [change, f"{case.learner} on {case.env}", *(f"{rate:,.0f}" for rate in rates)]
            ratio = median(b.steps_per_second / a.steps_per_second for a, b in rounds)
            cells += [f"**{ratio:.2f}**", " / ".join(f"{run.peak_mib:.0f}" for run in rounds[0])]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
