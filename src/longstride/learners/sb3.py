"""Real Stable-Baselines3 under the macro wrapper, with our budgets and our scoring."""

import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any, ClassVar, SupportsFloat

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from longstride.envs.catalog import as_gymnasium
from longstride.envs.emulator_env import LIFE_LOST_ONLY
from longstride.envs.gymnasium_batch import seed_spaces
from longstride.envs.treatment import with_plain_spaces
from longstride.exploration.explorer import Explorer
from longstride.learners import networks
from longstride.learners.log import TrainingLog
from longstride.learners.pace import Pace
from longstride.learners.sb3_explorer import explore_with, has_q_values, q_values
from longstride.learners.sb3_images import extractor_arguments
from longstride.learners.sb3_paced import PacedA2C, PacedDQN, PacedPPO, PacedSAC, PacedTD3
from longstride.learners.sb3_settings import (
    SB3A2CSettings,
    SB3BoxSettings,
    SB3DQNSettings,
    SB3PPOSettings,
    SB3SACSettings,
    SB3Settings,
    SB3TD3Settings,
)
from longstride.learners.settings import FITS_FROM
from longstride.learners.training import Arrays, Training
from longstride.learners.zoo import linear_start
from longstride.macros.execution import Episode
from longstride.macros.repeat import RepeatActions
from longstride.macros.wrapper import MacroActions
from longstride.seeds import generator

_PASSED_ON = {"gamma", "policy_kwargs", "learning_rate", "max_grad_norm"}
_EPISODE = "longstride_episode"


class _RecordReturns(gym.Wrapper):
    """Below the macros: counts whole games' raw returns, and then clips."""

    def __init__(self, env: gym.Env, member: int, clips: bool) -> None:
        super().__init__(env)
        self._member, self._clips = member, clips
        self._return = 0.0

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not np.isfinite(reward := float(reward)):
            raise FloatingPointError("The environment gave a reward that is NaN or infinite.")
        self._return += reward
        if (terminated or truncated) and not info.get(LIFE_LOST_ONLY):
            info = info | {_EPISODE: Episode(self._member, self._return, terminated)}
            self._return = 0.0
        if terminated or truncated:  # SB3 keeps this one across a reset, which may write into it
            observation = copy.deepcopy(observation)
        return observation, np.sign(reward) if self._clips else reward, terminated, truncated, info


class _OurInfo(gym.Wrapper):
    """Above the macros: Stable-Baselines3 copies `info`, and reads keys such as "episode" in it."""

    def __init__(self, env: gym.Env, has_masks: bool) -> None:
        super().__init__(env)
        self._has_masks = has_masks

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        ours = {"env_steps": info["env_steps"]}
        if episode := info.get(_EPISODE):
            ours |= {_EPISODE: episode, "episode": {"r": episode.raw_return}}  # for the explorer
        return observation, reward, terminated, truncated, ours

    def action_masks(self) -> np.ndarray:
        allowed = self.env.get_wrapper_attr("action_masks")()
        return allowed if self._has_masks else np.ones_like(allowed)


class SavedModel:
    """A model that can only play."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.is_stochastic = not has_q_values(model.policy)
        self.normalizer: VecNormalize | None = model.get_vec_normalize_env()

    @torch.no_grad()
    def predict(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`observations` holds each as the environment gave it."""
        policy, stacked = self.model.policy, self._stacked(observations)
        policy.set_training_mode(False)
        if not self.is_stochastic:
            table = q_values(policy, stacked)
            return table, table.max(axis=1)
        inputs = policy.obs_to_tensor(stacked)[0]
        logits = policy.get_distribution(inputs).distribution.logits
        return logits.cpu().numpy(), policy.predict_values(inputs).cpu().numpy()[:, 0]

    def act(self, observations: np.ndarray) -> np.ndarray:
        """In a Box: the policy's mean, as Stable-Baselines3 evaluates it."""
        return self.model.predict(self._stacked(observations), deterministic=True)[0]

    def _stacked(self, observations: np.ndarray) -> Any:
        first = observations[0]
        stacked: Any = (
            np.stack(list(observations))
            if not isinstance(first, dict)
            else {key: np.stack([each[key] for each in observations]) for key in first}
        )
        return stacked if self.normalizer is None else self.normalizer.normalize_obs(stacked)


class SB3(SavedModel):
    algorithms: ClassVar[dict[type, dict[str, Any]]] = {  # by pace
        SB3A2CSettings: {"decision": sb3.A2C, "step": PacedA2C},
        SB3PPOSettings: {"decision": sb3.PPO, "step": PacedPPO},
        SB3DQNSettings: {"decision": sb3.DQN, "step": PacedDQN},
        SB3SACSettings: {"decision": sb3.SAC, "step": PacedSAC},
        SB3TD3Settings: {"decision": sb3.TD3, "step": PacedTD3},
    }
    auto_policy = "{}Policy"

    def __init__(self, training: Training[SB3Settings]) -> None:
        self.training = training
        settings = training.settings
        ours = SB3Settings.model_fields.keys() - _PASSED_ON
        if isinstance(settings, SB3BoxSettings):
            ours |= {"max_grad_norm", "noise_type", "noise_std"}
        arguments = {name: value for name, value in settings if name not in ours}
        # A new dictionary, since SB3 writes into it.
        arguments["policy_kwargs"] = {**extractor_arguments(training), **settings.policy_kwargs}
        if settings.lr_schedule == "linear" and not callable(settings.learning_rate):
            arguments["learning_rate"] = LinearSchedule(settings.learning_rate, 0, 1)
        for name in ("clip_range", "clip_range_vf"):
            if start := linear_start(arguments.get(name)):
                arguments[name] = LinearSchedule(start, 0, 1)
        if "buffer_size" in arguments:  # SB3 allocates all of it, however short the run
            arguments["buffer_size"] = min(
                arguments["buffer_size"], training.steps + settings.n_envs
            )
        envs = self._envs()
        policy = settings.policy
        if policy == "auto":
            policy = self.auto_policy.format(_network_for(envs.observation_space))
        algorithm = self.algorithms[type(settings)][settings.pace]
        super().__init__(
            algorithm(policy, envs, seed=training.seed, device=training.device, **arguments)
        )
        self.model.set_logger(Logger(None, []))
        self._envs_used = envs

    def learn(self, log: TrainingLog, pause: Callable[[], None]) -> None:
        if is_paced := self.training.settings.pace == "step":
            self.model.pace = Pace(self.training.settings, log)
            self.model.longest_choice = max(map(len, self.training.choices))
        if (exploring := self.training.explorer) is not None:
            rng = generator(self.training.seed, "explorer", log.env_steps)
            explorer = Explorer(exploring, self.model.n_envs, self.training.n_choices, rng)
            explore_with(self.model, explorer, is_monitored=True)

        def on_step(step: dict[str, Any], _: dict[str, Any]) -> bool:
            infos = step["infos"]
            durations = np.array([info["env_steps"] for info in infos])
            choices = np.zeros(len(infos)) if self.training.is_continuous else step["actions"]
            episodes = [info[_EPISODE] for info in infos if _EPISODE in info]
            modes = self.model.exploration.exploring if exploring else None
            log.record(choices, durations, episodes, modes)
            self.model.num_timesteps = log.steps  # so that its schedules follow the budget
            if log.finished:
                return is_paced  # the last decision may have made updates due
            pause()
            return True

        counting = self._optimizers()["optimizer"].register_step_post_hook(
            lambda *_: log.record_gradient_steps(1)
        )
        with counting, contextlib.closing(self._envs_used):
            core: Any = self._envs_used.unwrapped
            core._seeds = list(self.training.env_seeds(log))  # `seed` would give consecutive ones
            for env, seed in zip(core.envs, self.training.env_seeds(log), strict=True):
                seed_spaces(env, seed)
            self.model.num_timesteps = log.steps
            log.start_clock()
            if not log.finished:
                steps = log.total_steps - log.steps
                self.model.learn(steps, on_step, log_interval=None, reset_num_timesteps=False)
                pause()
        if not all(weights.isfinite().all() for weights in self.model.policy.parameters()):
            raise FloatingPointError("The loss is NaN or infinite.")

    def close(self) -> None:
        self._envs_used.close()

    def weights(self) -> Arrays:
        arrays = networks.arrays_of(self.model.policy)
        for name, moments in self._moments().items():
            arrays |= {f"{name}.{key}": np.array(value) for key, value in vars(moments).items()}
        return arrays

    def state(self) -> Arrays:
        return self.weights() | {
            f"{owner}.{index}.{key}": torch.as_tensor(value).cpu().numpy()
            for owner, optimizer in self._optimizers().items()
            for index, slots in optimizer.state_dict()["state"].items()
            for key, value in slots.items()
        }

    def load(self, arrays: Arrays) -> None:
        networks.load_arrays(self.model.policy, arrays)
        for name, moments in self._moments().items():
            vars(moments).update({key: arrays[f"{name}.{key}"].copy() for key in vars(moments)})
        for owner, optimizer in self._optimizers().items():
            saved = optimizer.state_dict()
            for name in [name for name in arrays if name.startswith(f"{owner}.")]:
                _, index, key = name.split(".")
                saved["state"].setdefault(int(index), {})[key] = torch.tensor(arrays[name])
            optimizer.load_state_dict(saved)

    def _optimizers(self) -> dict[str, Any]:
        """The steps of "optimizer" are the gradient steps."""
        return {"optimizer": self.model.policy.optimizer}

    def _envs(self) -> VecEnv:
        training, settings = self.training, self.training.settings

        def make(member: int) -> gym.Env:
            env = with_plain_spaces(as_gymnasium(training.env))
            scored = _RecordReturns(env, member, settings.clip_rewards)
            if training.is_continuous:
                return _OurInfo(RepeatActions(scored, training.repeat), has_masks=False)
            masks = settings.action_masks
            env = MacroActions(scored, training.macros, repeat=training.repeat, action_masks=masks)
            return _OurInfo(env, masks)

        envs = DummyVecEnv([functools.partial(make, member) for member in range(settings.n_envs)])
        if not (settings.normalize or settings.normalize_reward):
            return envs
        return VecNormalize(
            envs,
            norm_obs=settings.normalize,
            norm_reward=settings.normalize_reward,
            gamma=settings.gamma,
        )

    def _moments(self) -> dict[str, Any]:
        """VecNormalize's running means and variances."""
        if (normalizer := self.normalizer) is None:
            return {}
        seen = vars(normalizer).get("obs_rms", {})
        parts = seen if isinstance(seen, dict) else {"all": seen}
        return {"returns": normalizer.ret_rms} | {
            f"seen.{key}": each for key, each in parts.items()
        }


def _network_for(space: gym.Space) -> str:
    if isinstance(space, gym.spaces.Dict):
        return "MultiInput"
    fits_cnn = is_image_space(space) and sorted(space.shape or ())[1] >= FITS_FROM["nature"]
    return "Cnn" if fits_cnn else "Mlp"
