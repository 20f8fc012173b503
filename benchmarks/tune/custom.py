"""Gymnasium's Pendulum at other control rates, to test that `tune` adapts to the rate."""

import gymnasium as gym


def pendulum(hertz: int = 20) -> gym.Env:
    """Return Pendulum with `hertz` steps in each simulated second.

    At any rate an episode lasts ten seconds, and the same motion earns the same return.
    """
    env = gym.make("Pendulum-v1", max_episode_steps=10 * hertz, disable_env_checker=True)
    env.unwrapped.dt = 1 / hertz
    return gym.wrappers.TransformReward(env, lambda reward: reward * 20 / hertz)
