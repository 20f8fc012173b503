"""Prepare an environment: apply the user's wrappers, a codebook and an observation treatment.

Wrappers are named as `--wrapper` and the RL Zoo's `env_wrapper` name them.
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
    code: str | Callable[..., gym.Env]  # `module:Name`, or the class or function itself
    args: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: Any) -> "Wrapper":
        """Read a callable, `module:Name:key=value`, or the Zoo's `{module.Name: arguments}`."""
        if isinstance(given, Mapping) and len(given) == 1:
            [(name, args)] = given.items()
            if isinstance(args, Mapping):
                return cls(cls.parse(name).code, dict(args))
        if callable(given):
            return cls(given)
        found = isinstance(given, str) and re.fullmatch(
            r"([\w.]+)\s*[.:]\s*([\w<>.]+)(?::(.*=.*))?", given.strip()
        )
        if not found:
            raise InputError(f"{given!r} is not a wrapper. {_FORMS}")
        pairs = re.split(r",(?=\s*\w+\s*=)", found[3]) if found[3] else []
        return cls(f"{found[1]}:{found[2]}", parse_pairs(pairs))

    @property
    def name(self) -> str:
        return plugins.name_of(self.code)

    def to_json(self) -> str | dict[str, Any]:
        args = json.loads(json.dumps(dict(self.args), default=repr))
        return {self.name: args} if args else self.name

    def loaded(self) -> "Wrapper":
        """Return the wrapper with its code in place of a name that a worker may fail to import."""
        if isinstance(self.code, str) and "<" in self.code:
            raise InputError(
                f"The wrapper {self.code} has no name to be found again by. Put it in a module, "
                "and give it as module:Name."
            )
        return Wrapper(plugins.load(self.code, "wrapper"), self.args)

    def around(self, env: gym.Env) -> gym.Env:
        wrap: Any = self.loaded().code
        args = dict(self.args)
        if isinstance(args.get("shape"), list):  # Gymnasium wants a tuple, which files lack.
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
    """The changes made to an environment before training. The default makes none, and is false."""

    wrappers: tuple[Wrapper, ...] = ()  # the user's own, which come first
    codebook: Codebook | None = None
    observations: ObservationSteps = field(default_factory=ObservationSteps)

    def __bool__(self) -> bool:
        return self != Preprocessing()

    def to_json(self) -> dict[str, Any]:
        """Return the preparation as JSON data, leaving out the parts that change nothing."""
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
        """Read a stored preparation. A wrapper's code is not imported until it is applied."""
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
        for wrapper in self.wrappers:
            env = wrapper.around(env)
        env = with_mask_in_info(env)

        if self.codebook is not None:
            env = CodebookActions(env, self.codebook)
        return preprocess_observations(env, self.observations)


class _NamedActions(gym.Wrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def get_action_meanings(self) -> list[str]:
        return list(action_names(self.env))


def preprocessed(env: gym.Env, preprocessing: Preprocessing | None) -> gym.Env:
    """Prepare a raw environment for any trainer. `MacroActions` goes on top of the result."""
    env = with_plain_spaces((preprocessing or Preprocessing()).apply(env))
    is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
    if is_discrete and action_names(env) != action_names(env, meanings_only=True):
        return _NamedActions(env)
    return env
