"""A generator function as the learner: its name, its keywords and its settings."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field

from longstride import plugins
from longstride.agents.settings import Settings
from longstride.envs.environment import Environment
from longstride.errors import InputError

OURS = ("score", "action_masks")  # Every other setting is a keyword of the function.
STOPPED_EARLY = "stopped early, after"  # The words of a failure that no comparison can go on from.


class OwnLearner(str):
    """The name of a user's trainer, which carries the function, since no import may find it."""

    function: Callable[..., Any]

    @property
    def keywords(self) -> dict[str, str] | None:
        """Return its further parameters by their lower-case names, or None if it takes any."""
        parameters = list(inspect.signature(self.function).parameters.values())
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return None
        return {each.name.lower(): each.name for each in parameters[3:]}


def own_learner(given: Any) -> OwnLearner:
    learner = OwnLearner(plugins.name_of(given).strip())
    learner.function = function = plugins.load(given, "learner")
    inner = inspect.unwrap(getattr(function, "func", function))
    is_generator = any(map(inspect.isgeneratorfunction, (function, inner, type(inner).__call__)))
    if not is_generator and "<lambda>" not in learner:  # which may return one
        raise InputError(
            f"The learner {learner} is no generator function. Have it yield its policy after each "
            "update, as in `yield model`."
        )
    return learner


class OwnSettings(Settings):
    family = "own"
    library = "own"
    raw_observations = True
    can_be_saved = False

    n_envs: int = 1  # of an evaluation. The function makes as many as it likes.
    function: Any
    keywords: dict[str, Any] = Field(default_factory=dict)

    def network_in_words(self, env: Environment) -> str:
        return "its own policy"

    def why_not_paced(self) -> str | None:
        return "it decides when to update"


def own_settings(learner: OwnLearner, given: Mapping[str, Any]) -> dict[str, Any]:
    names = learner.keywords or {}
    keywords = {names.get(key, key): value for key, value in given.items() if key not in OURS}
    try:
        inspect.signature(learner.function).bind(None, 0, 0, **keywords)
    except TypeError as error:
        raise InputError(
            f"The learner {learner} is called with make_env, steps and seed, and then with the "
            f"settings as keywords. That fails: {error}."
        ) from None
    ours = {key: given[key] for key in OURS if key in given}
    return ours | {"function": learner.function, "keywords": keywords}
