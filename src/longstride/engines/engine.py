"""What a learner asks of an engine."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from longstride.engines.arrays import A


class Loss(NamedTuple):
    """Both take the output of each of the network's heads, and then the same arguments."""

    function: Callable[..., Tensor]
    gradient: Callable[..., tuple[np.ndarray, ...]]  # of the function, at each of the outputs


class Engine(Protocol[A]):
    """Runs a network, on arrays of its own type."""

    def put(self, array: np.ndarray) -> A: ...

    def get(self, array: A) -> np.ndarray: ...

    def predict(self, observations: A) -> list[A]:
        """Each head's output [n, outputs]."""

    def forward(self, observations: A) -> list[A]:
        """The same, for `backward`, which must be the next call."""

    def backward(self, loss: Loss, outputs: list[A], *arguments: Any) -> None:
        """Give the loss's gradient to the network, whose gradient must be zero."""

    # The rest is for a network whose heads are a policy and a value.

    def values(self, observations: np.ndarray) -> np.ndarray: ...

    def act(self, observations: np.ndarray) -> np.ndarray:
        """The logits at one step of a rollout."""

    def end_rollout(self, observations: list[np.ndarray], last: np.ndarray) -> tuple[A, np.ndarray]:
        """All the logits that `act` gave, and the values of its observations and of the last."""

    def forward_rollout(self, observations: list[np.ndarray]) -> list[A]:
        """`forward` on the latest rollout."""
