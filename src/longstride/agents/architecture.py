"""Describe a network by its sizes, so that either engine can build it for any learner.

The two engines are the compiled one in `mlp.py`, and torch in `autograd.py`.
"""

from typing import Literal, NamedTuple


class Head(NamedTuple):
    """A stack of dense layers that produces some of a network's outputs, such as the value.

    In an MLP, the widths of a head's hidden layers are the setting `net_arch`.
    """

    name: str  # the prefix of its weights' names in a saved agent
    n_outputs: int
    last_gain: float = 1.0  # the gain of its last layer under orthogonal initialisation
    first_biases: tuple[float, ...] = ()  # the initial biases of its first outputs


class Architecture(NamedTuple):
    """The description of a network, as heads that all take the same inputs.

    A row of the network's outputs has each head's outputs, side by side. On images, the heads share
    a torso, which is a convolutional trunk followed by one dense layer, called the neck.
    """

    heads: tuple[Head, ...]
    torso_names: tuple[str, str]  # the prefixes of the trunk's and the neck's weights' names
    activation: Literal["relu", "tanh"] = "relu"
    is_orthogonal: bool = False  # Weights start orthogonal, or else uniform as in torch.
    n_actions_in: int = 0  # the action dimensions that a critic takes as further inputs
    n_log_stds: int = 0  # the learnt log(std) outputs, which don't depend on the inputs
    # Whether an update may reuse the forward passes that chose the actions. That holds where the
    # learner trains only once on a rollout, with the same weights that collected it.
    reuses_acting: bool = False
