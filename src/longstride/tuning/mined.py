"""Recipes whose macros are mined from good episodes: the race's own, or the user's demos."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from longstride.agents.trainer import RunConfig
from longstride.search.mining import is_memorised, mine
from longstride.tuning.portfolio import can_pace, time_limit_of
from longstride.tuning.recipe import Recipe
from longstride.variant import Variant

Episodes = Sequence[Sequence[int]]  # the primitive actions of each

_MACROS = 4  # in a set
_SHORT, _LONG, _LONGEST = 4, 32, 256  # steps of a macro
_HOLDS_FROM = 3  # steps, from which one action is written as LEFT*3


def mined_recipes(
    for_short: Recipe, for_long: Recipe, plain: RunConfig, episodes: Episodes
) -> list[Recipe]:
    """Give one recipe a set of short macros as its strides, and another a set of longer ones.

    The longer ones may last an eighth of an episode. A macro that has memorised the answer is left
    out.
    """
    if not plain.action_names:
        return []
    settings = {"pace": "step"} if can_pace(plain) else {}
    recipes: list[Recipe] = []
    long = int(np.clip(time_limit_of(plain.env) / 8, _LONG, _LONGEST))
    for like, longest in ((for_short, _SHORT), (for_long, long)):
        macros = [
            each for each in mine(episodes, _MACROS, longest) if not is_memorised(each, episodes)
        ]
        variant = dataclasses.replace(
            Variant(tuple(sorted(macros)), holds_from=_HOLDS_FROM),
            explorer=like.variant.explorer,
            settings={**like.variant.settings, **settings},
        )
        if macros and (recipe := like._replace(variant=variant)) not in recipes:
            recipes.append(recipe)
    return recipes
