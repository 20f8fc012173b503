"""What a user's trainer yields, as our evaluator takes it."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longstride.agents.policy import Deterministic, Policy, Prediction, allowed_only
from longstride.agents.trainer import RunConfig
from longstride.errors import InputError
from longstride.integrations.own_wrappers import OwnWrappers
from longstride.seeds import generator


class RandomPolicy(Policy):
    """The untrained level, for a trainer that yields no policy before its first step."""

    def __init__(self, config: RunConfig) -> None:
        self._config, self._rng = config, generator(config.seed, "untrained")

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        if (box := self._config.strides.box) is None:
            draws = self._rng.random((len(observations), self._config.n_choices))
            return Prediction(Deterministic(allowed_only(draws, masks).argmax(1)))
        box.seed(int(self._rng.integers(2**31)))
        return Prediction(Deterministic(np.array([box.sample().ravel() for _ in observations])))


class _Asked(NamedTuple):
    """A distribution that only the user's policy knows, and so is asked for each action."""

    ask: Callable[[bool], np.ndarray]

    def mode(self) -> np.ndarray:
        return self.ask(True)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.ask(False)


class OwnPolicy(Policy):
    """Anything with Stable-Baselines3's `predict`, or a function from observation to action."""

    def __init__(self, yielded: Any, config: RunConfig, wrappers: OwnWrappers) -> None:
        self._act = getattr(yielded, "predict", yielded)
        if not callable(self._act):
            raise InputError(
                f"The learner {config.learner} yielded {type(yielded).__name__}. Yield something "
                "with `predict`, or a function from an observation to an action."
            )
        self._takes = inspect.signature(self._act).parameters.keys()
        self.is_stochastic = "deterministic" in self._takes
        self._normalizer = getattr(yielded, "get_vec_normalize_env", lambda: None)()
        self._shape = () if config.strides.box is None else (-1,)
        self._wrappers = wrappers

    def blank_memory(self, count: int) -> np.ndarray:
        return np.zeros(count, object)

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        """The memory of an episode is 0 at its start, and then a table with the policy's state."""
        assert memory is not None
        kept = np.array([each or {"state": None, "is_start": True} for each in memory], object)
        allowed = [None] * len(kept) if masks is None else masks

        def ask(deterministic: bool) -> np.ndarray:
            rows = zip(observations, allowed, kept, strict=True)
            return np.array([self._action(*row, deterministic) for row in rows])

        return Prediction(_Asked(ask), memory=kept)

    def _action(self, seen: Any, mask: Any, kept: dict[str, Any], deterministic: bool) -> Any:
        offered = {
            "state": kept["state"],
            "episode_start": np.array([kept.pop("is_start", False)]),
            "deterministic": deterministic,
            "action_masks": mask,
        }
        with self._wrappers.applied_by_policy():
            seen = self._normalizer.normalize_obs(seen) if self._normalizer else seen
            action = self._act(seen, **{key: offered[key] for key in offered.keys() & self._takes})
        if isinstance(action, tuple):
            action, kept["state"] = action
        return np.reshape(action.tolist() if hasattr(action, "tolist") else action, self._shape)
