"""The Network protocol, which both engines follow, and the choice between them.

An algorithm states its loss once, as the slope of that loss in each of the network's outputs. The
engine takes it from there to the weights: `mlp.py` in compiled code, and `autograd.py` in torch.
"""

from typing import Any, Protocol

import numpy as np

from longstride.agents.mlp import new_mlp
from longstride.agents.settings import A2CSettings, NetworkSettings
from longstride.agents.trainer import Arrays, Training


class Network(Protocol):
    """A network with its optimiser. Its outputs are float32, with a row for each input.

    A Q-network gives a value for each choice. An actor-critic gives, side by side, the logits of
    the choices, the means of a Box's dimensions, the value, and log(std) for each dimension.
    """

    def predict(self, inputs: np.ndarray) -> np.ndarray: ...

    def act(self, inputs: np.ndarray) -> np.ndarray:
        """Predict at a step of a rollout, whose work the next `forward` may reuse."""

    def put(self, inputs: np.ndarray) -> Any:
        """Move inputs to where `forward` takes its rows from."""

    def forward(self, inputs: Any, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return the outputs for these rows, and the tape that `backward` needs."""

    def backward(self, tape: Any, slopes: np.ndarray) -> None:
        """Set the gradient, given the loss's slope in each output."""

    def descend(self, rate: float) -> None:
        """Clip the gradient, and take the optimiser's step."""

    def is_finite(self) -> bool:
        """Tell whether the last gradient was. This waits for a GPU."""

    def frozen_copy(self) -> "Network":
        """Return a network that predicts as this one does now."""

    def arrays(self) -> Arrays:
        """Return the weights, by torch's names for them."""

    def optimizer_state(self) -> Arrays: ...

    def load(self, arrays: Arrays) -> None:
        """Load the weights, and the optimiser's state if that is there too."""


def new_network(training: Training[NetworkSettings]) -> Network:
    is_actor_critic = isinstance(training.settings, A2CSettings)
    if not training.uses_torch:
        return new_mlp(training, is_actor_critic)
    from longstride.agents.autograd import TorchNetwork

    return TorchNetwork(training, is_actor_critic)


def refuse_if_diverged(network: Network) -> None:
    if not network.is_finite():
        raise FloatingPointError(
            "The loss is NaN or infinite. Look for NaN or huge observations and rewards, "
            "or lower the learning rate."
        )
