"""Describe an environment's preprocessing as data that can be stored, and apply it.

The preprocessing has three stages: the user's wrappers, a codebook that discretises the actions,
and the transformations of observations. Wrappers are named as `--wrapper` and the RL Zoo's
`env_wrapper` name them.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from longstride import plugins
from longstride.envs.actions import action_names, with_mask_in_info
from longstride.envs.codebook import Codebook, CodebookActions
from longstride.envs.observation_steps import (
    ObservationSteps,
    preprocess_observations,
    with_plain_spaces,
)
from longstride.errors import InputError
from longstride.inputs import parse_pairs

_FORMS = "Write module:Name, or with arguments module:Name:key=value,key=value."


@dataclass(frozen=True)
class Wrapper:
    """A reference to one of the user's Gymnasium wrappers, with its keyword arguments."""

    code: str | Callable[..., gym.Env]  # `module:Name`, or the class or function itself
    args: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: Any) -> "Wrapper":
        """Build a `Wrapper` from any of the forms in which a user can give one.

        The forms are a callable, the text `module:Name:key=value`, and the RL Zoo's `{module.Name:
        arguments}`.
        """
        if isinstance(given, Mapping) and len(given) == 1:
            [(name, args)] = given.items()
            if isinstance(args, Mapping):
                return cls(cls.parse(name).code, dict(args))
        if callable(given):
            return cls(given)
        match = isinstance(given, str) and re.fullmatch(
            r"([\w.]+)\s*[.:]\s*([\w<>.]+)(?::(.*=.*))?", given.strip()
        )
        if not match:
            raise InputError(f"{given!r} is not a wrapper. {_FORMS}")
        pairs = re.split(r",(?=\s*\w+\s*=)", match[3]) if match[3] else []
        return cls(f"{match[1]}:{match[2]}", parse_pairs(pairs))

    @property
    def name(self) -> str:
        return plugins.name_of(self.code)

    def to_json(self) -> str | dict[str, Any]:
        args = json.loads(json.dumps(dict(self.args), default=repr))
        return {self.name: args} if args else self.name

    def loaded(self) -> "Wrapper":
        """Return a copy that holds the wrapper's imported class or function, and not its name.

        A worker might fail to import the name, but can be sent the code itself.
        """
        if isinstance(self.code, str) and "<" in self.code:
            raise InputError(
                f"The wrapper {self.code} has no name to be found again by. Put it in a module, "
                "and give it as module:Name."
            )
        return Wrapper(plugins.load(self.code, "wrapper"), self.args)

    def around(self, env: gym.Env) -> gym.Env:
        """Apply the wrapper to `env` with its arguments, and return the wrapped environment."""
        wrap: Any = self.loaded().code
        args = dict(self.args)
        if isinstance(args.get("shape"), list):  # Gymnasium needs a tuple, and files give lists.
            args["shape"] = tuple(args["shape"])
        try:
            wrapped = wrap(env, **args)
        except TypeError as error:
            if "argument" not in str(error):
                raise
            raise InputError(f"The wrapper {self.name} can't be made: {error}. {_FORMS}") from error
        if not isinstance(wrapped, gym.Env):
            raise InputError(
                f"The wrapper {self.name} gave {type(wrapped).__name__}, not a Gymnasium "
                "environment."
            )
        return wrapped


@dataclass(frozen=True)
class Preprocessing:
    """The changes made to an environment before training: wrappers, codebook and observation steps.

    The default changes nothing, and is false in a boolean context.
    """

    wrappers: tuple[Wrapper, ...] = ()  # the user's wrappers, which are applied first
    codebook: Codebook | None = None
    observations: ObservationSteps = field(default_factory=ObservationSteps)

    def __bool__(self) -> bool:
        return self != Preprocessing()

    def to_json(self) -> dict[str, Any]:
        """Return the preprocessing as JSON data, leaving out the parts that change nothing."""
        observation_steps = dataclasses.asdict(self.observations)
        observation_steps["codes"] = {
            part: list(codes) for part, codes in observation_steps["codes"].items()
        }
        content = {
            "wrappers": [wrapper.to_json() for wrapper in self.wrappers],
            "codebook": self.codebook and self.codebook.to_json(),
            "observations": {key: value for key, value in observation_steps.items() if value},
        }
        return {key: value for key, value in content.items() if value}

    @classmethod
    def from_json(cls, content: Mapping[str, Any] | None) -> "Preprocessing":
        """Read the output of `to_json`. A wrapper's code is not imported until it is applied."""
        try:
            rest = dict(content or {})
            wrappers = tuple(map(Wrapper.parse, rest.pop("wrappers", ())))
            codebook = Codebook.from_json(rest.pop("codebook")) if "codebook" in rest else None
            observation_steps = dict(rest.pop("observations", {}))
            codes = {k: tuple(map(int, v)) for k, v in observation_steps.pop("codes", {}).items()}
            if rest or any(not each or min(each) < 1 for each in codes.values()):
                raise KeyError(min(rest, default="codes"))
            return cls(wrappers, codebook, ObservationSteps(codes=codes, **observation_steps))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The stored preparation of the environment is damaged, or is from a newer "
                f"Longstride ({type(error).__name__}: {error})."
            ) from error

    def apply(self, env: gym.Env) -> gym.Env:
        """Wrap `env` in the user's wrappers, then the codebook, and then the observation steps."""
        for wrapper in self.wrappers:
            env = wrapper.around(env)
        env = with_mask_in_info(env)

        if self.codebook is not None:
            env = CodebookActions(env, self.codebook)
        return preprocess_observations(env, self.observations)


class _NamedActions(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A wrapper that offers names from an enum or table of actions as `get_action_meanings`."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def get_action_meanings(self) -> list[str]:
        return list(action_names(self.env))


def preprocessed(env: gym.Env, preprocessing: Preprocessing | None) -> gym.Env:
    """Apply the preprocessing to a raw environment, so that an outside trainer can use it.

    Observation spaces that such trainers refuse are flattened, and any action names are offered as
    `get_action_meanings`. `MacroActions` goes on top of the result.
    """
    env = with_plain_spaces((preprocessing or Preprocessing()).apply(env))
    is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
    if is_discrete and action_names(env) != action_names(env, meanings_only=True):
        return _NamedActions(env)
    return env
