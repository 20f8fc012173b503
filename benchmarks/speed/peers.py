"""Compare our steps per second with those of SBX, RLtools, and Stable-Baselines3 on envpool.

python -m benchmarks.speed.peers [--rounds 3] [--learners NAME ...] [PEER ...]

Use an idle machine.
"""

import argparse
import time
from statistics import median

import numpy as np

from benchmarks.speed.cases import CASES, algorithm_arguments
from benchmarks.speed.measure import environments_rate, on_one_core, time_ours
from benchmarks.speed.ratios import ACROBOT, MINIGRID, on_envpool


def rate_of(model, steps):
    """Return the steps per second of an SB3 or SBX model.

    The start, in which JAX compiles, is not timed.
    """
    model.learn(2048)
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return (model.num_timesteps - before) / (time.perf_counter() - started)


def sbx_rate(case):
    """Return the steps per second of SBX, with the case's network and settings."""
    import sbx
    from stable_baselines3.common.env_util import make_vec_env

    config = case.config()
    arguments = algorithm_arguments(config)
    arguments["policy_kwargs"] = {"net_arch": list(config.settings.net_arch)}
    if case.learner == "dqn":
        del arguments["max_grad_norm"]  # SBX's DQN doesn't clip gradients.
    envs = make_vec_env(case.env, config.settings.n_envs, seed=0)
    return rate_of(getattr(sbx, case.learner.upper())("MlpPolicy", envs, **arguments), case.steps)


def rltools_rate(case):
    """Return the steps per second of RLtools' PPO on a case.

    RLtools' Python interface takes only continuous actions, and needs a C++ compiler.
    """
    import gymnasium as gym
    import rltools

    ours = case.config().settings
    trainer = rltools.PPO(
        lambda: gym.wrappers.RescaleAction(gym.make(case.env, disable_env_checker=True), -1, 1),
        enable_evaluation=False,
        N_ENVIRONMENTS=ours.n_envs,
        ON_POLICY_RUNNER_STEPS_PER_ENV=ours.n_steps,
        BATCH_SIZE=ours.batch_size,
        N_EPOCHS=ours.n_epochs,
        ACTOR_ACTIVATION_FUNCTION="FAST_TANH",
        CRITIC_ACTIVATION_FUNCTION="FAST_TANH",
    )
    state, rollouts = trainer.State(0), case.steps // (ours.n_envs * ours.n_steps)
    started = time.perf_counter()
    for _ in range(rollouts):
        state.step()
    return rollouts * ours.n_envs * ours.n_steps / (time.perf_counter() - started)


def rltools_sac_rate(case):
    """Return the steps per second of RLtools' SAC on a case."""
    import gymnasium as gym
    import rltools

    ours = case.config().settings
    trainer = rltools.SAC(
        lambda: gym.wrappers.RescaleAction(gym.make(case.env, disable_env_checker=True), -1, 1),
        enable_evaluation=False,
        ACTOR_HIDDEN_DIM=ours.net_arch[0],
        CRITIC_HIDDEN_DIM=ours.net_arch[0],
        ACTOR_BATCH_SIZE=ours.batch_size,
        CRITIC_BATCH_SIZE=ours.batch_size,
        N_WARMUP_STEPS=ours.learning_starts,
        STEP_LIMIT=case.steps,
    )
    state, started = trainer.State(0), time.perf_counter()
    for _ in range(case.steps):
        state.step()
    return case.steps / (time.perf_counter() - started)


def sb3_on_envpool_rate(case):
    """Return the steps per second of Stable-Baselines3's PPO on an envpool environment.

    It gets our pool of environments and our preprocessing, so that only the learner differs.
    """
    import torch
    from gymnasium import spaces
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecEnv

    config = case.config()
    layout, n_envs = config.env.layout, config.settings.n_envs
    executor = config.executor(config.env.open(list(range(n_envs))))

    class Pooled(VecEnv):
        """Our batch of environments, presented as a VecEnv of Stable-Baselines3."""

        close = set_attr = env_method = env_is_wrapped = None

        def get_attr(self, name, indices=None):
            return [None] * n_envs

        def reset(self):
            return executor.observations

        def step_async(self, actions):
            self.actions = actions

        def step_wait(self):
            step, infos = executor.step(self.actions), [{} for _ in range(n_envs)]
            for member, _, terminated in step.episodes:
                infos[member]["terminal_observation"] = step.next_observations[member]
                infos[member]["TimeLimit.truncated"] = not terminated
            return executor.observations, step.rewards, step.ends, infos

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    envs = Pooled(
        n_envs, spaces.Box(-np.inf, np.inf, layout.shape), spaces.Discrete(layout.n_actions)
    )
    return rate_of(PPO("MlpPolicy", envs, **algorithm_arguments(config)), case.steps)


PEERS = [
    ("SBX", sbx_rate, CASES["cartpole-ppo"]),
    ("SBX", sbx_rate, CASES["cartpole-dqn"]),
    ("SBX", sbx_rate, CASES["pendulum-sac"]),
    ("RLtools", rltools_rate, CASES["pendulum-ppo"]),
    ("RLtools", rltools_sac_rate, CASES["pendulum-sac"]),
    ("SB3", sb3_on_envpool_rate, on_envpool(ACROBOT)),
    ("SB3", sb3_on_envpool_rate, on_envpool(MINIGRID)),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("peers", nargs="*", default=[peer for peer, _, _ in PEERS])
    parser.add_argument("--learners", nargs="+", default=["ppo", "dqn", "sac"])
    given = parser.parse_args()
    print(f"| Case | Peer | Ours | Theirs | Ratio | Environments alone |\n{'|---' * 6}|")
    for peer, rate, case in PEERS:
        if peer not in given.peers or case.learner not in given.learners:
            continue
        rounds = [
            (on_one_core(time_ours, case).steps_per_second, on_one_core(rate, case))
            for _ in range(given.rounds)
        ]
        rates = " | ".join(f"{median(side):,.0f}" for side in zip(*rounds, strict=True))
        ratio = median(ours / theirs for ours, theirs in rounds)
        alone = median(on_one_core(environments_rate, case) for _ in rounds)
        work = f"{case.learner} on {case.env}"
        print(f"| {work} | {peer} | {rates} | **{ratio:.2f}** | {alone:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
