"""The learners by name, with their defaults for each kind of environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from longstride import plugins
from longstride.envs.environment import Environment
from longstride.errors import InputError, choose, require_extra
from longstride.inputs import check
from longstride.learners.sb3_settings import (
    SB3A2CSettings,
    SB3DQNSettings,
    SB3MaskablePPOSettings,
    SB3PPOSettings,
    SB3QRDQNSettings,
    SB3RecurrentPPOSettings,
    SB3SACSettings,
    SB3TD3Settings,
)
from longstride.learners.settings import (
    FITS_FROM,
    NETWORKS,
    A2CSettings,
    CuriositySettings,
    DQNSettings,
    NetworkSettings,
    PPOSettings,
    QSettings,
    Settings,
    network_for,
)
from longstride.learners.training import Training
from longstride.learners.zoo import from_zoo
from longstride.macros.choices import choices_of


@dataclass(frozen=True)
class LearnerKind:
    about: str
    code: str  # named, so that nothing here imports torch
    settings: type[Settings]
    on_pixels: Mapping[str, Any] = field(default_factory=dict)  # the papers' settings
    on_worlds: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    atari_args: Mapping[str, Any] = field(default_factory=dict)
    default_steps: Mapping[str, int] = field(default_factory=dict)  # by the environment's name
    extra: tuple[str, str] | None = None  # the extra that it needs, and that extra's module
    keeps_box: Literal["never", "without macros", "always"] = "never"  # of actions, as it is
    takes_explorer: bool = False
    default_explorer: str | None = None  # without one, it explores in its own way


_SB3 = "longstride.learners.sb3:SB3"
_SB3_BOX = "longstride.learners.sb3_box:SB3Box"
_SB3_EXTRA = ("sb3", "stable_baselines3")
_CONTRIB = "longstride.learners.sb3_contrib:SB3Contrib"
_CONTRIB_EXTRA = ("sb3", "sb3_contrib")
LEARNERS = {
    "a2c": LearnerKind(
        "advantage actor-critic",
        "longstride.learners.a2c:A2C",
        A2CSettings,
        on_pixels={
            "learning_rate": 1e-3,
            "lr_schedule": "linear",
            "optimizer": "rmsprop",
            "vf_coef": 0.25,
            "max_grad_norm": 4.0,
        },
    ),
    "ppo": LearnerKind(
        "proximal policy optimisation",
        "longstride.learners.ppo:PPO",
        PPOSettings,
        on_pixels={"learning_rate": 3e-4, "n_steps": 128, "batch_size": 512},
    ),
    "curiosity": LearnerKind(
        "A2C with an intrinsic curiosity module",
        "longstride.learners.curiosity:Curiosity",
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
        "longstride.learners.dqn:DQN",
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
    "q": LearnerKind(
        "tabular Q-learning, with any explorer",
        "longstride.learners.q:TabularQ",
        QSettings,
        takes_explorer=True,
        default_explorer="monolithic",
        on_worlds={"gridworld": {"learning_rate": 0.1, "gamma": 1.0, "initial_std": 0.1}},
        default_steps={"maze": 25_000, "deep-sea": 200_000},
    ),
    "sb3:A2C": LearnerKind("Stable-Baselines3's own A2C", _SB3, SB3A2CSettings, extra=_SB3_EXTRA),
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
        _SB3_BOX,
        SB3SACSettings,
        extra=_SB3_EXTRA,
        keeps_box="always",
    ),
    "sb3:TD3": LearnerKind(
        "Stable-Baselines3's own TD3, for a Box of actions",
        _SB3_BOX,
        SB3TD3Settings,
        extra=_SB3_EXTRA,
        keeps_box="always",
    ),
    "sb3:MaskablePPO": LearnerKind(
        "sb3-contrib's PPO with action masks",
        _CONTRIB,
        SB3MaskablePPOSettings,
        extra=_CONTRIB_EXTRA,
    ),
    "sb3:RecurrentPPO": LearnerKind(
        "sb3-contrib's PPO with an LSTM",
        "longstride.learners.sb3_contrib:SB3Recurrent",
        SB3RecurrentPPOSettings,
        extra=_CONTRIB_EXTRA,
    ),
    "sb3:QRDQN": LearnerKind(
        "sb3-contrib's quantile regression DQN, with its epsilon-greedy or any explorer",
        _CONTRIB,
        SB3QRDQNSettings,
        extra=_CONTRIB_EXTRA,
        takes_explorer=True,
    ),
}


def learner_name(name: str) -> str:
    name = choose("learner", name, LEARNERS)
    if extra := LEARNERS[name].extra:
        require_extra(*extra)
    return name


def resolve_settings(learner: str, env: Environment, given: Mapping[str, Any]) -> Settings:
    """The learner's defaults for this environment, under the settings that the user gave."""
    kind = LEARNERS[learner]
    given = from_zoo(learner, given, kind.settings.model_fields)
    side = env.layout.image_side
    defaults: dict[str, Any] = {"clip_rewards": env.family == "atari"}
    if kind.settings.masks_by_default:
        defaults["action_masks"] = env.layout.has_masks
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
            f"action_masks is set, but {env.name} has neither an action_masks() method "
            'nor info["action_mask"].'
        )
    return settings


def refuse_unsupported(training: Training) -> None:
    """Raise an `InputError` if the learner can't train as it is asked to."""
    learner, settings = training.learner, training.settings
    choices_of(training.env.layout.n_actions, training.macros, training.repeat)  # checks lengths
    if training.explorer is not None:
        refuse_unless_takes_explorer(learner, "an explorer")
    if getattr(settings, "use_sde", False) and not training.is_continuous:
        raise InputError(f"use_sde needs a Box of actions that {learner} keeps as it is.")
    if settings.pace == "step" and (reason := settings.why_not_paced()):
        raise InputError(f"{learner} can't use pace=step: {reason}.")


def refuse_unless_takes_explorer(learner: str, what: str) -> None:
    if not LEARNERS[learner].takes_explorer:
        *others, last = (name for name, kind in LEARNERS.items() if kind.takes_explorer)
        raise InputError(
            f"{learner} can't train with {what}: it explores by its own policy. "
            f"Use {', '.join(others)} or {last}."
        )


def refuse_if_continuous(training: Training, what: str) -> None:
    if training.is_continuous:
        raise InputError(
            f"{training.learner} keeps the Box of actions as it is, so it has no {what}. Try "
            "longstride compare with --repeat 2 --repeat 4, or a learner that takes a codebook, "
            "such as ppo or sb3:PPO."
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
