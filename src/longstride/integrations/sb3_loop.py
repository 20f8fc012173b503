"""The loop of Stable-Baselines3's `learn`, with a budget of primitive steps and a pace."""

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
    """Train a model as an `sb3:` learner is trained, and return it.

    Unlike the model's own `learn`, this counts the primitive steps of an environment from `wrap`,
    in the budget and in the schedules. With `pace="step"` it makes the plain agent's updates.

    >>> import gymnasium as gym, longstride, stable_baselines3 as sb3
    >>> model = sb3.A2C("MlpPolicy", longstride.wrap(gym.make("Pendulum-v1"), {"repeat": 4}))
    >>> learn(model, 400).num_timesteps, model._n_updates
    (400, 19)
    """
    settings = check(Settings, {"n_envs": vars(model)["n_envs"], "pace": pace}, "argument")
    log = RunLog(parse_count(steps), "env", settings.n_envs, None)
    for _ in updates(model, settings, log):
        pass
    return model


def updates(model: Any, settings: Settings, log: RunLog) -> Generator[None, None, None]:
    """Train until the log is finished, and yield after each rollout and its updates."""
    is_paced = settings.pace == "step"
    has_strides = model.env.has_attr("longest_choice")  # Otherwise "env_steps" is not ours.

    def on_step(step: dict[str, Any], _: dict[str, Any]) -> bool:
        infos = step["infos"]
        durations = np.array([info.get("env_steps", 1) if has_strides else 1 for info in infos])
        episodes = [info[EPISODE] for info in infos if EPISODE in info]
        modes = model.exploration.exploring if hasattr(model, "exploration") else None
        log.record(step["actions"], durations, episodes, modes)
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
    count = model.gradient_steps if model.gradient_steps >= 0 else rollout.episode_timesteps
    if rollout.continue_training and model.num_timesteps > model.learning_starts and count:
        model.train(batch_size=model.batch_size, gradient_steps=count)
