"""Play a decision one primitive step at a time, as `deploy/agent.py` does.

The network makes a new decision at every call, and the graph drops it while an earlier one goes on.
The progress of that earlier one is kept in the state, where zeros mean that none goes on.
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
    """The tensors that one call gives: the action to take, and what is left of its decision."""

    primitive: str  # an index, an index for each dimension, or a flat action of a Box
    progress: str | None  # for the next call, or None if every decision lasts one step


def progress_width(config: RunConfig) -> int:
    """Return the number of the state's columns that hold the decision in progress."""
    if config.strides.longest == 1:
        return 0
    categoricals = config.env.layout.categoricals
    return 1 + (len(categoricals.sizes) if categoricals else config.n_dimensions)


def step(
    graph: Graph, head: decisions.PolicyHead, state: str, allowed: str | None, config: RunConfig
) -> Step:
    """Go on with the decision in progress, or begin a new one where that has ended."""
    layout, width = config.env.layout, progress_width(config)
    if layout.box is not None:
        new = decisions.continuous_action(graph, head, config)
    elif layout.categoricals is not None:
        new = decisions.combination(graph, head, allowed, layout.categoricals.sizes)
    else:
        new = decisions.choice(graph, head, allowed, config)
    if not width:  # Macros of one action are choices too, so a choice may not be its own action.
        actions = [each[0] for each in config.choices]
        return Step(graph.add("Gather", actions, new) if actions else new, None)
    if config.choices:
        return _macro_step(graph, new, graph.columns(state, 0, 1), allowed, config.choices)
    held, steps_left = graph.columns(state, 0, width - 1), graph.columns(state, width - 1, width)
    if layout.categoricals is not None:
        held = graph.cast(held, np.int64)
        if allowed is not None:  # A hold ends once its action is forbidden.
            is_allowed = _allows(graph, allowed, held, layout.categoricals)
            steps_left = graph.add("Mul", steps_left, is_allowed)
    goes_on = graph.add("Greater", steps_left, _ZERO)
    primitive = graph.add("Where", goes_on, held, new)
    length = graph.add("Where", goes_on, steps_left, decisions.hold_length(graph, head, config))
    progress = graph.join([graph.cast(primitive, np.float32), graph.add("Sub", length, _ONE)])
    return Step(primitive, progress)


def _macro_step(
    graph: Graph, choice: str, progress: str, allowed: str | None, choices: Sequence[Macro]
) -> Step:
    """Take a step of a macro. All choices lie end to end, and the progress is a place in them."""
    actions = np.concatenate([(0,), *choices])  # Place 0 stands for no macro.
    lengths = np.array([len(each) for each in choices])
    next_places = np.arange(1, len(actions) + 1, dtype=np.float32)
    next_places[lengths.cumsum()] = 0
    place = graph.cast(progress, np.int64)
    goes_on = graph.add("Greater", place, 0)
    if allowed is not None:  # A macro ends before an action that is not allowed.
        following = graph.add("Gather", actions, place)
        goes_on = graph.add("And", goes_on, graph.add("GatherElements", allowed, following, axis=1))
    first_place = graph.add("Gather", lengths.cumsum() - lengths + 1, choice)
    place = graph.add("Where", goes_on, place, first_place)
    return Step(graph.add("Gather", actions, place), graph.add("Gather", next_places, place))


def _allows(graph: Graph, allowed: str, indices: str, categoricals: Categoricals) -> str:
    """Return 1 where the mask allows the index of every dimension, and 0 elsewhere."""
    entries = graph.add("Add", indices, categoricals.entries(np.zeros_like(categoricals.sizes)))
    each = graph.cast(graph.add("GatherElements", allowed, entries, axis=1), np.float32)
    return graph.add("ReduceMin", each, axes=[1])
