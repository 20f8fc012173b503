"""From a variant to the agent that trains on one environment with one learner."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from longstride import plugins
from longstride.envs.catalog import EnvLike, resolve_all, with_atari_defaults
from longstride.envs.environment import Environment
from longstride.envs.preparation import Preparation
from longstride.envs.users import Handling
from longstride.envs.wrappers import Wrapper
from longstride.errors import InputError
from longstride.exploration.settings import (
    EXPLORERS,
    ExplorerSettings,
    explorer_settings,
    split_explorer,
)
from longstride.learners.catalog import (
    LEARNERS,
    refuse_if_continuous,
    refuse_unless_takes_explorer,
    refuse_unsupported,
    resolve_settings,
)
from longstride.learners.training import Training
from longstride.macros.parsing import (
    Macro,
    format_macros,
    has_holds,
    name_actions,
    parse_macros,
    spell,
)
from longstride.studies.settings import TrainingStudy
from longstride.trials.record import Labels
from longstride.trials.spec import Trial
from longstride.trials.training_spec import TrainingSpec
from longstride.variants import Variant

_DEFAULT_STEPS = {"world": 80_000, "gymnasium": 100_000, "atari": 1_000_000, "doom": 1_000_000}


class NamedExplorer(NamedTuple):
    name: str
    settings: ExplorerSettings


@dataclass(frozen=True)
class Agent:
    """A training but for its seed, with the names that results give it."""

    training: Training
    explore: str | None = None
    holds_from: int | None = None  # the least steps of an action that are written as LEFT*16
    epochs: int = 1
    episodes: int = 0  # to play after training

    @property
    def macro(self) -> str:
        names = self.training.env.layout.action_names
        spelled = (name_actions(macro, names) for macro in self.training.macros)
        return format_macros(spelled, self.holds_from)

    @property
    def strides(self) -> list[str]:
        """Its macros and its repeat in words, where it has them."""
        words = [self.macro] if self.training.macros else []
        if self.training.repeat > 1:
            words.append(f"repeat {self.training.repeat}")
        return words

    @property
    def subject(self) -> str:
        return f"{self.training.learner} on {self.training.env.name}"

    def changed(self, **fields: Any) -> "Agent":
        """With these fields of its training changed."""
        return dataclasses.replace(self, training=dataclasses.replace(self.training, **fields))

    def spec(self, seed: int = 0, *, keeps_weights: bool = True) -> TrainingSpec:
        training = dataclasses.replace(self.training, seed=seed)
        return TrainingSpec(training, self.epochs, self.episodes, keeps_weights)

    def trial(self, role: str, seed: int, *, keeps_weights: bool = True, **more: Any) -> Trial:
        """`more` are further labels."""
        training, settings = self.training, self.training.settings
        labels = Labels(
            role,
            env=training.env.name,
            learner=training.learner,
            macro=self.macro,
            repeat=training.repeat,
            explore=self.explore,
            seed=seed,
            metric=settings.score,
            steps=training.steps,
            step_unit=settings.step_unit,
            learning_starts=getattr(settings, "learning_starts", 0),
            **more,
        )
        return Trial(self.spec(seed, keeps_weights=keeps_weights), labels)


def environments_of(
    study: TrainingStudy, envs: Iterable[EnvLike], *, treats: bool = True
) -> list[Environment]:
    """With all that the study says about them. Without `treats`, observations stay as they are."""
    handling = handling_of(study)
    if not treats:
        handling = dataclasses.replace(handling, stored=Preparation())
    return resolve_all(envs, study.env_args, handling)


def handling_of(study: TrainingStudy) -> Handling:
    return Handling(
        wrappers=tuple(map(Wrapper.parse, study.wrappers)),
        actions=study.actions,
        rescale=study.rescale,
        checks=not study.unchecked,
        as_first_release=study.as_first_release,
        released_sources=study._released_sources,
    )


def environment_identity(study: TrainingStudy) -> dict[str, Any]:
    """What the study says about its environments, for its folder's identity."""
    identity: dict[str, Any] = {"env_args": study.env_args}
    if study.wrappers:
        identity["wrappers"] = [Wrapper.parse(each).to_json() for each in study.wrappers]
    if study.actions is not None:
        identity["actions"] = study.actions
    if study.rescale:
        identity["rescale"] = True
    return identity


def plain_training(
    study: TrainingStudy, env: Environment, learner: str, settings: Mapping[str, Any]
) -> Training:
    """`settings` are those that the user gave this learner."""
    kind = LEARNERS[learner]
    env = with_atari_defaults(env, kind.atari_args, study.env_args)
    if _keeps_box(study, env, learner):
        env = env.continuous()
    steps = study.steps or kind.default_steps.get(env.name) or _DEFAULT_STEPS[env.family]
    return Training(env, learner, resolve_settings(learner, env, settings), study.scaled(steps))


def _keeps_box(study: TrainingStudy, env: Environment, learner: str) -> bool:
    keeps_box = LEARNERS[learner].keeps_box
    if keeps_box == "without macros":
        return env.has_box_actions and study.actions is None and not study.has_macros
    if keeps_box == "always" and not env.has_box_actions:
        raise InputError(f"{learner} needs a Box of actions, which {env.name} lacks. Use sb3:PPO.")
    if keeps_box == "always" and study.actions is not None:
        raise InputError(f"{learner} keeps the Box as it is, so it takes no codebook of actions.")
    return keeps_box == "always"


def agent_of(
    plain: Training, variant: Variant, *, played: Sequence[Macro] = (), share: float | None = None
) -> Agent:
    """The variant's settings must be in `plain` already.

    The `macro` explorer falls back on the first of `played`, and then of the variant's macros. A
    blind explorer falls back on `share`.
    """
    env, settings, names = plain.env, plain.settings, plain.env.layout.action_names
    if plain.is_continuous and spell(variant.macro, env.name):
        refuse_if_continuous(plain, "macros")
    macros = parse_macros(variant.macro, names, env.name)
    name, explorer = None, None
    if asked := variant.explore or LEARNERS[plain.learner].default_explorer:
        refuse_unless_takes_explorer(plain.learner, f"the explorer {split_explorer(asked)[0]}")
        if settings.exploration_final_eps is not None:
            share = settings.exploration_final_eps
        name, explorer = named_explorer(asked, env, played or macros, share)
    training = dataclasses.replace(plain, macros=macros, repeat=variant.repeat, explorer=explorer)
    refuse_unsupported(training)
    return Agent(training, name, 2 if has_holds(variant.macro, names, env.name) else None)


def named_explorer(
    value: Any, env: Environment, macros: Sequence[Macro] = (), share: float | None = None
) -> NamedExplorer:
    """The `macro` explorer falls back on the first of `macros`, and a blind one on `share`."""
    kind, given = split_explorer(value)
    texts = [f"{k}={plugins.name_of(v) if callable(v) else v}" for k, v in given.items()]
    name = f"{kind}:{','.join(texts)}" if given else kind
    if EXPLORERS[kind].plays_macro and macros:
        given.setdefault("macro", macros[0])
    return NamedExplorer(name, explorer_settings(kind, given, env.layout.action_names, share))
