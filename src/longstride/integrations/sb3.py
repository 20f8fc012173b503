"""Train Stable-Baselines3's algorithms under the macro wrapper, with our budgets and scoring."""

import contextlib
import dataclasses
import functools
import importlib.util
import warnings
from collections.abc import Generator, Iterator
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common import noise
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from longstride.agents import networks
from longstride.agents.log import RunLog
from longstride.agents.policy import Policy
from longstride.agents.settings import FITS_FROM
from longstride.agents.trainer import Arrays, RunConfig
from longstride.envs.catalog import as_gymnasium
from longstride.envs.gymnasium_batch import seed_spaces
from longstride.envs.observation_steps import with_plain_spaces
from longstride.errors import InputError
from longstride.exploration.explorer import Explorer
from longstride.integrations.recording import EPISODE, RecordReturns
from longstride.integrations.sb3_explorer import explore_with
from longstride.integrations.sb3_images import extractor_arguments
from longstride.integrations.sb3_loop import updates
from longstride.integrations.sb3_normalize import declare_floats, normalizer_arguments
from longstride.integrations.sb3_policy import SB3Policy
from longstride.integrations.sb3_replay import load_replay, replay_state
from longstride.integrations.sb3_settings import (
    SB3BoxSettings,
    SB3RecurrentPPOSettings,
    SB3Settings,
)
from longstride.integrations.zoo import linear_start
from longstride.seeds import generator, seeded_globals

_PASSED_ON = {"gamma", "policy_kwargs", "learning_rate", "max_grad_norm"}
NOISES = {
    "normal": noise.NormalActionNoise,
    "ornstein-uhlenbeck": noise.OrnsteinUhlenbeckActionNoise,
}


class _OurInfo(gym.Wrapper):
    """A wrapper above the macros that trims `info`, as SB3 copies it and reads its "episode"."""

    def __init__(self, env: gym.Env, has_masks: bool) -> None:
        super().__init__(env)
        self._has_masks = has_masks

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        ours = {"env_steps": info["env_steps"]}
        if episode := info.get(EPISODE):
            ours |= {EPISODE: episode, "episode": {"r": episode.raw_return}}  # for the explorer
        return observation, reward, terminated, truncated, ours

    def action_masks(self) -> np.ndarray:
        allowed = self.env.get_wrapper_attr("action_masks")()
        return allowed if self._has_masks else np.ones_like(allowed)


class SB3:
    def __init__(self, config: RunConfig[SB3Settings]) -> None:
        self.config = config
        settings, arguments = config.settings, model_arguments(config)
        if "buffer_size" in arguments:  # SB3 allocates all of it, however short the run.
            arguments["buffer_size"] = min(arguments["buffer_size"], config.steps + settings.n_envs)
        if isinstance(settings, SB3BoxSettings) and settings.noise_type and config.strides.box:
            zeros = np.zeros(config.strides.box.shape)
            arguments["action_noise"] = NOISES[settings.noise_type](
                zeros, zeros + settings.noise_std
            )
        # A model is made from its environments' spaces. Training opens others.
        with contextlib.closing(envs := self._envs()):
            policy = policy_of(settings, envs.observation_space)
            algorithm = algorithm_of(config.learner)
            self.model = algorithm(
                policy, envs, seed=config.seed, device=config.device, **arguments
            )
        self.model.set_logger(Logger(None, []))
        self._saves_replay = settings.saves_replay(config.layout)
        self.normalizer: VecNormalize | None = self.model.get_vec_normalize_env()
        self.policy: Policy = SB3Policy(self.model, self.normalizer)

    def train(self, log: RunLog) -> Generator[Policy, None, None]:
        config, model = self.config, self.model
        if (exploring := config.explorer) is not None:
            rng = generator(config.seed, "explorer", log.env_steps)
            explorer = Explorer(exploring, model.n_envs, config.n_choices, rng)
            explore_with(model, explorer, is_monitored=True)
        counting = self._optimizers()["optimizer"].register_step_post_hook(
            lambda *_: log.record_gradient_steps(1)
        )
        with counting, self._open(config.env_seeds(log)):
            yield from (self.policy for _ in updates(model, config.settings, log))
        if not all(weights.isfinite().all() for weights in model.policy.parameters()):
            raise FloatingPointError("The loss is NaN or infinite.")

    @contextlib.contextmanager
    def _open(self, seeds: list[int]) -> Iterator[None]:
        """Put new environments under the model's own wrappers, which hold its statistics."""
        core = self.model.env.unwrapped
        core.envs = [self._make(member) for member in range(len(seeds))]
        with contextlib.closing(core):
            core._seeds = list(seeds)  # Its `seed` would give consecutive ones.
            for env, seed in zip(core.envs, seeds, strict=True):
                seed_spaces(env, seed)
            self.model._last_obs = None  # which has it reset them
            yield

    def weights(self) -> Arrays:
        arrays = networks.arrays_of(self.model.policy)
        for name, moments in self._moments().items():
            arrays |= {f"{name}.{key}": np.array(value) for key, value in vars(moments).items()}
        return arrays

    def state(self) -> Arrays:
        temperature = {name: each.numpy(force=True) for name, each in self._temperature().items()}
        return (
            self.weights()
            | temperature
            | (replay_state(self.model.replay_buffer) if self._saves_replay else {})
            | {
                f"{owner}.{index}.{key}": torch.as_tensor(value).cpu().numpy()
                for owner, optimizer in self._optimizers().items()
                for index, slots in optimizer.state_dict()["state"].items()
                for key, value in slots.items()
            }
        )

    def load(self, arrays: Arrays) -> None:
        networks.load_arrays(self.model.policy, arrays)
        for name, moments in self._moments().items():
            vars(moments).update({key: arrays[f"{name}.{key}"].copy() for key in vars(moments)})
        if self._saves_replay:
            load_replay(self.model.replay_buffer, arrays)
        for name, each in self._temperature().items():
            if name in arrays:  # The weights alone lack it.
                each.data.copy_(torch.tensor(arrays[name]))
        for owner, optimizer in self._optimizers().items():
            saved = optimizer.state_dict()
            for name in [name for name in arrays if name.startswith(f"{owner}.")]:
                _, index, key = name.split(".")
                saved["state"].setdefault(int(index), {})[key] = torch.tensor(arrays[name])
            optimizer.load_state_dict(saved)

    def _optimizers(self) -> dict[str, Any]:
        """Return the optimisers by name. The steps of "optimizer" count as the gradient steps."""
        model = self.model
        if not hasattr(model, "critic"):
            return {"optimizer": model.policy.optimizer}
        found = {"optimizer": model.critic.optimizer, "of_actor": model.actor.optimizer}
        return found | ({"of_temperature": model.ent_coef_optimizer} if self._temperature() else {})

    def _temperature(self) -> dict[str, torch.Tensor]:
        """Return SAC's log entropy coefficient by name, or nothing if it is not learnt."""
        learnt = getattr(self.model, "log_ent_coef", None)
        return {} if learnt is None else {"log_ent_coef": learnt}

    def _make(self, member: int) -> gym.Env:
        settings = self.config.settings
        env = with_plain_spaces(as_gymnasium(self.config.env))
        env = RecordReturns(env, member, settings.clip_rewards)
        return _OurInfo(self.config.with_strides(env), settings.action_masks)

    def _envs(self) -> VecEnv:
        settings = self.config.settings
        envs = DummyVecEnv([functools.partial(self._make, i) for i in range(settings.n_envs)])
        if not (settings.normalize or settings.normalize_reward):
            return envs
        normalizer = VecNormalize(envs, **normalizer_arguments(settings, envs.observation_space))
        if normalizer.norm_obs:
            declare_floats(normalizer)
        return normalizer

    def _moments(self) -> dict[str, Any]:
        """Return VecNormalize's running means and variances, by name."""
        if (normalizer := self.normalizer) is None:
            return {}
        seen = vars(normalizer).get("obs_rms", {})
        parts = seen if isinstance(seen, dict) else {"all": seen}
        return {"returns": normalizer.ret_rms} | {
            f"seen.{key}": each for key, each in parts.items()
        }


def refuse_unless_builds(config: RunConfig[SB3Settings]) -> None:
    """Build the model once, since that is where Stable-Baselines3 checks its settings."""
    short = dataclasses.replace(config, steps=1, device="cpu")  # for a small buffer
    try:
        with seeded_globals(0), torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
            SB3(short)
    except InputError:
        raise
    except (AssertionError, ValueError, TypeError, NotImplementedError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise InputError(
            f"Stable-Baselines3 rejects these settings of {config.subject}: {reason}"
        ) from error


def algorithm_of(learner: str) -> Any:
    name = learner.removeprefix("sb3:")
    return getattr(sb3 if hasattr(sb3, name) else importlib.import_module("sb3_contrib"), name)


def policy_of(settings: SB3Settings, observations: gym.Space) -> Any:
    if settings.policy != "auto":
        return settings.policy
    network = "MultiInput" if isinstance(observations, gym.spaces.Dict) else "Mlp"
    if is_image_space(observations) and sorted(observations.shape or ())[1] >= FITS_FROM["nature"]:
        network = "Cnn"
    return network + ("LstmPolicy" if isinstance(settings, SB3RecurrentPPOSettings) else "Policy")


def model_arguments(config: RunConfig[SB3Settings]) -> dict[str, Any]:
    """Return the settings as the algorithm's constructor takes them, but for the action noise."""
    settings = config.settings
    ours = SB3Settings.model_fields.keys() - _PASSED_ON
    if isinstance(settings, SB3BoxSettings):
        ours |= {"max_grad_norm", "noise_type", "noise_std"}
    arguments = {name: value for name, value in settings if name not in ours}
    # It is a new dictionary, since SB3 writes into it.
    arguments["policy_kwargs"] = {**extractor_arguments(config), **settings.policy_kwargs}
    if settings.lr_schedule == "linear" and not callable(settings.learning_rate):
        arguments["learning_rate"] = LinearSchedule(settings.learning_rate, 0, 1)
    for name in ("clip_range", "clip_range_vf"):
        if start := linear_start(arguments.get(name)):
            arguments[name] = LinearSchedule(start, 0, 1)
    return arguments
