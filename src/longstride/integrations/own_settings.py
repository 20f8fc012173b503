"""Accept a generator function of the user's as a learner, and check the settings given to it.

Such a function, the user's "own trainer", is called as `function(make_env, steps, seed,
**keywords)`. It trains on environments from `make_env()`, and yields its policy after each update.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field

from longstride import plugins
from longstride.agents.settings import Settings
from longstride.envs.environment import Environment
from longstride.errors import InputError

# The settings that Longstride uses itself. Every other one is passed to the function as a keyword.
RESERVED_SETTINGS = ("score", "action_masks")
# A study stops when a trial's error has these words, since unequal budgets can't be compared.
STOPPED_EARLY = "stopped early, after"


class OwnLearner(str):
    """The name of a user's trainer, as a string that also holds the function itself.

    The function is attached because it may be impossible to import by name, as a lambda is.
    """

    function: Callable[..., Any]

    @property
    def keywords(self) -> dict[str, str] | None:
        """Map the lower-case name of each parameter after `seed` to its spelling in the function.

        The result is None if the function has `**kwargs`, and so accepts any setting.
        """
        parameters = list(inspect.signature(self.function).parameters.values())
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return None
        return {each.name.lower(): each.name for each in parameters[3:]}


def own_learner(given: Any) -> OwnLearner:
    """Load a user's trainer from a function or a `module:name`, and check that it can yield."""
    learner = OwnLearner(plugins.name_of(given).strip())
    learner.function = function = plugins.load(given, "learner")
    inner = inspect.unwrap(getattr(function, "func", function))
    is_generator = any(map(inspect.isgeneratorfunction, (function, inner, type(inner).__call__)))
    if not is_generator and "<lambda>" not in learner:  # A lambda may return a generator.
        raise InputError(
            f"The learner {learner} is no generator function. Have it yield its policy after each "
            "update, as in `yield model`."
        )
    return learner


class OwnSettings(Settings):
    """The settings of a user's own trainer: the function, and the keywords to call it with."""

    family = "own"
    library = "own"
    raw_observations = True
    can_be_saved = False

    n_envs: int = 1  # Only evaluation uses this. The function makes its own environments.
    function: Any  # the user's generator function
    keywords: dict[str, Any] = Field(default_factory=dict)  # its arguments after the seed

    def network_in_words(self, env: Environment) -> str:
        return "its own policy"

    def why_not_paced(self) -> str | None:
        return "it decides when to update"


def own_settings(learner: OwnLearner, given: Mapping[str, Any]) -> dict[str, Any]:
    """Sort the settings that the user gave into the fields of `OwnSettings`.

    Settings that Longstride doesn't use itself go into `keywords`. An InputError is raised if the
    function's signature doesn't accept them.
    """
    names = learner.keywords or {}
    keywords = {
        names.get(key, key): value for key, value in given.items() if key not in RESERVED_SETTINGS
    }
    try:
        inspect.signature(learner.function).bind(None, 0, 0, **keywords)
    except TypeError as error:
        raise InputError(
            f"The learner {learner} is called with make_env, steps and seed, and then with the "
            f"settings as keywords. That fails: {error}."
        ) from None
    reserved = {key: given[key] for key in RESERVED_SETTINGS if key in given}
    return reserved | {"function": learner.function, "keywords": keywords}
