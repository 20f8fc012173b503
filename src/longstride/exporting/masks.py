"""Take action masks into the graph.

A mask has an entry for each value of each dimension of the environment's own actions.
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
    """Return the inputs that hold the mask, if it is a part of a Dict observation."""
    for key in MASK_KEYS:
        if names := [name for name, part in observed_parts(space).items() if key in part.keys[:1]]:
            return names
    return []


def needed_entries(space: spaces.Space, config: RunConfig) -> np.ndarray:
    """Mark the entries of a mask that must be true for each primitive action: [entries, actions].

    An agent with a categorical for each dimension has an action for each entry.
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
    """Add the mask's input unless it is observed, and return which primitive actions it allows."""
    needed = needed_entries(agent.action_space, config)
    if names := observed_mask_inputs(agent.observation_space):
        mask = graph.join([graph.cast(graph.add("Flatten", name), bool) for name in names])
    else:
        mask = graph.input(Port(MASK, bool, (len(needed),)))
    if config.env.preprocessing.codebook is None:
        return mask
    forbidden = graph.cast(graph.add("Not", mask), np.float32)
    return graph.add("Equal", graph.add("MatMul", forbidden, np.float32(needed)), np.float32(0))
