"""Make recipes with macros mined from good episodes, of the race or of the user's demos.

To mine is to find the action sequences that would have saved the most decisions in those episodes.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from longstride.agents.trainer import RunConfig
from longstride.search.mining import is_memorised, mine
from longstride.tuning.portfolio import can_pace, time_limit_of
from longstride.tuning.recipe import Recipe
from longstride.variant import Variant

Episodes = Sequence[Sequence[int]]  # the primitive actions of each episode

_MACROS = 4  # the most macros that one recipe gets
_SHORT = 4  # the most steps of a short macro
_LONG, _LONGEST = 32, 256  # the range of the limit on a long macro's steps
_HOLDS_FROM = 3  # An action that repeats at least this often is written in the form LEFT*3.


def mined_recipes(
    for_short: Recipe, for_long: Recipe, plain: RunConfig, episodes: Episodes
) -> list[Recipe]:
    """Mine macros from `episodes`, and return up to two recipes that use them.

    The first is `for_short` with macros of up to 4 steps. The second is `for_long` with macros of
    up to an eighth of the time limit, kept between 32 and 256 steps. The macros replace any macros,
    repeat or durations that the recipe had. A macro that replays nearly a whole episode has only
    memorised the answer, and is left out. `plain` is the config of the recipes' learner.
    """
    if not plain.action_names:
        return []
    settings = {"pace": "step"} if can_pace(plain) else {}
    recipes: list[Recipe] = []
    long_limit = int(np.clip(time_limit_of(plain.env) / 8, _LONG, _LONGEST))
    for base, longest in ((for_short, _SHORT), (for_long, long_limit)):
        macros = [
            each for each in mine(episodes, _MACROS, longest) if not is_memorised(each, episodes)
        ]
        variant = dataclasses.replace(
            Variant(tuple(sorted(macros)), holds_from=_HOLDS_FROM),
            explorer=base.variant.explorer,
            settings={**base.variant.settings, **settings},
        )
        if macros and (recipe := base._replace(variant=variant)) not in recipes:
            recipes.append(recipe)
    return recipes
