"""Read the rewards beneath a wrapper that normalises them. A learner gets its; a score, these."""

from typing import Any

import gymnasium as gym
import numpy as np

from longstride.envs.actions import layers

_SPREADS = {"var", "variance", "m2"}  # but not "std", which a wrapper that adds noise has
_NOT_OF_REWARDS = {"obs", "observation", "action", "noise"}


class Tally(gym.Wrapper):
    """It adds up rewards until they are taken, since a wrapper above it may skip frames."""

    _total = 0.0

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self._total += float(outcome[1])
        return outcome

    def take(self) -> float:
        total, self._total = self._total, 0.0
        return total


def tally_raw_rewards(env: gym.Env) -> Tally | None:
    """Put a Tally beneath the innermost wrapper that normalises rewards or records returns."""
    for layer in reversed(layers(env)):
        if isinstance(layer, gym.Wrapper) and _takes_raw_rewards(layer):
            layer.env = tally = Tally(layer.env)
            return tally
    return None


def _takes_raw_rewards(wrapper: gym.Wrapper) -> bool:
    names = [kind.__name__.lower() for kind in type(wrapper).__mro__]
    records = not {"recordepisodestatistics", "monitor"}.isdisjoint(names)
    has_moments = not {"return_rms", "ret_rms", "reward_rms"}.isdisjoint(vars(wrapper))
    is_named = has_moments or any("norm" in name and "rew" in name for name in names)
    return records or is_named or any(_is_spread(*each) for each in vars(wrapper).items())


def _is_spread(name: str, value: Any) -> bool:
    """Tell whether an attribute is the running spread of one number, as of a reward or a return."""
    words = set(name.lower().split("_"))
    if np.isscalar(value) or isinstance(value, np.ndarray):
        return np.ndim(value) == 0 and bool(words & _SPREADS) and not words & _NOT_OF_REWARDS
    parts = getattr(value, "__dict__", {}) if not isinstance(value, gym.Env) else {}
    is_moments = any(key in _SPREADS and np.ndim(each) == 0 for key, each in parts.items())
    return is_moments and not words & _NOT_OF_REWARDS
