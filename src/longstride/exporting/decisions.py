"""Add the ONNX nodes that turn the network's outputs into a decision, by mode or by sampling.

A row of outputs begins with the logits or Q-values. If the agent also picks how long to hold an
action, the logits of those durations come last among them. For continuous actions the means follow
and then, for SAC, each log(std).
"""

from typing import NamedTuple

import numpy as np

from longstride.agents.architecture import Architecture
from longstride.agents.sac import HIGHEST_LOG_STD, LOWEST_LOG_STD
from longstride.agents.settings import SACSettings
from longstride.agents.trainer import Arrays, RunConfig
from longstride.envs.box_scale import scale_of
from longstride.exporting.graph import Graph
from longstride.macros.durations import durations_up_to


class PolicyHead(NamedTuple):
    """The policy network's output tensor, with the architecture and weights needed to read it."""

    outputs: str  # the name of the tensor [batch, outputs]
    architecture: Architecture
    weights: Arrays
    samples: bool  # whether to sample from the policy, or to take its mode


def choice(graph: Graph, head: PolicyHead, allowed: str | None, config: RunConfig) -> str:
    """Add nodes that pick one discrete action or macro, and return the tensor of its index.

    `allowed` is the mask of primitive actions. A macro is forbidden if its first action is.
    """
    if allowed is not None:
        allowed = graph.add("Gather", allowed, [each[0] for each in config.choices], axis=1)
    return graph.add("ArgMax", _scores(graph, head.outputs, allowed, head.samples), axis=1)


def combination(graph: Graph, head: PolicyHead, allowed: str | None, sizes: np.ndarray) -> str:
    """Add nodes that pick an index for each dimension of a MultiDiscrete or MultiBinary action.

    `sizes` has the number of values in each dimension.
    """
    scores = _scores(graph, graph.columns(head.outputs, 0, sizes.sum()), allowed, head.samples)
    # Each dimension gets a row of its own, and a short one is padded with its last score.
    starts = sizes.cumsum() - sizes
    offsets = np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
    rows = graph.add("Gather", scores, starts[:, None] + offsets, axis=1)
    return graph.add("ArgMax", rows, axis=2, keepdims=0)


def continuous_action(graph: Graph, head: PolicyHead, config: RunConfig) -> str:
    """Add nodes that give a flat continuous action, scaled to the Box and clipped to its bounds.

    The action is the Gaussian's mean or a draw from it. SAC squashes bounded dimensions by tanh.
    """
    box, n_dimensions = config.env.layout.box, config.n_dimensions
    assert box is not None
    (centre, radius, is_bounded), policy = scale_of(box), head.architecture.heads[0]
    is_sac = isinstance(config.settings, SACSettings)
    first = policy.n_outputs - n_dimensions * (2 if is_sac else 1)
    x = graph.columns(head.outputs, first, first + n_dimensions)
    if head.samples:
        std: str | np.ndarray
        if is_sac:
            log_std = graph.columns(head.outputs, first + n_dimensions, policy.n_outputs)
            bounds = np.float32(LOWEST_LOG_STD), np.float32(HIGHEST_LOG_STD)
            std = graph.add("Exp", graph.add("Clip", log_std, *bounds))
        else:
            std = np.exp(head.weights[f"{policy.name}.log_std"])
        x = graph.add("Add", x, graph.add("Mul", graph.add("RandomNormalLike", x), std))
    if is_sac:
        x = graph.add("Where", is_bounded, graph.add("Tanh", x), x)
    x = graph.add("Add", graph.add("Mul", x, np.float32(radius)), np.float32(centre))
    with np.errstate(over="ignore"):  # A float64 bound that is too large becomes infinite.
        low, high = np.float32(box.low.ravel()), np.float32(box.high.ravel())
    return graph.add("Min", graph.add("Max", x, low), high)


def hold_length(graph: Graph, head: PolicyHead, config: RunConfig) -> str | np.ndarray:
    """Return the number of primitive steps for which a new action is to be held.

    This applies to continuous and multi-dimensional actions. The result is a constant array if the
    length is fixed, and a tensor if the policy picks among durations.
    """
    lengths = config.variant.repeat * np.array(durations_up_to(config.variant.durations), "f4")
    if len(lengths) == 1:
        return lengths
    logits = graph.columns(head.outputs, config.n_choices - len(lengths), config.n_choices)
    index = graph.add("ArgMax", _scores(graph, logits, None, head.samples), axis=1)
    return graph.add("Gather", lengths, index)


def _scores(graph: Graph, logits: str, allowed: str | None, samples: bool) -> str:
    """Return scores whose argmax is the likeliest allowed action or, with `samples`, a random draw.

    Adding Gumbel noise to the logits makes their argmax a sample from their softmax.
    """
    if samples:
        uniform = graph.add("RandomUniformLike", logits, low=1e-20)  # keeps the log finite
        exponential = graph.add("Neg", graph.add("Log", uniform))
        logits = graph.add("Sub", logits, graph.add("Log", exponential))
    return logits if allowed is None else graph.add("Where", allowed, logits, np.float32(-np.inf))
