"""Build the ONNX graph of a whole agent, from a raw observation to the environment's action.

The graph takes an observation and a `state`, and returns an `action` and a `next_state`. Each row
of the state holds the progress of the current decision, such as the position within a macro. For an
agent with a history, its earlier observations and actions follow. Zeros start an episode.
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
from longstride.envs.actions import actions_from_indices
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
    """Build the ONNX graph that preprocesses an observation, runs the network and picks an action.

    With `samples` the graph draws from the policy, and otherwise it takes the likeliest action.
    """
    graph, architecture = Graph(), ARCHITECTURES[config.learner](config)
    features = preprocessed(graph, agent.observation_space, config)
    has_masks = config.settings.action_masks
    allowed = masks.allowed_primitives(graph, agent, config) if has_masks else None
    past_start = strides.progress_width(config)
    width = max(1, past_start + history.past_width(config))  # Some runtimes refuse a width of 0.
    state = graph.input(Port("state", np.float32, (width,)))
    if config.history is not None:
        features = history.stacked(graph, graph.columns(state, past_start, width), features, config)

    inputs = normalized(graph, features, weights)
    outputs = policy_outputs(graph, inputs, config, architecture, weights)
    head = PolicyHead(outputs, architecture, weights, samples)
    primitive, progress = strides.step(graph, head, state, allowed, config)

    next_state = [] if progress is None else [progress]
    if config.history is not None:
        next_state.append(history.next_past(graph, features, primitive, config))
    space = agent.action_space
    action = _env_action(graph, primitive, space, config)
    graph.output(port_of("action", space), action)
    graph.output(Port("next_state", np.float32, (width,)), graph.join(next_state or [state]))
    return graph


def _env_action(graph: Graph, primitive: str, space: spaces.Space, config: RunConfig) -> str:
    """Add nodes that convert the agent's primitive action to a member of the action space."""
    layout, codebook = config.env.layout, config.env.preprocessing.codebook
    if (box := layout.box) is not None:
        action = graph.cast(graph.reshape(primitive, box.shape), box.dtype)
        if box.dtype == np.float64:  # The earlier clip used bounds rounded to float32.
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
        table = actions_from_indices(space, np.arange(space.n))
    return graph.add("Gather", table, graph.reshape(primitive, ()))
