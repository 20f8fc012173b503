"""Describe a network by its sizes, so that either engine can build it for any learner."""

from typing import Literal, NamedTuple


class Head(NamedTuple):
    """A stack of dense layers, whose hidden sizes are the setting `net_arch`."""

    name: str  # under which its weights are stored
    n_outputs: int
    last_gain: float = 1.0  # of its last layer, where the weights start orthogonal
    first_biases: tuple[float, ...] = ()  # that its first outputs start with


class Architecture(NamedTuple):
    """Heads that take the same inputs. A row of outputs has each head's, side by side.

    On images the heads follow a convolutional trunk and a dense neck, which they share.
    """

    heads: tuple[Head, ...]
    torso_names: tuple[str, str]  # under which the trunk's and the neck's weights are stored
    activation: Literal["relu", "tanh"] = "relu"
    is_orthogonal: bool = False  # Otherwise weights start uniform, as torch's layers do.
    n_actions_in: int = 0  # further inputs, which a critic of continuous actions takes
    n_log_stds: int = 0  # further outputs, which are weights and don't depend on the inputs
    reuses_acting: bool = False  # It learns only once from a rollout, by the weights that acted.
