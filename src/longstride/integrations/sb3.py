"""Train Stable-Baselines3's (SB3's) algorithms as Longstride's `sb3:` learners.

SB3's code does the acting and the learning. The variant's strides (macros, repeats or durations)
reach it as Gymnasium wrappers. Longstride counts the budget in primitive steps, and scores the
agent as it scores its own learners.
"""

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

# The fields of `SB3Settings` that are also arguments of the algorithms' constructors.
_PASSED_ON = {"gamma", "policy_kwargs", "learning_rate", "max_grad_norm"}
NOISES = {
    "normal": noise.NormalActionNoise,
    "ornstein-uhlenbeck": noise.OrnsteinUhlenbeckActionNoise,
}


class _TrimInfo(gym.Wrapper):
    """The outermost wrapper, which reduces `info` to the step count and the finished episode.

    SB3 deep-copies `info` at every step, and trusts any "episode" key that it finds there.
    """

    def __init__(self, env: gym.Env, has_masks: bool) -> None:
        super().__init__(env)
        self._has_masks = has_masks

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        trimmed = {"env_steps": info["env_steps"]}
        if episode := info.get(EPISODE):
            trimmed |= {EPISODE: episode, "episode": {"r": episode.raw_return}}  # for the explorer
        return observation, reward, terminated, truncated, trimmed

    def action_masks(self) -> np.ndarray:
        """Return the allowed actions, or allow every action if the run doesn't use masks."""
        allowed = self.env.get_wrapper_attr("action_masks")()
        return allowed if self._has_masks else np.ones_like(allowed)


class SB3:
    """The `Trainer` that trains a Stable-Baselines3 or sb3-contrib algorithm."""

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
        # These environments only give the model its spaces. `train` opens new ones.
        with contextlib.closing(envs := self._make_vec_env()):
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
        """Train until the log's budget is spent, and yield the policy after each rollout."""
        config, model = self.config, self.model
        if (explorer_settings := config.explorer) is not None:
            rng = generator(config.seed, "explorer", log.env_steps)
            explorer = Explorer(explorer_settings, model.n_envs, config.n_choices, rng)
            explore_with(model, explorer, is_monitored=True)
        count_hook = self._optimizers()["optimizer"].register_step_post_hook(
            lambda *_: log.record_gradient_steps(1)
        )
        with count_hook, self._fresh_envs(config.env_seeds(log)):
            yield from (self.policy for _ in updates(model, config.settings, log))
        if not all(weights.isfinite().all() for weights in model.policy.parameters()):
            raise FloatingPointError("The loss is NaN or infinite.")

    @contextlib.contextmanager
    def _fresh_envs(self, seeds: list[int]) -> Iterator[None]:
        """Give the model new environments with these seeds, and close them when the block ends.

        They go inside the model's existing vector wrappers, so VecNormalize keeps its statistics.
        """
        vec_env = self.model.env.unwrapped
        vec_env.envs = [self._make_env(member) for member in range(len(seeds))]
        with contextlib.closing(vec_env):
            vec_env._seeds = list(seeds)  # The method `seed` would give consecutive seeds.
            for env, seed in zip(vec_env.envs, seeds, strict=True):
                seed_spaces(env, seed)
            self.model._last_obs = None  # This makes the model reset the environments.
            yield

    def weights(self) -> Arrays:
        """Return the policy's parameters and VecNormalize's statistics, as arrays by name."""
        arrays = networks.arrays_of(self.model.policy)
        for name, moments in self._running_statistics().items():
            arrays |= {f"{name}.{key}": np.array(value) for key, value in vars(moments).items()}
        return arrays

    def state(self) -> Arrays:
        """Return the weights, and the optimisers' state and all else that resuming needs.

        That includes SAC's entropy coefficient, and the replay buffer unless it holds large images.
        """
        entropy = {
            name: each.numpy(force=True) for name, each in self._entropy_coefficient().items()
        }
        replay = replay_state(self.model.replay_buffer) if self._saves_replay else {}
        optimizer_states = {
            f"{owner}.{index}.{key}": torch.as_tensor(value).cpu().numpy()
            for owner, optimizer in self._optimizers().items()
            for index, slots in optimizer.state_dict()["state"].items()
            for key, value in slots.items()
        }
        return self.weights() | entropy | replay | optimizer_states

    def load(self, arrays: Arrays) -> None:
        """Restore the model from the arrays that `weights` or `state` returned."""
        networks.load_arrays(self.model.policy, arrays)
        for name, moments in self._running_statistics().items():
            vars(moments).update({key: arrays[f"{name}.{key}"].copy() for key in vars(moments)})
        if self._saves_replay:
            load_replay(self.model.replay_buffer, arrays)
        for name, each in self._entropy_coefficient().items():
            if name in arrays:  # `state` saves the coefficient, but `weights` doesn't.
                each.data.copy_(torch.tensor(arrays[name]))
        for owner, optimizer in self._optimizers().items():
            saved = optimizer.state_dict()
            for name in [name for name in arrays if name.startswith(f"{owner}.")]:
                _, index, key = name.split(".")
                saved["state"].setdefault(int(index), {})[key] = torch.tensor(arrays[name])
            optimizer.load_state_dict(saved)

    def _optimizers(self) -> dict[str, Any]:
        """Return the model's optimisers by the names under which their state is saved.

        The one named "optimizer" is the policy's, or the critic's for SAC and TD3. Its steps are
        what the log counts as gradient steps.
        """
        model = self.model
        if not hasattr(model, "critic"):
            return {"optimizer": model.policy.optimizer}
        optimizers = {"optimizer": model.critic.optimizer, "of_actor": model.actor.optimizer}
        if self._entropy_coefficient():
            optimizers["of_temperature"] = model.ent_coef_optimizer
        return optimizers

    def _entropy_coefficient(self) -> dict[str, torch.Tensor]:
        """Return SAC's log entropy coefficient by name, or nothing if it is not learnt."""
        learnt = getattr(self.model, "log_ent_coef", None)
        return {} if learnt is None else {"log_ent_coef": learnt}

    def _make_env(self, member: int) -> gym.Env:
        """Make the training environment with index `member`, inside the variant's wrappers."""
        settings = self.config.settings
        env = with_plain_spaces(as_gymnasium(self.config.env))
        env = RecordReturns(env, member, settings.clip_rewards)
        return _TrimInfo(self.config.with_strides(env), settings.action_masks)

    def _make_vec_env(self) -> VecEnv:
        """Make the vector of environments, inside VecNormalize if the settings ask for it."""
        settings = self.config.settings
        envs = DummyVecEnv([functools.partial(self._make_env, i) for i in range(settings.n_envs)])
        if not (settings.normalize or settings.normalize_reward):
            return envs
        normalizer = VecNormalize(envs, **normalizer_arguments(settings, envs.observation_space))
        if normalizer.norm_obs:
            declare_floats(normalizer)
        return normalizer

    def _running_statistics(self) -> dict[str, Any]:
        """Return VecNormalize's running means and variances, by name."""
        if (normalizer := self.normalizer) is None:
            return {}
        obs_rms = vars(normalizer).get("obs_rms", {})
        parts = obs_rms if isinstance(obs_rms, dict) else {"all": obs_rms}
        return {"returns": normalizer.ret_rms} | {
            f"seen.{key}": each for key, each in parts.items()
        }


def check_sb3_settings(config: RunConfig[SB3Settings]) -> None:
    """Raise an InputError if Stable-Baselines3 rejects the settings of this configuration.

    SB3 checks its settings in a model's constructor, so one model is built and discarded.
    """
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
    """Return the class of Stable-Baselines3 or sb3-contrib for a learner such as "sb3:PPO"."""
    name = learner.removeprefix("sb3:")
    return getattr(sb3 if hasattr(sb3, name) else importlib.import_module("sb3_contrib"), name)


def policy_of(settings: SB3Settings, observations: gym.Space) -> Any:
    """Return the `policy` argument for an SB3 algorithm, such as "MlpPolicy".

    It is the user's choice, or with `policy="auto"` the name that suits the observation space.
    """
    if settings.policy != "auto":
        return settings.policy
    network = "MultiInput" if isinstance(observations, gym.spaces.Dict) else "Mlp"
    if is_image_space(observations) and sorted(observations.shape or ())[1] >= FITS_FROM["nature"]:
        network = "Cnn"
    return network + ("LstmPolicy" if isinstance(settings, SB3RecurrentPPOSettings) else "Policy")


def model_arguments(config: RunConfig[SB3Settings]) -> dict[str, Any]:
    """Return the keyword arguments for the SB3 algorithm's constructor, made from the settings.

    The caller adds the policy, the environment, the seed, the device and any action noise.
    """
    settings = config.settings
    excluded = SB3Settings.model_fields.keys() - _PASSED_ON
    if isinstance(settings, SB3BoxSettings):
        excluded |= {"max_grad_norm", "noise_type", "noise_std"}
    arguments = {name: value for name, value in settings if name not in excluded}
    # SB3 writes into `policy_kwargs`, so it gets a new dictionary.
    arguments["policy_kwargs"] = {**extractor_arguments(config), **settings.policy_kwargs}
    if settings.lr_schedule == "linear" and not callable(settings.learning_rate):
        arguments["learning_rate"] = LinearSchedule(settings.learning_rate, 0, 1)
    for name in ("clip_range", "clip_range_vf"):
        if start := linear_start(arguments.get(name)):
            arguments[name] = LinearSchedule(start, 0, 1)
    return arguments
