"""Search for a macro around training code of your own."""

import gymnasium as gym
import numpy as np

import longstride


def fitness(macro, seed):
    """Train a small tabular Q-learner with this macro, and return its mean episode return."""
    env = longstride.MacroActions(gym.make("longstride/Gridworld-v0"), [macro] if macro else [])
    rng = np.random.default_rng(seed)
    q = rng.normal(0, 0.01, (22 * 11, env.action_space.n))
    env.reset(seed=seed)
    total, episodes, steps = 0.0, 1, 0
    while steps < 1500:  # count primitive steps, so that a macro brings no extra experience
        state = env.unwrapped.state
        action = q[state].argmax()
        _, reward, terminated, truncated, info = env.step(action)
        q[state, action] = reward + (not terminated) * q[env.unwrapped.state].max()
        total, steps = total + reward, steps + info["env_steps"]
        if terminated or truncated:
            episodes += 1
            env.reset()
    return total / episodes


best = longstride.optimize(fitness, n_actions=4, budget=16, max_length=4, confirm=5)
print(best.macro, best.verdict, f"{best.gain.mean:+.1f}")
