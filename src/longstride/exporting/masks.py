"""Add action masks to the ONNX graph.

A mask has one entry for each value of each dimension of the environment's action space. The agent's
primitive actions may differ from those entries, as when a codebook lists whole combinations of a
MultiDiscrete space.
"""

import numpy as np
from gymnasium import spaces

from longstride.agents.trainer import RunConfig
from longstride.deploy.agent import Agent
from longstride.envs.actions import MASK_KEYS
from longstride.envs.categoricals import Categoricals, is_multi_space
from longstride.exporting.graph import Graph, Port
from longstride.exporting.observations import observed_parts

MASK = "action_mask"


def observed_mask_inputs(space: spaces.Space) -> list[str]:
    """Return the names of the graph inputs that hold the action mask within a Dict observation.

    The list is empty if the observation has no mask.
    """
    for key in MASK_KEYS:
        if names := [name for name, part in observed_parts(space).items() if key in part.keys[:1]]:
            return names
    return []


def needed_entries(space: spaces.Space, config: RunConfig) -> np.ndarray:
    """Return a boolean matrix [entries, actions] of the mask entries that each action requires.

    A primitive action is allowed if all its entries are true in the mask. The matrix is the
    identity, unless the agent has a codebook over a multi-dimensional space.
    """
    codebook = config.env.preprocessing.codebook
    if not is_multi_space(space):
        return np.eye(config.env.layout.n_actions, dtype=bool)
    categoricals = Categoricals(space)
    if codebook is None:
        return np.eye(categoricals.n_entries, dtype=bool)
    needed = np.zeros((categoricals.n_entries, len(codebook.actions)), bool)
    for i, action in enumerate(codebook.arrays(space)):
        needed[categoricals.entries(categoricals.indices(action)), i] = True
    return needed


def allowed_primitives(graph: Graph, agent: Agent, config: RunConfig) -> str:
    """Add nodes that tell which of the agent's primitive actions the environment's mask allows.

    The result is a boolean tensor [batch, actions]. The graph gets an `action_mask` input, unless
    the mask is a part of the observation.
    """
    needed = needed_entries(agent.action_space, config)
    if names := observed_mask_inputs(agent.observation_space):
        mask = graph.join([graph.cast(graph.add("Flatten", name), bool) for name in names])
    else:
        mask = graph.input(Port(MASK, bool, (len(needed),)))
    if config.env.preprocessing.codebook is None:
        return mask
    forbidden = graph.cast(graph.add("Not", mask), np.float32)
    return graph.add("Equal", graph.add("MatMul", forbidden, np.float32(needed)), np.float32(0))
