"""Add the ONNX nodes that play a decision one primitive step at a time, as `deploy/agent.py` does.

A decision is one output of the policy, and may last several steps, as a macro or a held action
does. The network makes a new decision at every call, and the graph discards it while an earlier
decision is still in progress. That progress is kept in the first columns of the state. For a macro
it is one position, and for a held action it is the action and the number of steps left. Zeros mean
that no decision is in progress.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longstride.agents.trainer import RunConfig
from longstride.envs.categoricals import Categoricals
from longstride.exporting import decisions
from longstride.exporting.graph import Graph
from longstride.macros.parsing import Macro

_ZERO, _ONE = np.float32(0), np.float32(1)


class Step(NamedTuple):
    """The names of the tensors for one step: the action to take, and its decision's progress."""

    primitive: str  # an index, an index for each dimension, or a flat action of a Box
    progress: str | None  # the next state's progress, or None if every decision lasts one step


def progress_width(config: RunConfig) -> int:
    """Return the number of the state's columns that hold the decision in progress."""
    if config.strides.longest == 1:
        return 0
    categoricals = config.env.layout.categoricals
    return 1 + (len(categoricals.sizes) if categoricals else config.n_dimensions)


def step(
    graph: Graph, head: decisions.PolicyHead, state: str, allowed: str | None, config: RunConfig
) -> Step:
    """Add nodes that continue the decision in progress, or begin a new one where it has ended.

    `allowed` is the mask of primitive actions, or None if the agent uses no masks.
    """
    layout, width = config.env.layout, progress_width(config)
    if layout.box is not None:
        decision = decisions.continuous_action(graph, head, config)
    elif layout.categoricals is not None:
        decision = decisions.combination(graph, head, allowed, layout.categoricals.sizes)
    else:
        decision = decisions.choice(graph, head, allowed, config)
    if not width:
        # A macro of one action is a choice too, so a choice's index may differ from its action.
        actions = [each[0] for each in config.choices]
        return Step(graph.add("Gather", actions, decision) if actions else decision, None)
    if config.choices:
        return _macro_step(graph, decision, graph.columns(state, 0, 1), allowed, config.choices)
    held, steps_left = graph.columns(state, 0, width - 1), graph.columns(state, width - 1, width)
    if layout.categoricals is not None:
        held = graph.cast(held, np.int64)
        if allowed is not None:  # A hold ends once its action is forbidden.
            is_allowed = _allows(graph, allowed, held, layout.categoricals)
            steps_left = graph.add("Mul", steps_left, is_allowed)
    continues = graph.add("Greater", steps_left, _ZERO)
    primitive = graph.add("Where", continues, held, decision)
    length = graph.add("Where", continues, steps_left, decisions.hold_length(graph, head, config))
    progress = graph.join([graph.cast(primitive, np.float32), graph.add("Sub", length, _ONE)])
    return Step(primitive, progress)


def _macro_step(
    graph: Graph, choice: str, progress: str, allowed: str | None, choices: Sequence[Macro]
) -> Step:
    """Add nodes that take the next action of the macro in progress, or the first one of `choice`.

    The actions of all `choices` are concatenated into one table, and `progress` is the position in
    that table of the next action to take.
    """
    actions = np.concatenate([(0,), *choices])  # Position 0 means that no macro is in progress.
    lengths = np.array([len(each) for each in choices])
    next_positions = np.arange(1, len(actions) + 1, dtype=np.float32)
    next_positions[lengths.cumsum()] = 0
    position = graph.cast(progress, np.int64)
    continues = graph.add("Greater", position, 0)
    if allowed is not None:  # A macro ends before an action that is not allowed.
        following = graph.add("Gather", actions, position)
        continues = graph.add(
            "And", continues, graph.add("GatherElements", allowed, following, axis=1)
        )
    first_position = graph.add("Gather", lengths.cumsum() - lengths + 1, choice)
    position = graph.add("Where", continues, position, first_position)
    return Step(
        graph.add("Gather", actions, position), graph.add("Gather", next_positions, position)
    )


def _allows(graph: Graph, allowed: str, indices: str, categoricals: Categoricals) -> str:
    """Return a tensor that is 1 where the mask allows every dimension of an action, and else 0."""
    entries = graph.add("Add", indices, categoricals.entries(np.zeros_like(categoricals.sizes)))
    is_allowed = graph.cast(graph.add("GatherElements", allowed, entries, axis=1), np.float32)
    return graph.add("ReduceMin", is_allowed, axes=[1])
