"""The learning algorithms, the engines that run their networks, and the evaluation of policies.

Each algorithm has one file, and follows the `Trainer` protocol of `trainer.py`. These terms are
used throughout the package:

- A primitive step is one call of the environment's `step`.
- A decision is one action of the agent, which may last for several primitive steps.
- A choice is one of the agent's discrete actions: a primitive action, or a macro, which is a fixed
  sequence of primitive actions.
- Strides are the ways to make a decision last longer: macros, a fixed repeat of every action, and
  durations that the agent picks. The plain agent is the same learner without such changes.
- A batch is a vectorised environment, and a member is one of the environments in it.
"""
