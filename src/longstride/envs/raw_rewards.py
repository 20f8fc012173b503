"""Read the rewards beneath a wrapper that normalises them. A learner gets its; a score, these."""

from typing import Any

import gymnasium as gym

from longstride.envs.actions import layers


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
    return records or has_moments or any("norm" in name and "rew" in name for name in names)
