"""`tune`, the main job: find the best way to train an agent, confirm it, and hand the agent over.

Start with study.py, which calls on the other modules in turn. They share these terms:

- A *stride* is an action that lasts several primitive steps: a macro, a repeat, or a duration that
  the agent picks. Here, explorers and novelty bonuses count as strides too. A *variant* says which
  of them an agent has, and a *plain* agent has none.
- The *portfolio* is the fixed list of *entries* that `tune` tries. An entry that has been fitted to
  the user's task is a *recipe*: a learner, changes to its settings, and a variant.
- The *race* is successive halving in two *brackets*, one of plain recipes and one of recipes with
  strides. A *rung* is one round of it, after which the better recipes are *promoted*.
- The *confirmation* trains the two brackets' winners, or *sides*, on fresh seeds. The *advice* then
  says which side to use, or which study to run next.
- A *trial* is a stored unit of work. A training run that pauses and resumes is several trials.
"""
