"""Pendulum at other control rates."""

import gymnasium as gym


def pendulum(hertz: int = 20) -> gym.Env:
    """An episode lasts ten seconds and pays the same for the same motion, whatever the rate."""
    env = gym.make("Pendulum-v1", max_episode_steps=10 * hertz, disable_env_checker=True)
    env.unwrapped.dt = 1 / hertz
    return gym.wrappers.TransformReward(env, lambda reward: reward * 20 / hertz)
