"""The runs that the speed benchmarks time, and Stable-Baselines3 set up to do the same work."""

import functools
from typing import Any, NamedTuple

import gymnasium as gym

from longstride.agents.settings import DQNSettings, PPOSettings, SACSettings
from longstride.agents.trainer import RunConfig
from longstride.envs.catalog import resolve
from longstride.envs.registration import gymnasium_id
from longstride.learners import with_variant
from longstride.studies.configs import plain_config, variant_for
from longstride.studies.settings import TrainStudy

_AS_SB3 = {"normalize": False, "normalize_reward": False}
_AS_SB3_BY_LEARNER = {
    "ppo": {"n_epochs": 4},
    "dqn": {"n_step": 1},
    "sac": {"n_step": 1, "policy_delay": 1, "n_envs": 1, "gradient_steps": 1},
}
_LARGE = {"n_steps": 128, "batch_size": 512, "n_epochs": 10}  # rollouts of 2,048
_LARGE |= {"normalize": True, "normalize_reward": True}
_SMALL_SAC = {"net_arch": [64, 64], "batch_size": 128, "learning_starts": 128}
_MINATAR_DQN = {"network": "mlp", "n_envs": 16, "gradient_steps": 1, "buffer_size": 20_000}


class Case(NamedTuple):
    """A training run to time: an environment, a learner, its steps, and any changed settings."""

    env: str
    learner: str
    steps: int
    settings: dict[str, Any] = {}  # noqa: RUF012

    def config(self, macros: Any = ()) -> RunConfig:
        """Return the run's config with these macros, and with settings that SB3 can match."""
        study = TrainStudy(env=self.env, steps=self.steps, macro=macros or None)
        settings = _AS_SB3 | _AS_SB3_BY_LEARNER.get(self.learner, {}) | self.settings
        plain = plain_config(study, resolve(self.env), self.learner, settings)
        return with_variant(plain, variant_for(plain, {"macro": macros}))


CASES = {
    "cartpole-a2c": Case("CartPole-v1", "a2c", 20_000),
    "cartpole-ppo": Case("CartPole-v1", "ppo", 20_480),
    "cartpole-dqn": Case("CartPole-v1", "dqn", 10_000),
    "pendulum-ppo": Case("Pendulum-v1", "ppo", 20_480),
    "cartpole-ppo-large": Case("CartPole-v1", "ppo", 40_960, _LARGE),
    "pendulum-ppo-large": Case("Pendulum-v1", "ppo", 40_960, _LARGE),
    "pendulum-sac": Case("Pendulum-v1", "sac", 3000, _SMALL_SAC),
    "maze-a2c": Case("maze", "a2c", 20_000),
    "maze-ppo": Case("maze", "ppo", 20_480),
    "minatar-ppo": Case("MinAtar/Seaquest-v1", "ppo", 20_480, {"network": "mlp"}),
    "minatar-dqn": Case("MinAtar/Seaquest-v1", "dqn", 12_000, _MINATAR_DQN),
    "breakout-a2c": Case("Breakout", "a2c", 1280),
    "breakout-ppo": Case("Breakout", "ppo", 2048),
    "breakout-dqn": Case("Breakout", "dqn", 400, {"learning_starts": 32}),
    "doom-a2c": Case("doom", "a2c", 2400),
}


def sb3_model(config: RunConfig, seed: int = 0, processes: bool = False) -> Any:
    """Return a Stable-Baselines3 model with the config's network, settings and gradient steps.

    With `processes`, each copy of the environment runs in a subprocess.
    """
    import stable_baselines3 as sb3
    from stable_baselines3.common import vec_env
    from stable_baselines3.common.env_util import make_vec_env

    ours: Any = config.settings
    vector = {"vec_env_cls": vec_env.SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    make = functools.partial(_sb3_env, config)
    envs = make_vec_env(make, ours.n_envs, seed, **vector if processes else {})
    if config.env.family == "atari":
        envs = vec_env.VecFrameStack(envs, 4)
    if ours.normalize:
        envs = vec_env.VecNormalize(envs, norm_reward=ours.normalize_reward, gamma=ours.gamma)
    policy = "MlpPolicy" if ours.network == "mlp" else "CnnPolicy"
    algorithm = getattr(sb3, config.learner.upper())
    return algorithm(policy, envs, seed=seed, **algorithm_arguments(config))


def algorithm_arguments(config: RunConfig) -> dict[str, Any]:
    """Translate a config's settings into the keywords of Stable-Baselines3's same algorithm."""
    from stable_baselines3.common import utils
    from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

    ours: Any = config.settings
    names = ["gamma", "max_grad_norm"]
    policy: dict[str, Any] = {"optimizer_kwargs": {"eps": ours.optimizer_eps}}
    if ours.network == "mlp":
        policy["net_arch"] = list(ours.net_arch)
    elif ours.network == "pathak":
        policy["features_extractor_class"] = _extractor()
        policy["net_arch"] = []
    if ours.optimizer == "rmsprop":
        policy["optimizer_class"] = RMSpropTFLike
    is_linear = ours.lr_schedule == "linear"
    rate = utils.LinearSchedule(ours.learning_rate, 0, 1) if is_linear else ours.learning_rate
    more: dict[str, Any] = {}
    if isinstance(ours, SACSettings):
        names = ["gamma", "tau", "buffer_size", "batch_size", "learning_starts", "train_freq"]
        more = {
            "gradient_steps": ours.gradient_steps,
            "ent_coef": f"auto_{ours.initial_temperature}",
        }
    elif isinstance(ours, DQNSettings):
        names += ["buffer_size", "batch_size", "learning_starts", "train_freq", "gradient_steps"]
        names += ["target_update_interval", "exploration_fraction"]
        more["exploration_final_eps"] = 0.1
    else:
        names += ["n_steps", "gae_lambda", "ent_coef", "vf_coef", "normalize_advantage"]
        if isinstance(ours, PPOSettings):
            names += ["batch_size", "n_epochs", "clip_range"]
        else:
            more["use_rms_prop"] = False
    more |= {"learning_rate": rate, "policy_kwargs": policy, "device": "cpu"}
    return {name: getattr(ours, name) for name in names} | more


def _sb3_env(config: RunConfig) -> gym.Env:
    """Make one copy of the environment as an SB3 user would, with SB3's wrappers for Atari."""
    env = config.env
    if env.family == "atari":
        import ale_py
        from stable_baselines3.common.atari_wrappers import AtariWrapper

        gym.register_envs(ale_py)
        return AtariWrapper(
            gym.make(f"{env.name}NoFrameskip-v4"),
            noop_max=env.args["noop_max"],
            terminal_on_life_loss=env.args["terminal_on_life_loss"],
            action_repeat_probability=env.args["repeat_action_probability"],
        )
    name = env.name if env.family == "gymnasium" else gymnasium_id(env.name)
    return gym.make(name, disable_env_checker=True)


def _extractor() -> type:
    """Return an SB3 features extractor with our layers for 42 x 42 frames, which SB3 lacks."""
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    class Extractor(BaseFeaturesExtractor):
        def __init__(self, space: gym.Space) -> None:
            super().__init__(space, 256)
            convolutions = [(nn.Conv2d(n, 32, 3, 2, 1), nn.ELU()) for n in (4, 32, 32, 32)]
            layers = [layer for pair in convolutions for layer in pair]
            self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(288, 256), nn.ReLU())

        def forward(self, observations: Any) -> Any:
            return self.layers(observations)

    return Extractor
