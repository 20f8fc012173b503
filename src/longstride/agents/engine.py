"""The Network protocol, which both engines follow, and the choice between them.

An algorithm states its loss once, as the gradient of that loss in each of the network's outputs.
The engine takes it from there to the weights: `mlp.py` in compiled code, and `autograd.py` in
torch.
"""

from typing import Any, Protocol

import numpy as np

from longstride.agents.architecture import Architecture
from longstride.agents.mlp import new_mlp
from longstride.agents.settings import NetworkSettings
from longstride.agents.trainer import Arrays, RunConfig


class Network(Protocol):
    """A network with its optimiser. Its outputs are float32, with a row for each input."""

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs, where no gradient is needed."""

    def act(self, inputs: np.ndarray) -> np.ndarray:
        """Predict at a step of a rollout, whose work the next `forward` may reuse."""

    def put(self, inputs: np.ndarray) -> Any:
        """Move inputs to the device that `forward` takes its rows from."""

    def forward(self, inputs: Any, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return the outputs for these rows, and the tape that `backward` needs."""

    def criticize(self, inputs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return the outputs and the tape of a critic, which takes actions as further inputs."""

    def backward(self, tape: Any, gradients: np.ndarray) -> None:
        """Compute the loss's gradient in the weights, given its gradient in each output."""

    def action_gradients(self, tape: Any, gradients: np.ndarray) -> np.ndarray:
        """Return the loss's gradient in a critic's actions, given its gradient in each output."""

    def optimizer_step(self, rate: float) -> None:
        """Clip the gradient, and take the optimiser's step."""

    def is_finite(self) -> bool:
        """Tell whether the last gradient was free of NaN and infinity. This waits for a GPU."""

    def frozen_copy(self) -> "Network":
        """Return a network that predicts as this one does now."""

    def follow(self, other: Any, share: float) -> None:
        """Move a frozen copy's weights this share of the way to those of the other network."""

    def arrays(self) -> Arrays:
        """Return the weights, by torch's names for them."""

    def optimizer_state(self) -> Arrays:
        """Return the optimiser's averages and its count of steps, in a form both engines load."""

    def load(self, arrays: Arrays) -> None:
        """Load the weights, and the optimiser's state if that is there too."""


def new_network(config: RunConfig[NetworkSettings], architecture: Architecture) -> Network:
    """Build a network in the compiled engine if that can run it, and otherwise in torch."""
    if not config.uses_torch:
        return new_mlp(config, architecture)
    from longstride.agents.autograd import TorchNetwork

    return TorchNetwork(config, architecture)


def refuse_if_diverged(network: Network) -> None:
    if not network.is_finite():
        raise FloatingPointError(
            "The loss is NaN or infinite. Look for NaN or huge observations and rewards, "
            "or lower the learning rate."
        )
