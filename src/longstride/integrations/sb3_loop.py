"""Run Stable-Baselines3's training loop with a budget that counts primitive steps.

A primitive step is one step of the environment beneath any macros or repeats. SB3's own `learn`
counts decisions, and would give more experience to an agent whose decisions last longer.
"""

import contextlib
from collections.abc import Generator
from typing import Any, Literal, TypeVar

import numpy as np

from longstride.agents.log import RunLog
from longstride.agents.pace import Pace
from longstride.agents.settings import Settings
from longstride.inputs import check, parse_count
from longstride.integrations.recording import EPISODE
from longstride.integrations.sb3_paced import paced

M = TypeVar("M")


def learn(model: M, steps: int, *, pace: Literal["decision", "step"] = "decision") -> M:
    """Train a Stable-Baselines3 model for a number of primitive steps, as `sb3:` learners train.

    The model's own `learn` counts a macro or a repeated action as one step. This function counts
    every primitive step of an environment from `wrap`, both in the budget and in the schedules.

    Args:
        model: A model of Stable-Baselines3 or sb3-contrib, with its environment.
        steps: The budget of primitive steps, summed over the model's environments.
        pace: What the model's `n_steps` and `train_freq` count. With "decision" they count
            decisions, as usual. With "step" they count primitive steps, so the model makes as many
            updates as an agent without macros or repeats would.

    Returns:
        The same model, trained.

    >>> import gymnasium as gym, longstride, stable_baselines3 as sb3
    >>> env = longstride.wrap(gym.make("Pendulum-v1"), {"repeat": 4})
    >>> model = learn(sb3.A2C("MlpPolicy", env, seed=0), 400)
    >>> model.num_timesteps  # 100 decisions of 4 steps each
    400
    """
    settings = check(Settings, {"n_envs": vars(model)["n_envs"], "pace": pace}, "argument")
    log = RunLog(parse_count(steps), "env", settings.n_envs, None)
    for _ in updates(model, settings, log):
        pass
    return model


def updates(model: Any, settings: Settings, log: RunLog) -> Generator[None, None, None]:
    """Train an SB3 model until the log's budget is spent, yielding after each rollout and update.

    Every decision and finished episode is recorded in `log`.
    """
    is_paced = settings.pace == "step"
    # Without our wrappers, any "env_steps" in `info` is the environment's own, and is ignored.
    has_strides = model.env.has_attr("longest_choice")

    def on_step(step: dict[str, Any], _: dict[str, Any]) -> bool:
        infos = step["infos"]
        durations = np.array([info.get("env_steps", 1) if has_strides else 1 for info in infos])
        episodes = [info[EPISODE] for info in infos if EPISODE in info]
        exploring = model.exploration.exploring if hasattr(model, "exploration") else None
        log.record(step["actions"], durations, episodes, exploring)
        model.num_timesteps = log.steps  # so that its schedules follow the budget
        return is_paced or not log.finished  # The last decision may have made updates due.

    with paced(model, Pace(settings, log)) if is_paced else contextlib.nullcontext():
        model.num_timesteps = log.steps
        log.start_clock()
        _, callback = model._setup_learn(log.total_steps - log.steps, on_step, False)
        callback.on_training_start({}, {})
        while not log.finished:
            _collect_and_update(model, callback, log)
            yield


def _collect_and_update(model: Any, callback: Any, log: RunLog) -> None:
    """Run one iteration of SB3's `learn`: collect a rollout, and train if an update is due."""
    if hasattr(model, "rollout_buffer"):
        if model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps):
            model._update_current_progress_remaining(model.num_timesteps, log.total_steps)
            model.train()
        return
    rollout = model.collect_rollouts(
        model.env,
        callback,
        model.train_freq,
        model.replay_buffer,
        model.action_noise,
        model.learning_starts,
    )
    gradient_steps = (
        model.gradient_steps if model.gradient_steps >= 0 else rollout.episode_timesteps
    )
    if rollout.continue_training and model.num_timesteps > model.learning_starts and gradient_steps:
        model.train(batch_size=model.batch_size, gradient_steps=gradient_steps)
