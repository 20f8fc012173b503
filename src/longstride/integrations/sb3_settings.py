"""The settings of the `sb3:` learners, with Stable-Baselines3's own names and defaults.

The properties and methods override those of `agents.settings.Settings`, which documents them. This
module doesn't import Stable-Baselines3, so settings can be checked without loading torch.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from longstride import plugins
from longstride.agents.settings import (
    FITS_FROM,
    RATE_HAS_FALLEN,
    Positive,
    Settings,
    Weight,
    idle_in_schedule,
)
from longstride.envs.batch import Layout
from longstride.envs.environment import Environment
from longstride.exploration.settings import ExplorerSettings
from longstride.inputs import Count, PositiveCount, Share
from longstride.integrations.zoo import linear_start

_OPTIMIZER_MODULES = {"RMSpropTFLike": "stable_baselines3.common.sb2_compat.rmsprop_tf_like"}
_SDE_POLICY_KWARGS = ("squash_output", "full_std", "use_expln")  # These apply only with gSDE.
TrainFreq = PositiveCount | tuple[PositiveCount, Literal["episode"]]


class SB3Settings(Settings):
    """The settings that all Stable-Baselines3 learners share."""

    library = "sb3"
    has_network = True
    raw_observations = True
    takes_masks = False

    n_envs: Annotated[int, Field(ge=1, le=4096)] = 1
    policy: Any = "auto"  # "auto" suits the observations. Or give SB3's name, or module:Name.
    policy_kwargs: dict[str, Any] = Field(default_factory=dict)
    learning_rate: Any  # a number, or a function of the progress that remains
    lr_schedule: Literal["constant", "linear"] = "constant"
    max_grad_norm: Positive = 0.5
    normalize: bool = False  # whether VecNormalize standardises the observations
    normalize_reward: bool = False

    @property
    def hidden_layers(self) -> Sequence[int]:
        """The widths of the policy's hidden layers, from `net_arch`, or (64, 64) without it."""
        layers = self.policy_kwargs.get("net_arch", (64, 64))
        if isinstance(layers, dict):
            layers = layers.get("pi", ())
        is_list = isinstance(layers, list | tuple)
        return [width for width in layers if isinstance(width, int)] if is_list else ()

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        if callable(self.learning_rate):
            reasons["lr_schedule"] = "learning_rate is a schedule already"
        return reasons

    def is_small(self, layout: Layout) -> bool:
        return not layout.image_side

    def network_in_words(self, env: Environment) -> str:
        if self.policy != "auto":
            return plugins.name_of(self.policy)
        is_cnn = (
            env.preprocessing.observations.images or env.layout.image_side >= FITS_FROM["nature"]
        )
        return "a convolutional network" if is_cnn else "an MLP"

    @field_validator("discount")
    @classmethod
    def _refuse_step_discount(cls, value: Any) -> Any:
        if value == "step":
            raise ValueError("Stable-Baselines3 has one gamma for every decision")
        return value

    @field_validator("learning_rate")
    @classmethod
    def _check_learning_rate(cls, value: Any) -> Any:
        """Accept a positive number, or a schedule given as a function or as `module:name`."""
        value = cls._load_code(value)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not callable(value) and not (is_number and 0 < value < 1e9):
            raise ValueError("give a positive number, lin_3e-4 to let it fall, or a function")
        return value

    @field_validator("policy", "policy_kwargs")
    @classmethod
    def _load_code(cls, value: Any) -> Any:
        """Replace each `module:Name` in a value, or in a nested dictionary, by the code it names.

        For `activation_fn` and `optimizer_class`, names such as `nn.ReLU`, `ReLU` or `Adam` mean
        torch's own classes.
        """
        if isinstance(value, dict):
            value = dict(value)
            if isinstance(name := value.get("activation_fn"), str) and ":" not in name:
                value["activation_fn"] = f"torch.nn:{name.rpartition('.')[2]}"
            if isinstance(name := value.get("optimizer_class"), str) and ":" not in name:
                name = name.rpartition(".")[2]
                value["optimizer_class"] = f"{_OPTIMIZER_MODULES.get(name, 'torch.optim')}:{name}"
            return {key: cls._load_code(each) for key, each in value.items()}
        return plugins.load(value, "class") if isinstance(value, str) and ":" in value else value


class _OnPolicy(SB3Settings):
    """The settings that A2C and the kinds of PPO share."""

    family = "on-policy"
    n_networks = 2  # the policy and the value function

    ent_coef: Weight = 0.0
    vf_coef: Weight = 0.5
    n_steps: PositiveCount

    @property
    def rollout_size(self) -> int:
        return self.n_envs * self.n_steps

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        if self.n_steps == 1:
            reasons["gae_lambda"] = "n_steps is 1"
        return reasons

    def why_one_rollout_is_wasted(self) -> str | None:
        if self.pace == "decision":
            return "ends before its first update"
        return RATE_HAS_FALLEN if self.lr_schedule == "linear" else None


class _WithSDE(Settings):
    """The settings of the algorithms that offer generalised state-dependent exploration (gSDE)."""

    use_sde: bool = False  # It needs continuous actions.
    sde_sample_freq: Annotated[int, Field(ge=-1)] = -1

    @property
    def uses_sde(self) -> bool:
        return self.use_sde

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        if not self.use_sde:
            reasons["sde_sample_freq"] = "use_sde is false"
        return reasons


class SB3A2CSettings(_OnPolicy, _WithSDE):
    """The settings of `sb3:A2C`."""

    learning_rate: Any = 7e-4
    n_steps: PositiveCount = 5
    gae_lambda: Share = 1.0
    rms_prop_eps: Positive = 1e-5
    use_rms_prop: bool = True
    normalize_advantage: bool = False

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        if not self.use_rms_prop:
            reasons["rms_prop_eps"] = "use_rms_prop is false"
        return reasons


class _PPO(_OnPolicy):
    """The settings that PPO, MaskablePPO and RecurrentPPO share."""

    reuses_rollouts = True

    learning_rate: Any = 3e-4
    n_steps: PositiveCount = 2048
    batch_size: PositiveCount = 64
    n_epochs: PositiveCount = 10
    gae_lambda: Share = 0.95
    clip_range: Any = 0.2  # a number, lin_0.2, or a function of the progress that remains
    clip_range_vf: Any = None
    normalize_advantage: bool = True
    target_kl: Positive | None = None

    @property
    def minibatch_size(self) -> int:
        return min(self.batch_size, self.rollout_size)

    @property
    def sample_reuse(self) -> float:
        return self.n_epochs

    @field_validator("clip_range", "clip_range_vf")
    @classmethod
    def _check_clip_range(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept a positive number, a linear decay such as `lin_0.2`, or a schedule function."""
        value = cls._load_code(value)
        if callable(value) or (value is None and info.field_name == "clip_range_vf"):
            return value
        if start := linear_start(value):
            return f"lin_{start}"
        try:
            return TypeAdapter(Annotated[Positive, Field(allow_inf_nan=False)]).validate_python(
                value
            )
        except ValidationError:
            raise ValueError(
                "give a positive number, lin_0.2 to let it fall, or a function"
            ) from None

    def why_not_paced(self) -> str | None:
        if self.target_kl is not None:
            return "with target_kl, a variant may get more gradient steps than the plain agent"
        return super().why_not_paced()


class SB3PPOSettings(_PPO, _WithSDE):
    """The settings of `sb3:PPO`."""


class SB3MaskablePPOSettings(_PPO):
    """The settings of `sb3:MaskablePPO`, sb3-contrib's PPO with action masks."""

    takes_masks = True

    @model_validator(mode="after")
    def _has_no_minibatch_of_one(self) -> "SB3MaskablePPOSettings":
        last_minibatch_size = (self.n_steps * self.n_envs - 1) % self.batch_size + 1
        if self.normalize_advantage and last_minibatch_size == 1:
            raise ValueError(
                "MaskablePPO can't normalise the advantages of a minibatch of one. Choose a "
                "batch_size over 1 that divides n_steps times n_envs"
            )
        return self


class SB3RecurrentPPOSettings(_PPO, _WithSDE):
    """The settings of `sb3:RecurrentPPO`, sb3-contrib's PPO with an LSTM."""

    n_steps: PositiveCount = 128
    batch_size: PositiveCount = 128

    def network_in_words(self, env: Environment) -> str:
        return f"{super().network_in_words(env)}, with an LSTM"

    def why_not_paced(self) -> str | None:
        return "its minibatches are whole sequences, which can't be cut to the plain agent's number"


class _WithReplay(SB3Settings):
    """The settings that the off-policy algorithms share: DQN, QRDQN, SAC and TD3."""

    family = "replay"

    buffer_size: PositiveCount = 1_000_000
    learning_starts: Count = 100
    batch_size: PositiveCount
    train_freq: TrainFreq
    gradient_steps: Annotated[int, Field(ge=-1)] = 1  # -1 means one for each new transition.
    n_steps: PositiveCount = 1

    @property
    def replay_size(self) -> int:
        return self.buffer_size

    @property
    def warm_up_steps(self) -> int:
        return self.learning_starts

    @property
    def minibatch_size(self) -> int:
        return self.batch_size

    @property
    def sample_reuse(self) -> float:
        if self.gradient_steps == -1 or isinstance(self.train_freq, tuple):
            return self.batch_size  # With episodes, whose length is unknown, this is a guess.
        return self.batch_size * self.gradient_steps / (self.train_freq * self.n_envs)

    def why_not_paced(self) -> str | None:
        if isinstance(self.train_freq, tuple):
            return "its train_freq counts episodes"
        return super().why_not_paced()


class SB3DQNSettings(_WithReplay):
    """The settings of `sb3:DQN`."""

    n_target_networks = 1

    learning_rate: Any = 1e-4
    batch_size: PositiveCount = 32
    tau: Share = 1.0
    train_freq: TrainFreq = 4
    target_update_interval: PositiveCount = 10_000
    exploration_fraction: Annotated[float, Field(gt=0, le=1)] = 0.1
    exploration_initial_eps: Share = 1.0
    exploration_final_eps: Share = 0.05
    max_grad_norm: Positive = 10

    @property
    def final_explore_share(self) -> float | None:
        return self.exploration_final_eps

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        if explorer is not None:  # Without an explorer, SB3's epsilon-greedy uses the schedule.
            reasons |= idle_in_schedule(explorer, self.exploration_final_eps)
        return reasons


class SB3QRDQNSettings(SB3DQNSettings):
    """The settings of `sb3:QRDQN`, sb3-contrib's quantile-regression DQN."""

    learning_rate: Any = 5e-5
    exploration_fraction: Annotated[float, Field(gt=0, le=1)] = 0.005
    exploration_final_eps: Share = 0.01
    max_grad_norm: Positive | None = None  # type: ignore[assignment]


class SB3BoxSettings(_WithReplay):
    """The settings that SAC and TD3 share."""

    n_networks = 3  # the actor and twin critics
    n_target_networks = 2

    batch_size: PositiveCount = 256
    tau: Share = 0.005
    train_freq: TrainFreq = 1
    noise_type: Literal["normal", "ornstein-uhlenbeck"] | None = None  # as the RL Zoo has it
    noise_std: Positive = 0.1
    max_grad_norm: None = None  # type: ignore[assignment]  # neither clips its gradients

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        if self.noise_type is None:
            reasons["noise_std"] = "there is no noise_type"
        return reasons


class SB3SACSettings(SB3BoxSettings, _WithSDE):
    """The settings of `sb3:SAC`."""

    learning_rate: Any = 3e-4
    ent_coef: Weight | Annotated[str, Field(pattern=r"^auto(_\d+\.?\d*)?$")] = "auto"
    target_entropy: float | Literal["auto"] = "auto"
    target_update_interval: PositiveCount = 1
    use_sde_at_warmup: bool = False

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        if not self.use_sde:
            reasons["use_sde_at_warmup"] = "use_sde is false"
        if self.gradient_steps == 1:
            reason = "SAC counts it anew in each update, of 1 gradient step"
            reasons["target_update_interval"] = reason
        return reasons


class SB3TD3Settings(SB3BoxSettings):
    """The settings of `sb3:TD3`."""

    n_target_networks = 3

    learning_rate: Any = 1e-3
    policy_delay: PositiveCount = 2
    target_policy_noise: Weight = 0.2
    target_noise_clip: Weight = 0.5


def without_sde(settings: Any) -> Any:
    """Return a copy of the settings with gSDE switched off, and without its `policy_kwargs`.

    A variant with macros has discrete actions, on which gSDE can't be used.
    """
    policy_kwargs = {
        key: value for key, value in settings.policy_kwargs.items() if key not in _SDE_POLICY_KWARGS
    }
    return settings.model_copy(update={"use_sde": False, "policy_kwargs": policy_kwargs})
