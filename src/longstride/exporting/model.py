"""Put a whole agent into one graph, from a raw observation to an action of the environment.

The state holds the progress of the decision, and then the past of an agent with a history.
"""

from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from longstride.agents.architecture import Architecture
from longstride.agents.dqn import q_network
from longstride.agents.on_policy import actor_critic
from longstride.agents.sac import actor_network
from longstride.agents.trainer import Arrays, RunConfig
from longstride.deploy.agent import Agent
from longstride.envs.actions import members_of
from longstride.exporting import history, masks, strides
from longstride.exporting.decisions import PolicyHead
from longstride.exporting.graph import Graph, Port, port_of
from longstride.exporting.network import policy_outputs
from longstride.exporting.observations import normalized, preprocessed

# The learners that can be exported, each with the network that picks its actions.
ARCHITECTURES: dict[str, Callable[[RunConfig], Architecture]] = {
    "a2c": actor_critic,
    "ppo": actor_critic,
    "curiosity": actor_critic,
    "dqn": q_network,
    "sac": actor_network,
}


def agent_graph(agent: Agent, config: RunConfig, weights: Arrays, *, samples: bool) -> Graph:
    """Build the graph of an agent that samples its actions, or else takes the likeliest."""
    graph, architecture = Graph(), ARCHITECTURES[config.learner](config)
    seen = preprocessed(graph, agent.observation_space, config)
    has_masks = config.settings.action_masks
    allowed = masks.allowed_primitives(graph, agent, config) if has_masks else None
    first_of_past = strides.progress_width(config)
    width = max(1, first_of_past + history.past_width(config))  # Some runtimes refuse 0.
    state = graph.input(Port("state", np.float32, (width,)))
    if config.history is not None:
        seen = history.stacked(graph, graph.columns(state, first_of_past, width), seen, config)

    inputs = normalized(graph, seen, weights)
    outputs = policy_outputs(graph, inputs, config, architecture, weights)
    head = PolicyHead(outputs, architecture, weights, samples)
    primitive, progress = strides.step(graph, head, state, allowed, config)

    kept = [] if progress is None else [progress]
    if config.history is not None:
        kept.append(history.next_past(graph, seen, primitive, config))
    space = agent.action_space
    action = _own_action(graph, primitive, space, config)
    graph.output(port_of("action", space), action)
    graph.output(Port("next_state", np.float32, (width,)), graph.join(kept or [state]))
    return graph


def _own_action(graph: Graph, primitive: str, space: spaces.Space, config: RunConfig) -> str:
    """Turn the agent's primitive action into a member of the environment's action space."""
    layout, codebook = config.env.layout, config.env.preprocessing.codebook
    if (box := layout.box) is not None:
        action = graph.cast(graph.reshape(primitive, box.shape), box.dtype)
        if box.dtype == np.float64:  # The bounds that it was clipped to were rounded.
            action = graph.add("Min", graph.add("Max", action, box.low), box.high)
        return action
    if (categoricals := layout.categoricals) is not None:
        lowest = categoricals.actions(np.zeros_like(categoricals.sizes)).astype(np.int64)
        action = graph.add("Add", graph.reshape(primitive, lowest.shape[1:]), lowest)
        return graph.cast(action, np.dtype(space.dtype))
    if codebook is not None:
        table = np.array(codebook.arrays(space))
    else:
        assert isinstance(space, spaces.Discrete)
        table = members_of(space, np.arange(space.n))
    return graph.add("Gather", table, graph.reshape(primitive, ()))
