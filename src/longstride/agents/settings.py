"""Every learner's settings, under Stable-Baselines3's names where it has them."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from longstride import plugins
from longstride.envs.batch import Layout
from longstride.envs.environment import Environment
from longstride.inputs import Count, Model, PositiveCount, Share

Positive = Annotated[float, Field(gt=0)]
Layers = tuple[Annotated[int, Field(ge=1, le=2**14)], ...]
Weight = Annotated[float, Field(ge=0)]

ADAM_BETAS, RMSPROP_DECAY = (0.9, 0.999), 0.99
NETWORKS = ("mlp", "nature", "pathak", "small")
FITS_FROM = {"nature": 36, "pathak": 1, "small": 3}  # the smallest side of an image
_CHOSEN_FROM = {"nature": 64, "pathak": 16, "small": 0}


class Settings(Model):
    has_network: ClassVar[bool] = False  # and so takes gradient steps
    raw_observations: ClassVar[bool] = False  # it prepares observations in its own way
    finite_observations: ClassVar[bool] = False  # it can learn from no others
    takes_masks: ClassVar[bool] = True
    can_be_saved: ClassVar[bool] = True

    n_envs: Annotated[int, Field(ge=1, le=4096)] = 16
    gamma: Share = 0.99
    discount: Literal["decision", "step"] = "decision"
    step_unit: Literal["env", "decision"] = "env"
    pace: Literal["decision", "step"] = "decision"  # what n_steps and train_freq count
    score: Literal["final", "auc", "greedy", "evaluation"] = "final"
    clip_rewards: bool = False
    action_masks: bool = False  # true where the environment has them

    def is_small(self, layout: Layout) -> bool:
        return True

    def needs_torch(self, layout: Layout) -> bool:
        return self.has_network

    def network_in_words(self, env: Environment) -> str:
        return "a table"

    def why_not_paced(self) -> str | None:
        """Say why `pace=step` can't give a variant the plain agent's gradient steps, if so."""
        if not self.has_network:
            return "it takes no gradient steps to pace"
        if self.step_unit == "decision":
            return "with step_unit=decision, a variant would get more updates than the plain agent"
        return None


class OurSettings(Settings):
    novelty: Weight = 0.0  # a bonus for an observation that is new in its episode


class NetworkSettings(OurSettings):
    has_network = True

    network: Any = "mlp"  # a name from NETWORKS, or the user's own
    net_arch: Layers = (64, 64)
    learning_rate: Positive = 3e-3
    lr_schedule: Literal["constant", "linear"] = "constant"
    optimizer: Literal["adam", "rmsprop"] = "adam"
    optimizer_eps: Positive = 1e-5
    max_grad_norm: Positive = 0.5
    precision: Literal["float32", "bfloat16"] = "float32"  # of the layers that the heads share
    normalize: bool = False  # observations, by their running mean and variance
    normalize_reward: bool = False
    history: Annotated[int, Field(ge=1, le=64)] = 1  # observations that the agent sees at once

    def is_small(self, layout: Layout) -> bool:
        return self.network == "mlp"

    def needs_torch(self, layout: Layout) -> bool:
        return self.network != "mlp" or layout.is_image

    def rate_at(self, progress: float) -> float:
        return self.learning_rate * (1.0 - progress if self.lr_schedule == "linear" else 1.0)

    def network_in_words(self, env: Environment) -> str:
        if self.network == "mlp":
            return f"an MLP of {' x '.join(map(str, self.net_arch)) or 'no hidden layer'}"
        if callable(self.network):
            return f"the network {plugins.name_of(self.network)}"
        return f"the convolutional network `{self.network}`"


class A2CSettings(NetworkSettings):
    n_steps: PositiveCount = 5
    gae_lambda: Share = 1.0
    ent_coef: Weight = 0.01
    vf_coef: Weight = 0.5
    normalize_advantage: bool = False


class CuriositySettings(A2CSettings):
    policy_weight: Weight = 0.1
    beta: Share = 0.2
    bonus_scale: Weight = 0.01
    unit_features: bool = False

    def needs_torch(self, layout: Layout) -> bool:
        return True


class PPOSettings(A2CSettings):
    learning_rate: Positive = 2e-3
    lr_schedule: Literal["constant", "linear"] = "linear"
    n_steps: PositiveCount = 32
    gae_lambda: Share = 0.95
    normalize_advantage: bool = True
    batch_size: PositiveCount = 256
    n_epochs: PositiveCount = 4
    clip_range: Positive = 0.2


class ExploringSettings(OurSettings):
    """A blind explorer's share of explore steps falls linearly over a fraction of the budget."""

    exploration_initial_eps: Share = 1.0
    exploration_fraction: Share = 0.0
    exploration_final_eps: Share | None = None  # by default, the explorer's own share


class QSettings(ExploringSettings):
    finite_observations = True

    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.5
    initial_std: Weight = 1e-6  # small, but enough to break ties at random


class ReplaySettings(ExploringSettings, NetworkSettings):
    """The settings that our learners with a replay buffer share."""

    n_envs: Annotated[int, Field(ge=1, le=4096)] = 8
    net_arch: Layers = (128, 128)
    learning_rate: Positive = 1e-3
    optimizer_eps: Positive = 1e-8
    max_grad_norm: Positive = 10.0
    buffer_size: PositiveCount = 100_000
    batch_size: PositiveCount = 64
    learning_starts: Count = 1000
    train_freq: PositiveCount = 1
    gradient_steps: PositiveCount = 2
    n_step: Annotated[int, Field(ge=1, le=1000)] = 1  # the decisions that a target spans
    warm_up: Literal["uniform", "explorer"] = "uniform"  # how it acts until learning starts


class DQNSettings(ReplaySettings):
    target_update_interval: PositiveCount = 500
    exploration_fraction: Share = 0.1
    double_q: bool = False


class SACSettings(ReplaySettings):
    buffer_size: PositiveCount = 1_000_000
    batch_size: PositiveCount = 128
    learning_starts: Count = 5000
    gradient_steps: PositiveCount = 4
    max_grad_norm: Positive = 1e9
    n_step: Annotated[int, Field(ge=1, le=1000)] = 3
    warm_up: Literal["uniform", "explorer"] = "explorer"
    tau: Annotated[float, Field(gt=0, le=1)] = 0.01  # how far the target critics move at each step
    policy_delay: PositiveCount = 2  # critic steps for each step of the actor
    initial_temperature: Positive = 0.1
    target_entropy: float | Literal["auto"] = "auto"  # which is -1 for each dimension


def network_for(side: int) -> str:
    """Choose the convolutional network for an image with this shortest side."""
    return next(name for name, least in _CHOSEN_FROM.items() if side >= least)
