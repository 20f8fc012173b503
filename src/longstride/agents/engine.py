"""The Network protocol, which both engines follow, and the choice between the engines.

An engine is the code that runs and trains a network. `mlp.py` does so in compiled code, for MLPs on
a CPU, and `autograd.py` does so in torch, for everything else. An algorithm states its loss only
once, as the gradient with respect to the network's outputs, and either engine backpropagates that
gradient to the weights.
"""

from typing import Any, Protocol

import numpy as np

from longstride.agents.architecture import Architecture
from longstride.agents.mlp import new_mlp
from longstride.agents.settings import NetworkSettings
from longstride.agents.trainer import Arrays, RunConfig


class Network(Protocol):
    """A neural network together with its optimiser. Its outputs are float32, one row per input."""

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the network's outputs for these inputs, without preparing for a backward pass."""

    def act(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs at one step of a rollout. The next `forward` may reuse this work."""

    def to_device(self, inputs: np.ndarray) -> Any:
        """Return the inputs on the network's device, in the form that `forward` takes."""

    def forward(self, inputs: Any, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return the outputs for `inputs[rows]`, and a tape, the record that `backward` needs."""

    def forward_critic(self, inputs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return a critic's outputs for observations and actions, and the tape of that pass."""

    def backward(self, tape: Any, gradients: np.ndarray) -> None:
        """Backpropagate the loss's `gradients` with respect to the outputs, to the weights.

        The result replaces the stored gradient, which `optimizer_step` applies.
        """

    def action_gradients(self, tape: Any, gradients: np.ndarray) -> np.ndarray:
        """Backpropagate `gradients` with respect to a critic's outputs, to its input actions.

        Return the gradients [rows, action dimensions]. The weights' gradient is left as it is.
        """

    def optimizer_step(self, rate: float) -> None:
        """Clip the stored gradient's norm, and update the weights at the learning rate `rate`."""

    def is_finite(self) -> bool:
        """Tell whether the last gradient was free of NaN and infinity. This waits for a GPU."""

    def frozen_copy(self) -> "Network":
        """Return a copy with the present weights, to serve as a target network."""

    def soft_update(self, other: Any, tau: float) -> None:
        """Move this target network's weights a fraction `tau` of the way to those of `other`."""

    def arrays(self) -> Arrays:
        """Return a copy of the weights, under the names that torch's `state_dict` gives them."""

    def optimizer_state(self) -> Arrays:
        """Return the optimiser's averages and its count of steps, in a form both engines load."""

    def load(self, arrays: Arrays) -> None:
        """Load the weights from `arrays`, and the optimiser's state too if `arrays` has it."""


def new_network(config: RunConfig[NetworkSettings], architecture: Architecture) -> Network:
    """Build a network in the compiled engine if that can run it, and otherwise in torch."""
    if not config.uses_torch:
        return new_mlp(config, architecture)
    from longstride.agents.autograd import TorchNetwork

    return TorchNetwork(config, architecture)


def refuse_if_diverged(network: Network) -> None:
    """Raise FloatingPointError if the network's last gradient held a NaN or an infinity."""
    if not network.is_finite():
        raise FloatingPointError(
            "The loss is NaN or infinite. Look for NaN or huge observations and rewards, "
            "or lower the learning rate."
        )
