"""The learners by name, and how one is set up for an environment and a variant."""

import dataclasses
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from longstride import plugins
from longstride.agents.settings import (
    FITS_FROM,
    NETWORKS,
    A2CSettings,
    CuriositySettings,
    DQNSettings,
    NetworkSettings,
    OurSettings,
    PPOSettings,
    QSettings,
    SACSettings,
    Settings,
    network_for,
)
from longstride.agents.trainer import Training
from longstride.envs.environment import Environment
from longstride.errors import InputError, choose, require_extra
from longstride.exploration.settings import parse_explorer
from longstride.inputs import check
from longstride.integrations.own_settings import OwnLearner, OwnSettings, own_learner, own_settings
from longstride.integrations.sb3_settings import (
    SB3A2CSettings,
    SB3DQNSettings,
    SB3MaskablePPOSettings,
    SB3PPOSettings,
    SB3QRDQNSettings,
    SB3RecurrentPPOSettings,
    SB3SACSettings,
    SB3Settings,
    SB3TD3Settings,
    without_sde,
)
from longstride.integrations.zoo import from_zoo
from longstride.macros.execution import choices_of
from longstride.variant import Variant


@dataclass(frozen=True)
class LearnerKind:
    about: str
    code: str  # named, so that nothing here imports torch
    settings: type[Settings]
    on_pixels: Mapping[str, Any] = field(default_factory=dict)  # the papers' settings
    on_users_vectors: Mapping[str, Any] = field(default_factory=dict)
    # A Gaussian's entropy has no maximum, so it gets no bonus. Control tasks' episodes are often
    # all as long, so a short rollout would hold only one phase of them, and the rest be forgotten.
    in_a_box: Mapping[str, Any] = field(default_factory=dict)
    on_worlds: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    atari_args: Mapping[str, Any] = field(default_factory=dict)
    default_steps: Mapping[str, int] = field(default_factory=dict)  # by the environment's name
    extra: tuple[str, str] | None = None  # the extra that it needs, and that extra's module
    keeps_box: Literal["never", "without macros", "always"] = "never"  # of actions, as it is
    keeps_categoricals: bool = False  # a MultiDiscrete or MultiBinary space, without macros
    takes_explorer: bool = False
    default_explorer: str | None = None  # without one, it explores in its own way


_SB3 = "longstride.integrations.sb3:SB3"
_SB3_EXTRA = ("sb3", "stable_baselines3")
_CONTRIB_EXTRA = ("sb3", "sb3_contrib")
LEARNERS = {
    "a2c": LearnerKind(
        "advantage actor-critic",
        "longstride.agents.a2c:A2C",
        A2CSettings,
        on_users_vectors={"normalize_reward": True},
        in_a_box={"ent_coef": 0.0},
        on_pixels={
            "learning_rate": 1e-3,
            "lr_schedule": "linear",
            "optimizer": "rmsprop",
            "vf_coef": 0.25,
            "max_grad_norm": 4.0,
        },
        keeps_box="without macros",
        keeps_categoricals=True,
    ),
    "ppo": LearnerKind(
        "proximal policy optimisation",
        "longstride.agents.ppo:PPO",
        PPOSettings,
        on_users_vectors={"normalize_reward": True, "n_epochs": 10},
        in_a_box={"ent_coef": 0.0, "n_steps": 128, "batch_size": 128, "learning_rate": 3e-3},
        on_pixels={"learning_rate": 3e-4, "n_steps": 128, "batch_size": 512},
        keeps_box="without macros",
        keeps_categoricals=True,
    ),
    "curiosity": LearnerKind(
        "A2C with an intrinsic curiosity module",
        "longstride.agents.curiosity:Curiosity",
        CuriositySettings,
        on_pixels={
            "network": "pathak",
            "n_envs": 20,
            "n_steps": 20,
            "learning_rate": 3e-4,
            "max_grad_norm": 40.0,
            "optimizer_eps": 1e-8,
            "unit_features": True,
        },
        atari_args={"screen_size": 42},
    ),
    "dqn": LearnerKind(
        "deep Q-learning, with any explorer",
        "longstride.agents.dqn:DQN",
        DQNSettings,
        takes_explorer=True,
        default_explorer="monolithic",
        on_pixels={
            "n_envs": 1,
            "learning_rate": 1e-4,
            "batch_size": 32,
            "learning_starts": 100_000,
            "train_freq": 4,
            "gradient_steps": 1,
            "target_update_interval": 10_000,
        },
        atari_args={
            "repeat_action_probability": 0.25,
            "noop_max": 0,
            "terminal_on_life_loss": False,
        },
    ),
    "sac": LearnerKind(
        "soft actor-critic, for a Box of actions, with any explorer",
        "longstride.agents.sac:SAC",
        SACSettings,
        keeps_box="always",
        takes_explorer=True,
    ),
    "q": LearnerKind(
        "tabular Q-learning, with any explorer",
        "longstride.agents.q:TabularQ",
        QSettings,
        takes_explorer=True,
        default_explorer="monolithic",
        on_worlds={"gridworld": {"learning_rate": 0.1, "gamma": 1.0, "initial_std": 0.1}},
        default_steps={"maze": 25_000, "deep-sea": 200_000},
    ),
    "sb3:A2C": LearnerKind(
        "Stable-Baselines3's own A2C",
        _SB3,
        SB3A2CSettings,
        extra=_SB3_EXTRA,
        keeps_box="without macros",
    ),
    "sb3:PPO": LearnerKind(
        "Stable-Baselines3's own PPO",
        _SB3,
        SB3PPOSettings,
        extra=_SB3_EXTRA,
        keeps_box="without macros",
    ),
    "sb3:DQN": LearnerKind(
        "Stable-Baselines3's own DQN, with its epsilon-greedy or any explorer",
        _SB3,
        SB3DQNSettings,
        extra=_SB3_EXTRA,
        takes_explorer=True,
    ),
    "sb3:SAC": LearnerKind(
        "Stable-Baselines3's own SAC, for a Box of actions",
        _SB3,
        SB3SACSettings,
        extra=_SB3_EXTRA,
        keeps_box="always",
    ),
    "sb3:TD3": LearnerKind(
        "Stable-Baselines3's own TD3, for a Box of actions",
        _SB3,
        SB3TD3Settings,
        extra=_SB3_EXTRA,
        keeps_box="always",
    ),
    "sb3:MaskablePPO": LearnerKind(
        "sb3-contrib's PPO with action masks",
        _SB3,
        SB3MaskablePPOSettings,
        extra=_CONTRIB_EXTRA,
    ),
    "sb3:RecurrentPPO": LearnerKind(
        "sb3-contrib's PPO with an LSTM",
        _SB3,
        SB3RecurrentPPOSettings,
        extra=_CONTRIB_EXTRA,
        keeps_box="without macros",
    ),
    "sb3:QRDQN": LearnerKind(
        "sb3-contrib's quantile regression DQN, with its epsilon-greedy or any explorer",
        _SB3,
        SB3QRDQNSettings,
        extra=_CONTRIB_EXTRA,
        takes_explorer=True,
    ),
}
_OWN = LearnerKind(
    "a generator function of your own",
    "longstride.integrations.own_trainer:OwnTrainer",
    OwnSettings,
    keeps_box="without macros",
)
_OF_SCHEDULE = ("exploration_initial_eps", "exploration_fraction", "exploration_final_eps")
FOR_STRIDES = ("discount", "pace", "step_unit")  # which only strides can show


def learner_kind(learner: str) -> LearnerKind:
    return LEARNERS.get(learner, _OWN)


def learner_name(name: Any) -> str:
    """Return the name of a built-in learner, or of a function that is given or named."""
    if not isinstance(name, str) or (":" in name and not name.strip().lower().startswith("sb3:")):
        return own_learner(name)
    name = choose("learner", name, LEARNERS)
    if extra := LEARNERS[name].extra:
        require_extra(*extra)
    return name


def resolve_settings(learner: str, env: Environment, given: Mapping[str, Any]) -> Settings:
    """Return the learner's defaults for this environment, overridden by the user's settings."""
    kind = learner_kind(learner)
    given = (
        own_settings(learner, given)
        if isinstance(learner, OwnLearner)
        else from_zoo(learner, given, kind.settings.model_fields)
    )
    side = env.layout.image_side
    defaults: dict[str, Any] = {
        "clip_rewards": env.family == "atari",
        "action_masks": env.layout.has_masks,
    }
    if env.maker is not None and not side and issubclass(kind.settings, NetworkSettings):
        defaults |= {"normalize": env.layout.has_amounts, **kind.on_users_vectors}
    if env.layout.box is not None:
        defaults |= kind.in_a_box

    if side and issubclass(kind.settings, NetworkSettings):
        network = network_for(side)
        defaults |= {"network": network, **(kind.on_pixels if network != "small" else {})}
    if kind.settings.finite_observations and not env.layout.finite:
        raise InputError(
            f"{learner} keeps a table, so it needs discrete observations, which {env.name} lacks. "
            "Use dqn."
        )
    settings = check(
        kind.settings,
        {**defaults, **kind.on_worlds.get(env.name, {}), **given},
        f"{learner} setting",
    )
    if isinstance(settings, NetworkSettings):
        settings = settings.model_copy(update={"network": _network(settings.network, side, env)})
    if settings.action_masks and not env.layout.has_masks:
        raise InputError(
            f"action_masks is set, but {env.name} has no action_masks() method, and no "
            '"action_mask" in its info or its observations.'
        )
    if settings.action_masks and not settings.takes_masks:
        raise InputError(
            f"{env.name} has action masks, which {learner} can't obey. Use sb3:MaskablePPO or one "
            "of our learners. If forbidden actions do no harm there, give --set action_masks=false."
        )
    return settings


def with_settings(training: Training, changes: Mapping[str, Any]) -> Training:
    given = {**training.given, **changes}
    settings = resolve_settings(training.learner, training.env, given)
    return dataclasses.replace(training, settings=settings, given=given)


def with_variant(plain: Training, variant: Variant, share: float | None = None) -> Training:
    """Apply a variant to the plain agent's training, or refuse it if the learner can't take it.

    A learner that needs an explorer gets its default one. A blind explorer falls back on the
    setting `exploration_final_eps`, and then on `share`.
    """
    learner, env, settings = plain.learner, plain.env, plain.settings
    changes = dict(variant.settings)
    if variant.durations > 1 and isinstance(settings, OurSettings):  # Time must cost what it did.
        by_step = ["discount"] if settings.why_not_paced() else ["discount", "pace"]
        changes = {key: "step" for key in by_step if key not in plain.given} | changes
    if changes:
        settings = with_settings(plain, changes).settings
    if variant.macros and plain.coded:
        env, settings = plain.coded, without_sde(settings)
        plain = dataclasses.replace(plain, env=env)
    explorer, default = variant.explorer, learner_kind(learner).default_explorer
    if explorer is None and default:
        explorer = parse_explorer(default, env.layout.action_names)
    if explorer is not None:
        final = getattr(settings, "exploration_final_eps", None)
        explorer = explorer.at_share(share if final is None else final)
    choices_of(1, [*variant.macros, (0,) * variant.durations], variant.repeat)  # to check lengths
    if getattr(settings, "use_sde", False) and not plain.is_continuous:
        raise InputError(f"use_sde needs a Box of actions that {learner} keeps as it is.")
    if settings.pace == "step" and (reason := settings.why_not_paced()):
        raise InputError(f"{learner} can't use pace=step: {reason}.")
    variant = dataclasses.replace(variant, explorer=explorer)
    return dataclasses.replace(plain, settings=settings, variant=variant)


def refuse_unless_takes_explorer(learner: str, explorer: str) -> None:
    def takes(kind: LearnerKind) -> bool:
        return (
            issubclass(kind.settings, A2CSettings)
            if explorer == "persistent"
            else kind.takes_explorer
        )

    if not takes(learner_kind(learner)):
        *others, last = (name for name, kind in LEARNERS.items() if takes(kind))
        why = (
            "it is no policy-gradient learner of ours"
            if explorer == "persistent"
            else "it explores by its own policy"
        )
        raise InputError(
            f"{learner} can't train with the explorer {explorer}: {why}. "
            f"Use {', '.join(others)} or {last}."
        )


def refuse_if_continuous(training: Training, what: str) -> None:
    if training.is_continuous and not training.coded:
        raise InputError(
            f"{training.learner} keeps the Box of actions as it is, so it has no {what}. Try "
            "longstride compare with --repeat 2 --repeat 4, or give ppo or sb3:PPO a codebook with "
            "--actions 3."
        )


def _network(network: Any, side: int, env: Environment) -> Any:
    if not isinstance(network, str) or ":" in network:
        return plugins.load(network, "network")
    name = choose("network", network, NETWORKS)
    if side < FITS_FROM.get(name, 0):
        raise InputError(
            f"The {name} network needs images of at least {FITS_FROM[name]} pixels a side, "
            f"but {env.name} has observations of shape {env.layout.shape}."
        )
    return name


def idle_settings(training: Training) -> dict[str, str]:
    """Map each setting that has no effect on this training to the reason why."""
    values: dict[str, Any] = dict(training.settings)
    reasons: dict[str, str] = {}
    if isinstance(training.settings, OwnSettings):
        return reasons
    if not training.variant.has_strides:
        reasons |= dict.fromkeys(FOR_STRIDES, "no agent has strides")
    if values.get("network", "mlp") != "mlp":
        reasons["net_arch"] = "it only shapes network=mlp"
    else:
        reasons["precision"] = "it is for convolutional networks, and an MLP stays in float32"
    if callable(values.get("learning_rate")):
        reasons["lr_schedule"] = "learning_rate is a schedule already"
    if values.get("use_rms_prop") is False:
        reasons["rms_prop_eps"] = "use_rms_prop is false"
    if values.get("use_sde") is False:
        reasons |= dict.fromkeys(("sde_sample_freq", "use_sde_at_warmup"), "use_sde is false")
    if values.get("noise_type") is None:
        reasons["noise_std"] = "there is no noise_type"
    if "target_entropy" in values and values["gradient_steps"] == 1:  # SAC
        reasons["target_update_interval"] = "SAC counts it anew in each update, of 1 gradient step"
    if values.get("n_steps") == 1:
        reasons["gae_lambda"] = "n_steps is 1"
    if values.get("exploration_fraction") == 0:
        reasons["exploration_initial_eps"] = "exploration_fraction is 0"
    if (explorer := training.explorer) is not None:
        if not explorer.can_aim_at_share:
            reason = "its explorer can't aim at a share of explore steps. Give the explorer a rate"
            reasons |= dict.fromkeys(_OF_SCHEDULE, reason)
        elif explorer.share != values["exploration_final_eps"]:
            reasons["exploration_final_eps"] = "its explorer has a rate or a share of its own"
    return {name: reason for name, reason in reasons.items() if name in values}


def why_never_updated(training: Training) -> str | None:
    """Say why an on-policy learner learns nothing, if its steps all fit in its first rollout."""
    values: dict[str, Any] = dict(training.settings)
    if "gae_lambda" not in values:
        return None
    rollout = values["n_steps"] * values["n_envs"]
    if values["pace"] == "decision" and values["step_unit"] == "env":
        # An untrained policy takes each choice about as often.
        rollout *= statistics.fmean([*map(len, training.choices)] or [training.variant.repeat])
    if training.steps > rollout:
        return None
    if isinstance(training.settings, SB3Settings) and values["pace"] == "decision":
        outcome = "ends before its first update"
    elif values["lr_schedule"] == "linear":
        outcome = "makes its only update when the linear learning rate has fallen to 0"
    else:
        return None
    return (
        f"{training.learner} learns nothing in {training.steps:,} steps: they fit in one rollout, "
        f"so it {outcome}. Raise the steps, or lower n_steps or n_envs."
    )
