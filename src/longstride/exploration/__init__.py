"""Explorers, which decide when to leave the greedy policy, for how long, and what to do meanwhile.

An explorer generalises epsilon-greedy. Each environment is either in exploit mode, where it takes
the policy's action, or in explore mode, where the explorer chooses. A trigger starts an explore
period, which lasts for some decisions, called explore steps.

- The rate is the chance of starting a period at a step in exploit mode.
- The share is the fraction of all steps that are explore steps.
- A blind trigger ignores what the agent sees, and an informed one uses its value estimates.
"""
