"""The settings of our learners, under Stable-Baselines3's names where it has them.

A settings class is all that the rest of Longstride knows about how a learner works. It holds the
defaults, and declares facts such as the size of the replay buffer, so that no other code has to
tell learners apart. A preset is a set of defaults for one kind of environment, such as pixels. A
setting is idle if the other settings leave it without effect.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from longstride import plugins
from longstride.envs.batch import Layout
from longstride.envs.environment import Environment
from longstride.envs.history import has_large_images
from longstride.exploration.settings import ExplorerSettings
from longstride.inputs import Count, Model, PositiveCount, Share

Positive = Annotated[float, Field(gt=0)]
Layers = tuple[Annotated[int, Field(ge=1, le=2**14)], ...]
Weight = Annotated[float, Field(ge=0)]
Presets = Mapping[str, Mapping[str, Any]]

ADAM_BETAS, RMSPROP_DECAY = (0.9, 0.999), 0.99
NETWORKS = ("mlp", "nature", "pathak", "small")
# The smallest image side that each network can take.
FITS_FROM = {"nature": 36, "pathak": 1, "small": 3}
_CHOSEN_FROM = {"nature": 64, "pathak": 16, "small": 0}  # the side from which each is the default
RATE_HAS_FALLEN = "makes its only update when the linear learning rate has fallen to 0"
_SCHEDULE = ("exploration_initial_eps", "exploration_fraction", "exploration_final_eps")


class Settings(Model):
    """The settings that every learner has, and the facts that every learner declares."""

    family: ClassVar[Literal["on-policy", "replay", "table", "own"]]
    library: ClassVar[Literal["longstride", "sb3", "own"]]  # whose code does the training
    has_network: ClassVar[bool] = False  # It has a network, and so takes gradient steps.
    raw_observations: ClassVar[bool] = False  # It preprocesses observations in its own way.
    finite_observations: ClassVar[bool] = False  # It can learn only from discrete observations.
    takes_masks: ClassVar[bool] = True  # It can obey action masks.
    takes_persistent_noise: ClassVar[bool] = False  # It can use the explorer `persistent`.
    can_be_saved: ClassVar[bool] = True  # Its weights can be saved and loaded.
    reuses_rollouts: ClassVar[bool] = False  # It trains on a rollout for several epochs.
    n_networks: ClassVar[int] = 1  # how many networks it trains, if they are MLPs and share nothing
    n_target_networks: ClassVar[int] = 0
    update_cost: ClassVar[float] = 1  # the time of a gradient step, as a multiple of the usual
    # The settings that count steps between updates, and those that count decisions of an episode.
    # `tune` lengthens both on a task that is controlled at a high rate.
    counts_of_steps: ClassVar[tuple[str, ...]] = ()
    spans_of_decisions: ClassVar[tuple[str, ...]] = ()
    # The defaults that differ from the fields' own, by the situations that `situations_of` names.
    presets: ClassVar[Presets] = {}

    n_envs: Annotated[int, Field(ge=1, le=4096)] = 16
    gamma: Share = 0.99
    discount: Literal["decision", "step"] = "decision"
    step_unit: Literal["env", "decision"] = "env"
    pace: Literal["decision", "step"] = "decision"  # the unit that n_steps and train_freq count
    score: Literal["final", "auc", "greedy", "evaluation"] = "final"
    clip_rewards: bool = False
    action_masks: bool = False  # The default is true where the environment has masks.

    @classmethod
    def defaults_for(cls, env: Environment) -> dict[str, Any]:
        """Return the defaults that depend on the environment. The fields hold all the others."""
        defaults = {"clip_rewards": env.family == "atari", "action_masks": env.layout.has_masks}
        for situation in situations_of(env):
            defaults |= cls.presets.get(situation, {})
        return defaults

    @property
    def rollout_size(self) -> int:
        """Return the number of decisions in one rollout, or 0 if the learner is off-policy."""
        return 0

    @property
    def replay_size(self) -> int:
        """Return the most transitions that the replay buffer holds, or 0 if there is none."""
        return 0

    def saves_replay(self, layout: Layout) -> bool:
        """Tell whether checkpoints include the replay buffer. Large images would take gigabytes."""
        return self.replay_size > 0 and not has_large_images(layout)

    @property
    def warm_up_steps(self) -> int:
        """Return how many steps fill the replay buffer before learning starts."""
        return 0

    @property
    def minibatch_size(self) -> int:
        """Return how many transitions one gradient step learns from."""
        return self.rollout_size

    @property
    def sample_reuse(self) -> float:
        """Return how many times, on average, each transition is learnt from."""
        return 1

    @property
    def hidden_layers(self) -> Sequence[int]:
        """Return the widths of the hidden layers, where the network is an MLP."""
        return ()

    @property
    def final_explore_share(self) -> float | None:
        """Return the final share of explore steps (epsilon), or None if none is set."""
        return None

    @property
    def uses_sde(self) -> bool:
        """Tell whether the learner uses Stable-Baselines3's state-dependent exploration (gSDE)."""
        return False

    @property
    def uses_bfloat16(self) -> bool:
        return False

    def network_name(self, layout: Layout) -> str | None:
        """Return the name in `NETWORKS` that is most like this learner's network.

        Estimates of time and memory use it. The result is None for a network of the user's own.
        """
        return "mlp" if self.is_small(layout) else "nature"

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        """Return the settings that have no effect, given the other settings and the explorer.

        Each name maps to the reason, as a clause for a warning.
        """
        return {}

    def why_one_rollout_is_wasted(self) -> str | None:
        """Return why a run of only one rollout would learn nothing, or None if it would learn."""
        return None

    def is_small(self, layout: Layout) -> bool:
        """Tell whether the learner is a table or an MLP, and not a larger network."""
        return True

    def needs_torch(self, layout: Layout) -> bool:
        """Tell whether the learner needs torch on a CPU, where MLPs can run in Numba instead.

        `layout` describes the environment's observations and actions.
        """
        return self.has_network

    def network_in_words(self, env: Environment) -> str:
        """Return a description of the network for messages, such as "an MLP of 64 x 64"."""
        return "a table"

    def why_not_paced(self) -> str | None:
        """Return why the learner can't use `pace=step`, or None if it can.

        That setting gives an agent with long actions as many gradient steps as the plain agent.
        """
        if not self.has_network:
            return "it takes no gradient steps to pace"
        if self.step_unit == "decision":
            return "with step_unit=decision, a variant would get more updates than the plain agent"
        return None


class OurSettings(Settings):
    """The settings of every learner that Longstride itself implements."""

    library = "longstride"

    novelty: Weight = 0.0  # the bonus reward for an observation that is new in its episode


class NetworkSettings(OurSettings):
    """The settings of the network, its optimiser and its inputs, for our learners that have one."""

    has_network = True

    network: Any = "mlp"  # a name from NETWORKS, or the user's own
    net_arch: Layers = (64, 64)
    learning_rate: Positive = 3e-3
    lr_schedule: Literal["constant", "linear"] = "constant"
    optimizer: Literal["adam", "rmsprop"] = "adam"
    optimizer_eps: Positive = 1e-5
    max_grad_norm: Positive = 0.5
    # The number type of the layers that the heads share.
    precision: Literal["float32", "bfloat16"] = "float32"
    normalize: bool = False  # whether to standardise observations by their running statistics
    normalize_reward: bool = False
    # How many recent observations the agent sees at once.
    history: Annotated[int, Field(ge=1, le=64)] = 1

    @classmethod
    def defaults_for(cls, env: Environment) -> dict[str, Any]:
        defaults = super().defaults_for(env)
        if side := env.layout.image_side:
            may_hold_codes = env.layout.dtype == "uint8" and env.layout.needs_standardizing
            return {"network": network_for(side), "normalize": may_hold_codes} | defaults
        if env.maker is not None:
            return {"normalize": env.layout.needs_standardizing} | defaults
        return defaults

    @property
    def hidden_layers(self) -> Sequence[int]:
        return self.net_arch

    @property
    def uses_bfloat16(self) -> bool:
        return self.precision == "bfloat16"

    def network_name(self, layout: Layout) -> str | None:
        return self.network if isinstance(self.network, str) else None

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        if self.network == "mlp":
            reasons["precision"] = "it is for convolutional networks, and an MLP stays in float32"
        else:
            reasons["net_arch"] = "it only shapes network=mlp"
        return reasons

    def is_small(self, layout: Layout) -> bool:
        return self.network == "mlp"

    def needs_torch(self, layout: Layout) -> bool:
        return self.network != "mlp"

    def rate_at(self, progress: float) -> float:
        """Return the learning rate when the fraction `progress` of the budget is spent."""
        return self.learning_rate * (1.0 - progress if self.lr_schedule == "linear" else 1.0)

    def network_in_words(self, env: Environment) -> str:
        if self.network == "mlp":
            return f"an MLP of {' x '.join(map(str, self.net_arch)) or 'no hidden layer'}"
        if callable(self.network):
            return f"the network {plugins.name_of(self.network)}"
        return f"the convolutional network `{self.network}`"


class A2CSettings(NetworkSettings):
    """The settings of A2C, which PPO and curiosity extend."""

    family = "on-policy"
    takes_persistent_noise = True
    counts_of_steps: ClassVar[tuple[str, ...]] = ("n_steps",)
    n_networks = 2  # the policy and the value function
    presets: ClassVar[Presets] = {
        "user's vectors": {"normalize_reward": True},
        "box": {"ent_coef": 0.0},  # A Gaussian's entropy has no maximum, so it gets no bonus.
        "pixels": {
            "learning_rate": 1e-3,
            "lr_schedule": "linear",
            "optimizer": "rmsprop",
            "vf_coef": 0.25,
            "max_grad_norm": 4.0,
        },
    }

    n_steps: PositiveCount = 5
    gae_lambda: Share = 1.0
    ent_coef: Weight = 0.01
    vf_coef: Weight = 0.5
    normalize_advantage: bool = False

    @property
    def rollout_size(self) -> int:
        return self.n_envs * self.n_steps

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        if self.n_steps == 1:
            reasons["gae_lambda"] = "n_steps is 1"
        return reasons

    def why_one_rollout_is_wasted(self) -> str | None:
        return RATE_HAS_FALLEN if self.lr_schedule == "linear" else None


class CuriositySettings(A2CSettings):
    """The settings of A2C with an intrinsic curiosity module. `curiosity.py` has the equations."""

    update_cost = 2
    presets: ClassVar[Presets] = {
        "pixels": {
            "network": "pathak",
            "n_envs": 20,
            "n_steps": 20,
            "learning_rate": 3e-4,
            "max_grad_norm": 40.0,
            "optimizer_eps": 1e-8,
            "unit_features": True,
        },
    }

    policy_weight: Weight = 0.1
    beta: Share = 0.2
    bonus_scale: Weight = 0.01
    unit_features: bool = False

    def needs_torch(self, layout: Layout) -> bool:
        return True


class PPOSettings(A2CSettings):
    """The settings of PPO."""

    reuses_rollouts = True
    counts_of_steps = ("n_steps", "batch_size")
    presets: ClassVar[Presets] = {
        "user's vectors": {"normalize_reward": True, "n_epochs": 10},
        # The episodes of a control task often all have the same length, and so run in step. A short
        # rollout would hold only one phase of them, and the policy would forget the others.
        "box": {"ent_coef": 0.0, "n_steps": 128, "batch_size": 128, "learning_rate": 3e-3},
        "pixels": {"learning_rate": 3e-4, "n_steps": 128, "batch_size": 512},
    }

    learning_rate: Positive = 2e-3
    lr_schedule: Literal["constant", "linear"] = "linear"
    n_steps: PositiveCount = 32
    gae_lambda: Share = 0.95
    normalize_advantage: bool = True
    batch_size: PositiveCount = 256
    n_epochs: PositiveCount = 4
    clip_range: Positive = 0.2

    @property
    def minibatch_size(self) -> int:
        return min(self.batch_size, self.rollout_size)

    @property
    def sample_reuse(self) -> float:
        return self.n_epochs


class ExploringSettings(OurSettings):
    """The settings of our off-policy learners' exploration schedule.

    The share of explore steps, which is epsilon for epsilon-greedy, moves linearly from its initial
    to its final value over the first `exploration_fraction` of the budget. The schedule applies
    only to an explorer that can aim at a share.
    """

    exploration_initial_eps: Share = 1.0
    exploration_fraction: Share = 0.0
    exploration_final_eps: Share | None = None  # by default, the explorer's own share

    @property
    def final_explore_share(self) -> float | None:
        return self.exploration_final_eps

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        if explorer is None:
            return reasons | dict.fromkeys(_SCHEDULE, "it has no explorer. Give one with --explore")
        if self.exploration_fraction == 0:
            reasons["exploration_initial_eps"] = "exploration_fraction is 0"
        return reasons | idle_in_schedule(explorer, self.exploration_final_eps)


class QSettings(ExploringSettings):
    """The settings of tabular Q-learning."""

    family = "table"
    finite_observations = True
    presets: ClassVar[Presets] = {
        "gridworld": {"learning_rate": 0.1, "gamma": 1.0, "initial_std": 0.1}
    }

    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.5
    initial_std: Weight = 1e-6  # the spread of the initial Q-values, which breaks ties at random


class ReplaySettings(ExploringSettings, NetworkSettings):
    """The settings that our learners with a replay buffer share."""

    family = "replay"
    counts_of_steps: ClassVar[tuple[str, ...]] = ("train_freq", "learning_starts")
    spans_of_decisions = ("n_step",)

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
    n_step: Annotated[int, Field(ge=1, le=1000)] = 1  # the decisions that a TD target spans
    warm_up: Literal["uniform", "explorer"] = "uniform"  # how to act before learning starts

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
        return self.batch_size * self.gradient_steps / (self.train_freq * self.n_envs)

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        if self.learning_starts == 0:
            reasons["warm_up"] = "learning_starts is 0"
        elif explorer is None or explorer.mode == "uniform":
            reasons["warm_up"] = "it has no explorer that holds, plays a macro or seeks novelty"
        return reasons


class DQNSettings(ReplaySettings):
    """The settings of DQN."""

    n_target_networks = 1
    counts_of_steps = ("train_freq", "learning_starts", "target_update_interval")
    presets: ClassVar[Presets] = {
        "user's vectors": {"n_step": 3, "warm_up": "explorer"},
        "user's small images": {"n_step": 3, "warm_up": "explorer"},
        "pixels": {
            "n_envs": 1,
            "learning_rate": 1e-4,
            "batch_size": 32,
            "learning_starts": 100_000,
            "train_freq": 4,
            "gradient_steps": 1,
            "target_update_interval": 10_000,
        },
    }

    target_update_interval: PositiveCount = 500
    exploration_fraction: Share = 0.1
    double_q: bool = False


class SACSettings(ReplaySettings):
    """The settings of Soft Actor-Critic. `sac.py` has the equations."""

    n_networks = 3  # the actor and twin critics
    n_target_networks = 2
    update_cost = 3
    # Taking the lower critic keeps a robot from risking a fall that ends its episode. Where
    # episodes never end early, that only hides rare rewards.
    presets: ClassVar[Presets] = {"no early endings": {"pessimism": 0.0}}

    buffer_size: PositiveCount = 1_000_000
    batch_size: PositiveCount = 128
    learning_starts: Count = 5000
    gradient_steps: PositiveCount = 4
    max_grad_norm: Positive = 1e9
    n_step: Annotated[int, Field(ge=1, le=1000)] = 3
    warm_up: Literal["uniform", "explorer"] = "explorer"
    # Sparse rewards are found while an explorer takes most steps.
    exploration_fraction: Share = 0.3
    tau: Annotated[float, Field(gt=0, le=1)] = 0.01  # how far the target critics move at each step
    policy_delay: PositiveCount = 2  # critic steps for each step of the actor
    pessimism: Share = 1.0  # 1 takes the lower of the two critics, and 0 takes their mean.
    initial_temperature: Positive = 0.1
    target_entropy: float | Literal["auto"] = "auto"  # "auto" is -1 for each action dimension.

    def idle(self, explorer: ExplorerSettings | None) -> dict[str, str]:
        reasons = super().idle(explorer)
        reasons.pop("net_arch", None)  # The critics have these layers after any trunk.
        return reasons


def situations_of(env: Environment) -> list[str]:
    """Return the names of the sets of default settings (presets) that apply to an environment.

    Later ones override earlier ones. "pixels" is for large images such as Atari's and Doom's. One
    of Longstride's small built-in environments also gets the preset that has its name.
    """
    side, is_users = env.layout.image_side, env.maker is not None
    has_pixels = network_for(side) != "small"
    applies = {
        "user's vectors": is_users and not side,
        "user's small images": is_users and side > 0 and not has_pixels,
        "box": env.layout.box is not None,
        "no early endings": 0 < env.time_limit <= env.episode_steps,  # in random play
        "pixels": has_pixels,
        env.name: env.family == "world",
    }
    return [situation for situation, holds in applies.items() if holds]


def idle_in_schedule(explorer: ExplorerSettings, final_share: float | None) -> dict[str, str]:
    """Return the settings of the epsilon schedule that this explorer ignores, with the reasons."""
    if not explorer.can_aim_at_share:
        reason = "its explorer can't aim at a share of explore steps. Give the explorer a rate"
        return dict.fromkeys(_SCHEDULE, reason)
    if explorer.share != final_share:
        return {"exploration_final_eps": "its explorer has a rate or a share of its own"}
    return {}


def network_for(side: int) -> str:
    """Return the name of the default convolutional network for an image with this shortest side."""
    return next(name for name, least in _CHOSEN_FROM.items() if side >= least)
