"""Adapt the policies that a user's own trainer yields to Longstride's `Policy` protocol."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longstride.agents.policy import Policy, Prediction
from longstride.agents.trainer import RunConfig
from longstride.errors import InputError
from longstride.integrations.own_wrappers import OwnWrappers


class _QueriedDistribution(NamedTuple):
    """An action distribution that calls the user's policy whenever a mode or a sample is needed.

    A user's policy returns only actions, so its probabilities are unknown.
    """

    ask: Callable[[bool], np.ndarray]  # takes `deterministic`, and returns a batch of actions

    def mode(self) -> np.ndarray:
        return self.ask(True)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.ask(False)


class OwnPolicy(Policy):
    """An adapter that lets Longstride evaluate a policy that the user's trainer yielded.

    `yielded` is an object with Stable-Baselines3's `predict`, or a function from one observation to
    an action. It is given `state`, `episode_start`, `deterministic` and `action_masks` where its
    signature names them. If it is a model with a VecNormalize, observations are normalised first.
    `wrappers` is used to refuse a policy that needs a wrapper which evaluation lacks.
    """

    def __init__(self, yielded: Any, config: RunConfig, wrappers: OwnWrappers) -> None:
        self._act = getattr(yielded, "predict", yielded)
        if not callable(self._act):
            raise InputError(
                f"The learner {config.learner} yielded {type(yielded).__name__}. Yield something "
                "with `predict`, or a function from an observation to an action."
            )
        self._parameters = inspect.signature(self._act).parameters.keys()
        self.is_stochastic = "deterministic" in self._parameters
        self._normalizer = getattr(yielded, "get_vec_normalize_env", lambda: None)()
        self._action_shape = () if config.strides.box is None else (-1,)
        self._wrappers = wrappers

    def blank_memory(self, count: int) -> np.ndarray:
        return np.zeros(count, object)

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        """Return a distribution that calls the user's policy on each observation, one at a time.

        An episode's entry in `memory` is 0 at its start, and afterwards a dictionary that holds the
        recurrent state of the user's policy.
        """
        assert memory is not None
        states = np.array([each or {"state": None, "is_start": True} for each in memory], object)
        allowed = [None] * len(states) if masks is None else masks

        def ask(deterministic: bool) -> np.ndarray:
            rows = zip(observations, allowed, states, strict=True)
            return np.array([self._action(*row, deterministic) for row in rows])

        return Prediction(_QueriedDistribution(ask), memory=states)

    def _action(
        self, observation: Any, mask: Any, episode: dict[str, Any], deterministic: bool
    ) -> Any:
        """Call the user's policy on one observation, and store its new state in `episode`."""
        keywords = {
            "state": episode["state"],
            "episode_start": np.array([episode.pop("is_start", False)]),
            "deterministic": deterministic,
            "action_masks": mask,
        }
        with self._wrappers.applied_by_policy():
            observation = (
                self._normalizer.normalize_obs(observation) if self._normalizer else observation
            )
            accepted = {key: keywords[key] for key in keywords.keys() & self._parameters}
            action = self._act(observation, **accepted)
        if isinstance(action, tuple):
            action, episode["state"] = action
        return np.reshape(
            action.tolist() if hasattr(action, "tolist") else action, self._action_shape
        )
