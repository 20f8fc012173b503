"""The table of learners by name, and the functions that set one up for a run.

Setting up means resolving the learner's settings for an environment, applying a variant, and
refusing what the learner can't do with a message that names the learners that can.
"""

import dataclasses
import difflib
import statistics
from collections.abc import Callable, Collection, Mapping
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
    PPOSettings,
    QSettings,
    SACSettings,
    Settings,
)
from longstride.agents.trainer import RunConfig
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
    SB3TD3Settings,
    without_sde,
)
from longstride.integrations.zoo import from_zoo, refuse_study_key
from longstride.macros.execution import choices_of
from longstride.variant import Variant


@dataclass(frozen=True)
class LearnerKind:
    """A learner's entry in `LEARNERS`: its code, and the actions and explorers that it takes.

    Its defaults, and the facts that follow from its settings, are in its settings class.
    """

    about: str
    code: str  # the trainer's class as "module:Name", so that nothing here imports torch
    settings: type[Settings]
    atari_args: Mapping[str, Any] = field(default_factory=dict)  # its defaults for Atari games
    default_steps: Mapping[str, int] = field(default_factory=dict)  # budgets by environment name
    # The pip extra that it needs, and a module from that extra.
    extra: tuple[str, str] | None = None
    # When it acts directly in a Box of actions. Otherwise it picks from a codebook, which is a
    # discrete set of actions from the Box.
    keeps_box: Literal["never", "without macros", "always"] = "never"
    # Whether it acts directly in a MultiDiscrete or MultiBinary space, where it has no macros.
    keeps_categoricals: bool = False
    takes_explorer: bool = False
    default_explorer: str | None = None  # With None, the learner explores in its own way.
    nearest_sb3: str | None = None  # the Stable-Baselines3 learner that is most like it


_SB3 = "longstride.integrations.sb3:SB3"
_SB3_EXTRA = ("sb3", "stable_baselines3")
_CONTRIB_EXTRA = ("sb3", "sb3_contrib")
LEARNERS = {
    "a2c": LearnerKind(
        "advantage actor-critic",
        "longstride.agents.a2c:A2C",
        A2CSettings,
        nearest_sb3="sb3:A2C",
        keeps_box="without macros",
        keeps_categoricals=True,
    ),
    "ppo": LearnerKind(
        "proximal policy optimisation",
        "longstride.agents.ppo:PPO",
        PPOSettings,
        nearest_sb3="sb3:PPO",
        keeps_box="without macros",
        keeps_categoricals=True,
    ),
    "curiosity": LearnerKind(
        "A2C with an intrinsic curiosity module",
        "longstride.agents.curiosity:Curiosity",
        CuriositySettings,
        nearest_sb3="sb3:A2C",
        atari_args={"screen_size": 42},
    ),
    "dqn": LearnerKind(
        "deep Q-learning, with any explorer",
        "longstride.agents.dqn:DQN",
        DQNSettings,
        takes_explorer=True,
        default_explorer="monolithic",
        nearest_sb3="sb3:DQN",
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
        nearest_sb3="sb3:SAC",
        keeps_box="always",
        takes_explorer=True,
    ),
    "q": LearnerKind(
        "tabular Q-learning, with any explorer",
        "longstride.agents.q:TabularQ",
        QSettings,
        takes_explorer=True,
        default_explorer="monolithic",
        nearest_sb3="sb3:DQN",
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
# These settings matter only where actions can last for several steps.
FOR_STRIDES = ("discount", "pace", "step_unit")


def learner_kind(learner: str) -> LearnerKind:
    """Return a learner's entry in `LEARNERS`, or the shared entry of users' own trainers."""
    return LEARNERS.get(learner, _OWN)


def learner_name(name: Any) -> str:
    """Check what the user gave as a learner, and return its canonical name.

    `name` is a built-in learner's name, a training function, or "module:function". Raise InputError
    for an unknown learner, or one whose extra is not installed.
    """
    if not isinstance(name, str) or (":" in name and not name.strip().lower().startswith("sb3:")):
        return own_learner(name)
    name = choose("learner", name, LEARNERS)
    if extra := LEARNERS[name].extra:
        require_extra(*extra)
    return name


def learners_that(can: Callable[[LearnerKind], bool], like: str = "a2c") -> str:
    """Return a phrase that lists the learners for which `can` is true, for an error message.

    The learners from the same library as the learner `like` come first.

    >>> learners_that(lambda kind: kind.keeps_box == "always", like="sb3:PPO")
    'sb3:SAC, sb3:TD3 or sac'
    """
    library = learner_kind(like).settings.library
    names = [name for name, kind in LEARNERS.items() if can(kind)]
    *others, last = sorted(names, key=lambda name: LEARNERS[name].settings.library != library)
    return f"{', '.join(others)} or {last}" if others else last


def resolve_settings(learner: str, env: Environment, given: Mapping[str, Any]) -> Settings:
    """Return the learner's defaults for this environment, overridden by the user's settings."""
    settings_class = learner_kind(learner).settings
    if isinstance(learner, OwnLearner):
        given = own_settings(learner, given)
    else:
        for key in given:
            refuse_setting_of_others(key, [learner])
        given = from_zoo(learner, given, settings_class.model_fields)
    return checked_settings(learner, env, {**settings_class.defaults_for(env), **given})


def checked_settings(learner: str, env: Environment, values: Mapping[str, Any]) -> Settings:
    """Build the learner's settings from `values`, and check that they suit the environment.

    Raise InputError if a value is invalid, or if the learner can't take the environment's
    observations or action masks.
    """
    settings_class = learner_kind(learner).settings
    if settings_class.finite_observations and not env.layout.finite:
        others = learners_that(lambda kind: kind.takes_explorer and _can_learn(kind, env))
        raise InputError(
            f"{learner} keeps a table, so it needs discrete observations, which {env.name} lacks. "
            f"Use {others}."
        )
    settings = check(settings_class, values, f"{learner} setting")
    if isinstance(settings, NetworkSettings):
        settings = settings.model_copy(update={"network": _network(settings.network, env)})
    if settings.action_masks and not env.layout.has_masks:
        raise InputError(
            f"action_masks is set, but {env.name} has no action_masks() method, and no "
            '"action_mask" in its info or its observations.'
        )
    if settings.action_masks and not settings.takes_masks:
        others = learners_that(lambda kind: _can_learn(kind, env), like=learner)
        raise InputError(
            f"{env.name} has action masks, which {learner} can't obey. Use {others}. If forbidden "
            "actions do no harm there, give --set action_masks=false."
        )
    return settings


def _can_learn(kind: LearnerKind, env: Environment) -> bool:
    """Tell whether a learner takes an environment's observations, actions and masks."""
    return (
        (env.layout.finite or not kind.settings.finite_observations)
        and (env.has_box_actions or kind.keeps_box != "always")
        and (kind.settings.takes_masks or not env.layout.has_masks)
    )


def refuse_setting_of_others(key: str, learners: Collection[str]) -> None:
    """Raise InputError if `key` is a setting of other built-in learners, but of none of these."""
    refuse_study_key(key)
    valid_keys = [name for learner in learners for name in LEARNERS[learner].settings.model_fields]

    def has_it(kind: LearnerKind) -> bool:
        return key in kind.settings.model_fields

    if key not in valid_keys and any(map(has_it, LEARNERS.values())):
        nearest = difflib.get_close_matches(key, valid_keys, n=1, cutoff=0.8)
        raise InputError(
            f"{key} is no setting of {' or '.join(learners)}. To set it, use "
            f"{learners_that(has_it)}.{f' Or did you mean {nearest[0]}?' if nearest else ''}"
        )


def with_settings(config: RunConfig, changes: Mapping[str, Any]) -> RunConfig:
    """Return a copy of a run's config with some settings changed, as if the user had given them."""
    given = {**config.given, **changes}
    settings = resolve_settings(config.learner, config.env, given)
    return dataclasses.replace(config, settings=settings, given=given)


def with_variant(plain: RunConfig, variant: Variant, share: float | None = None) -> RunConfig:
    """Return the plain agent's config with a variant applied to it.

    Raise InputError if the learner can't take the variant. A learner that needs an explorer gets
    its default one. An explorer that was given no rate or share of its own aims at the setting
    `exploration_final_eps` as its share of explore steps, or else at `share`.
    """
    learner, env, settings = plain.learner, plain.env, plain.settings
    changes = dict(variant.settings)
    if variant.durations > 1 and settings.library == "longstride":
        # Discount each primitive step, so that long actions don't lengthen the horizon.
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
        final_share = settings.final_explore_share
        explorer = explorer.at_share(share if final_share is None else final_share)
    # This call only checks that no action would last for too many steps.
    choices_of(1, [*variant.macros, (0,) * variant.durations], variant.repeat)
    if settings.uses_sde and not plain.is_continuous:
        raise InputError(f"use_sde needs a Box of actions that {learner} keeps as it is.")
    if settings.pace == "step" and (reason := settings.why_not_paced()):
        raise InputError(f"{learner} can't use pace=step: {reason}.")
    variant = dataclasses.replace(variant, explorer=explorer)
    return dataclasses.replace(plain, settings=settings, variant=variant)


def refuse_unless_takes_explorer(learner: str, explorer: str) -> None:
    """Raise InputError if the learner can't train with the named explorer."""
    is_noise = explorer == "persistent"

    def takes(kind: LearnerKind) -> bool:
        return kind.settings.takes_persistent_noise if is_noise else kind.takes_explorer

    if not takes(learner_kind(learner)):
        why = "is no policy-gradient learner of ours" if is_noise else "explores by its own policy"
        raise InputError(
            f"{learner} can't train with the explorer {explorer}: it {why}. "
            f"Use {learners_that(takes)}."
        )


def refuse_if_continuous(config: RunConfig, what: str) -> None:
    """Raise InputError if the run has only continuous actions, where discrete ones are needed.

    `what` names the thing that needs them in the message, such as "macros".
    """
    if config.is_continuous and not config.coded:
        others = learners_that(lambda kind: kind.keeps_box == "without macros", config.learner)
        raise InputError(
            f"{config.learner} keeps the Box of actions as it is, so it has no {what}. Try "
            f"longstride compare with --repeat 2 --repeat 4, or give {others} a codebook with "
            "--actions 3."
        )


def refuse_unless_explorable(config: RunConfig) -> None:
    """Raise InputError if an explorer can't override this agent's actions in evaluation.

    That is so for an agent with continuous actions that another library trained.
    """
    if config.settings.library != "longstride":
        refuse_if_continuous(config, "choices for an explorer to make")


def _network(network: Any, env: Environment) -> Any:
    """Resolve the setting `network` to a built-in name that fits the images, or a user's class."""
    if not isinstance(network, str) or ":" in network:
        return plugins.load(network, "network")
    name = choose("network", network, NETWORKS)
    if env.layout.image_side < FITS_FROM.get(name, 0):
        raise InputError(
            f"The {name} network needs images of at least {FITS_FROM[name]} pixels a side, "
            f"but {env.name} has observations of shape {env.layout.shape}."
        )
    return name


def idle_settings(config: RunConfig) -> dict[str, str]:
    """Return the settings that have no effect on this run, each with the reason."""
    settings = config.settings
    reasons = settings.idle(config.explorer)
    if not config.variant.has_strides and settings.family != "own":
        reasons |= dict.fromkeys(FOR_STRIDES, "no agent has strides")
    return reasons


def why_never_updated(config: RunConfig) -> str | None:
    """Return a message if the run is too short for its learner to learn anything, or else None.

    That happens where an on-policy learner's whole budget fits in its first rollout, so that it
    makes no update, or only one at a learning rate of 0.
    """
    settings = config.settings
    rollout = settings.rollout_size
    if settings.pace == "decision" and settings.step_unit == "env":
        # An untrained policy takes each choice about as often.
        rollout *= statistics.fmean([*map(len, config.choices)] or [config.variant.repeat])
    outcome = settings.why_one_rollout_is_wasted()
    if config.steps > rollout or outcome is None:
        return None
    return (
        f"{config.learner} learns nothing in {config.steps:,} steps: they fit in one rollout, "
        f"so it {outcome}. Raise the steps, or lower n_steps or n_envs."
    )
