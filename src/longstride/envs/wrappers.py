"""Users' wrappers, as `--wrapper` and the RL Zoo's `env_wrapper` name them."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from longstride import plugins
from longstride.errors import InputError
from longstride.inputs import parse_pairs

_FORMS = "Write module:Name, or with arguments module:Name:key=value,key=value."


@dataclass(frozen=True)
class Wrapper:
    code: str | Callable[..., gym.Env]  # `module:Name`, or the class or function itself
    args: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: Any) -> "Wrapper":
        """From code, from `module:Name:key=value`, or from the Zoo's `{module.Name: arguments}`."""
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
        """With its code in place of the code's name, which a worker may be unable to import."""
        if isinstance(self.code, str) and "<" in self.code:
            raise InputError(
                f"The wrapper {self.code} has no name to be found again by. Put it in a module, "
                "and give it as module:Name."
            )
        return Wrapper(plugins.load(self.code, "wrapper"), self.args)

    def around(self, env: gym.Env) -> gym.Env:
        wrap: Any = self.loaded().code
        try:
            wrapped = wrap(env, **self.args)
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
