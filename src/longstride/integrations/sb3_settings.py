"""The settings of the `sb3:` learners, with Stable-Baselines3's own defaults."""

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
from longstride.agents.settings import FITS_FROM, Positive, Settings, Weight
from longstride.envs.batch import Layout
from longstride.envs.environment import Environment
from longstride.inputs import Count, PositiveCount, Share
from longstride.integrations.zoo import linear_start

_OPTIMIZER_HOMES = {"RMSpropTFLike": "stable_baselines3.common.sb2_compat.rmsprop_tf_like"}


_FOR_SDE = ("squash_output", "full_std", "use_expln")  # of the policy's arguments
TrainFreq = PositiveCount | tuple[PositiveCount, Literal["episode"]]


class SB3Settings(Settings):
    has_network = True
    raw_observations = True
    takes_masks = False

    n_envs: Annotated[int, Field(ge=1, le=4096)] = 1
    policy: Any = "auto"  # by the observation; or one of SB3's names, or module:Name
    policy_kwargs: dict[str, Any] = Field(default_factory=dict)
    learning_rate: Any  # a number, or a function of the progress that remains
    lr_schedule: Literal["constant", "linear"] = "constant"
    max_grad_norm: Positive = 0.5
    normalize: bool = False  # observations, with VecNormalize
    normalize_reward: bool = False

    def is_small(self, layout: Layout) -> bool:
        return not layout.image_side

    def network_in_words(self, env: Environment) -> str:
        if self.policy != "auto":
            return plugins.name_of(self.policy)
        is_cnn = env.preparation.observations.images or env.layout.image_side >= FITS_FROM["nature"]
        return "a convolutional network" if is_cnn else "an MLP"

    def why_not_paced(self) -> str | None:
        if isinstance(getattr(self, "train_freq", 1), tuple):
            return "its train_freq counts episodes"
        return super().why_not_paced()

    @field_validator("discount")
    @classmethod
    def _can_be_honoured(cls, value: Any) -> Any:

        if value == "step":
            raise ValueError("Stable-Baselines3 has one gamma for every decision")
        return value

    @field_validator("learning_rate")
    @classmethod
    def _is_a_rate(cls, value: Any) -> Any:
        value = cls._load_code(value)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not callable(value) and not (is_number and 0 < value < 1e9):
            raise ValueError("give a positive number, lin_3e-4 to let it fall, or a function")
        return value

    @field_validator("policy", "policy_kwargs")
    @classmethod
    def _load_code(cls, value: Any) -> Any:
        """Load each `module:Name`. Names such as `nn.ReLU`, `ReLU` or `Adam` mean torch's own."""
        if isinstance(value, dict):
            value = dict(value)
            if isinstance(name := value.get("activation_fn"), str) and ":" not in name:
                value["activation_fn"] = f"torch.nn:{name.rpartition('.')[2]}"
            if isinstance(name := value.get("optimizer_class"), str) and ":" not in name:
                name = name.rpartition(".")[2]
                value["optimizer_class"] = f"{_OPTIMIZER_HOMES.get(name, 'torch.optim')}:{name}"
            return {key: cls._load_code(each) for key, each in value.items()}
        return plugins.load(value, "class") if isinstance(value, str) and ":" in value else value


class _OnPolicy(SB3Settings):
    ent_coef: Weight = 0.0
    vf_coef: Weight = 0.5


class _WithSDE(Settings):
    use_sde: bool = False  # only in a Box
    sde_sample_freq: Annotated[int, Field(ge=-1)] = -1


class SB3A2CSettings(_OnPolicy, _WithSDE):
    learning_rate: Any = 7e-4
    n_steps: PositiveCount = 5
    gae_lambda: Share = 1.0
    rms_prop_eps: Positive = 1e-5
    use_rms_prop: bool = True
    normalize_advantage: bool = False


class _PPO(_OnPolicy):
    learning_rate: Any = 3e-4
    n_steps: PositiveCount = 2048
    batch_size: PositiveCount = 64
    n_epochs: PositiveCount = 10
    gae_lambda: Share = 0.95
    clip_range: Any = 0.2  # a number, lin_0.2, or a function of the progress that remains
    clip_range_vf: Any = None
    normalize_advantage: bool = True
    target_kl: Positive | None = None

    @field_validator("clip_range", "clip_range_vf")
    @classmethod
    def _is_a_range(cls, value: Any, info: ValidationInfo) -> Any:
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
    pass


class SB3MaskablePPOSettings(_PPO):
    takes_masks = True

    @model_validator(mode="after")
    def _has_no_minibatch_of_one(self) -> "SB3MaskablePPOSettings":
        last = (self.n_steps * self.n_envs - 1) % self.batch_size + 1
        if self.normalize_advantage and last == 1:
            raise ValueError(
                "MaskablePPO can't normalise the advantages of a minibatch of one. Choose a "
                "batch_size over 1 that divides n_steps times n_envs"
            )
        return self


class SB3RecurrentPPOSettings(_PPO, _WithSDE):
    n_steps: PositiveCount = 128
    batch_size: PositiveCount = 128

    def network_in_words(self, env: Environment) -> str:
        return f"{super().network_in_words(env)}, with an LSTM"

    def why_not_paced(self) -> str | None:
        return "its minibatches are whole sequences, which can't be cut to the plain agent's number"


class SB3DQNSettings(SB3Settings):
    learning_rate: Any = 1e-4
    buffer_size: PositiveCount = 1_000_000
    learning_starts: Count = 100
    batch_size: PositiveCount = 32
    tau: Share = 1.0
    train_freq: TrainFreq = 4
    gradient_steps: Annotated[int, Field(ge=-1)] = 1
    n_steps: PositiveCount = 1
    target_update_interval: PositiveCount = 10_000
    exploration_fraction: Annotated[float, Field(gt=0, le=1)] = 0.1
    exploration_initial_eps: Share = 1.0
    exploration_final_eps: Share = 0.05
    max_grad_norm: Positive = 10


class SB3QRDQNSettings(SB3DQNSettings):
    learning_rate: Any = 5e-5
    exploration_fraction: Annotated[float, Field(gt=0, le=1)] = 0.005
    exploration_final_eps: Share = 0.01
    max_grad_norm: Positive | None = None  # type: ignore[assignment]


class SB3BoxSettings(SB3Settings):
    """The settings that SAC and TD3 share."""

    buffer_size: PositiveCount = 1_000_000
    learning_starts: Count = 100
    batch_size: PositiveCount = 256
    tau: Share = 0.005
    train_freq: TrainFreq = 1
    gradient_steps: Annotated[int, Field(ge=-1)] = 1
    n_steps: PositiveCount = 1
    noise_type: Literal["normal", "ornstein-uhlenbeck"] | None = None  # as the RL Zoo has it
    noise_std: Positive = 0.1
    max_grad_norm: None = None  # type: ignore[assignment]  # neither clips its gradients


class SB3SACSettings(SB3BoxSettings, _WithSDE):
    learning_rate: Any = 3e-4
    ent_coef: Weight | Annotated[str, Field(pattern=r"^auto(_\d+\.?\d*)?$")] = "auto"
    target_entropy: float | Literal["auto"] = "auto"
    target_update_interval: PositiveCount = 1
    use_sde_at_warmup: bool = False


class SB3TD3Settings(SB3BoxSettings):
    learning_rate: Any = 1e-3
    policy_delay: PositiveCount = 2
    target_policy_noise: Weight = 0.2
    target_noise_clip: Weight = 0.5


def without_sde(settings: Any) -> Any:
    """Return the settings for a variant whose macros need discrete actions."""
    kept = {key: value for key, value in settings.policy_kwargs.items() if key not in _FOR_SDE}
    return settings.model_copy(update={"use_sde": False, "policy_kwargs": kept})
