"""Check in onnxruntime that an exported agent acts as the agent of `load_agent` does.

Both get the same random observations and masks, so the check needs no environment.
"""

from typing import Any

import numpy as np
import onnxruntime
from gymnasium import spaces

from longstride.agents.trainer import Arrays, RunConfig
from longstride.deploy.agent import Agent
from longstride.envs.box_scale import scale_of
from longstride.errors import StudyError
from longstride.exporting import masks
from longstride.exporting.observations import observed_parts

# Two libraries may round a near tie differently, and the rest of that episode then differs.
_EPISODES, _MOST_DIVERGED = 16, 2
_FEWEST_STEPS, _MOST_STEPS = 16, 256
_DRAWS = 400
_TOLERANCE = 1e-3  # for a continuous action, relative to its magnitude plus its Box's radius


def check_likeliest(content: bytes, agent: Agent, config: RunConfig) -> None:
    """Raise a StudyError unless the ONNX model takes the same likeliest actions as the agent.

    `content` is the model's file. The two play 16 episodes of random inputs, each carrying its own
    state. Two episodes may diverge, to allow for near ties.
    """
    session, rng = _session(content), np.random.default_rng(0)
    state, agent_state = _blank_state(session, _EPISODES), None
    has_diverged = np.zeros(_EPISODES, bool)
    state_span = config.settings.history + 2 * config.strides.longest
    for _ in range(min(_FEWEST_STEPS + state_span, _MOST_STEPS)):
        inputs = _random_inputs(agent, config, _EPISODES, rng)
        actions, state = session.run(["action", "next_state"], inputs | {"state": state})
        expected, agent_state = _predict(agent, inputs, agent_state, deterministic=True)
        is_close = np.abs(_flat_rows(actions) - _flat_rows(expected)) <= _tolerance(
            expected, config
        )
        has_diverged |= ~is_close.all(axis=1)
    if has_diverged.sum() > _MOST_DIVERGED:
        raise _failure(f"took other actions in {has_diverged.sum()} of {_EPISODES} episodes")


def check_samples(content: bytes, agent: Agent, config: RunConfig) -> None:
    """Raise a StudyError unless the ONNX model samples actions from the agent's distribution.

    Both draw many actions for one observation. A Kolmogorov-Smirnov test on each dimension of the
    action allows a distance of a quarter. Equal distributions exceed that in fewer than one of
    10^10 tests.
    """
    session, single = _session(content), _random_inputs(agent, config, 1, np.random.default_rng(0))
    inputs = {name: each.repeat(_DRAWS, axis=0) for name, each in single.items()}
    [actions] = session.run(["action"], inputs | {"state": _blank_state(session, _DRAWS)})
    expected, _ = _predict(agent, inputs, None, deterministic=False)
    exported, reference, gap = (
        np.sort(_flat_rows(actions), 0),
        np.sort(_flat_rows(expected), 0),
        _DRAWS // 4,
    )
    # The two empirical CDFs are within 1/4 of each other if each sample's i-th smallest draw is
    # at most the other sample's (i + gap)-th smallest.
    for lower, upper in (exported[:-gap], reference[gap:]), (reference[:-gap], exported[gap:]):
        if not (lower <= upper + _tolerance(upper, config)).all():
            raise _failure("drew its actions from another distribution")


def _session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _blank_state(session: onnxruntime.InferenceSession, count: int) -> np.ndarray:
    """Return the model's `state` input for `count` episodes that are starting, which is zeros."""
    return np.zeros((count, session.get_inputs()[-1].shape[1]), np.float32)


def _random_inputs(agent: Agent, config: RunConfig, count: int, rng: np.random.Generator) -> Arrays:
    """Draw a random batch for every input of the graph but the state, by the input's name.

    Each action mask in the batch allows at least one action.
    """
    parts = observed_parts(agent.observation_space)
    inputs = {name: _random_values(part.space, count, rng) for name, part in parts.items()}
    if (world := config.env.world) is not None:  # A built-in world has a fixed set of observations.
        inputs = {"observation": rng.choice(world.observations, count)}
    if config.settings.action_masks:
        needed = masks.needed_entries(agent.action_space, config)
        mask = (rng.random((count, len(needed))) < 0.7) | needed[:, 0]
        if (categoricals := config.env.layout.categoricals) is not None:
            mask[:, categoricals.entries(np.zeros_like(categoricals.sizes))] = True
        if not (names := masks.observed_mask_inputs(agent.observation_space)):
            inputs[masks.MASK] = mask
        for name in names:
            piece, mask = np.hsplit(mask, [inputs[name][0].size])
            inputs[name] = piece.reshape(inputs[name].shape).astype(inputs[name].dtype)
    return inputs


def _random_values(space: spaces.Space, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` random members of a space. An unbounded Box is given a finite range."""
    shape = (count, *(space.shape or ()))
    if isinstance(space, spaces.Box):
        centre, radius, _ = scale_of(space)
        values = (centre + radius * rng.uniform(-1, 1, (count, len(centre)))).reshape(shape)
        return (values if space.low.dtype.kind == "f" else values.round()).astype(space.dtype)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return (space.start + rng.integers(sizes, size=shape)).astype(space.dtype)
    return rng.integers(2, size=shape).astype(space.dtype)


def _predict(agent: Agent, inputs: Arrays, state: Any, deterministic: bool) -> tuple[Any, Any]:
    """Call `agent.predict` on a batch of the graph's inputs, and return its actions and state.

    The flat, named inputs are first nested again into the environment's Dicts and Tuples.
    """
    space = agent.observation_space
    by_keys = {part.keys: inputs[name] for name, part in observed_parts(space).items()}

    def nested(space: spaces.Space, keys: tuple[Any, ...]) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: nested(each, (*keys, key)) for key, each in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(nested(each, (*keys, i)) for i, each in enumerate(space))
        return by_keys.get(keys, [""] * _DRAWS)  # Text has no input, and the agent ignores it.

    mask = None if masks.observed_mask_inputs(space) else inputs.get(masks.MASK)
    return agent.predict(nested(space, ()), state, deterministic=deterministic, action_masks=mask)


def _flat_rows(actions: np.ndarray) -> np.ndarray:
    return actions.reshape(len(actions), -1).astype(float)


def _tolerance(actions: np.ndarray, config: RunConfig) -> np.ndarray | float:
    """Return the rounding error allowed in each number of these actions, which is 0 if discrete."""
    box = config.env.layout.box
    return 0.0 if box is None else _TOLERANCE * (np.abs(_flat_rows(actions)) + scale_of(box).radius)


def _failure(difference: str) -> StudyError:
    return StudyError(
        f"The exported agent {difference} than load_agent's, so no file was written. This is a "
        "fault in Longstride's export. load_agent still plays the agent."
    )
