"""The variants that `tune` chooses among: those it opens with, and those next to a good one."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from longstride.agents.trainer import Training
from longstride.exploration.settings import NamedExplorer, parse_explorer
from longstride.learners import learner_kind
from longstride.macros.parsing import Macro
from longstride.search.strategy import MIN_LENGTH, SearchSpace
from longstride.search.surrogate import mutants
from longstride.variant import PLAIN, Variant, variant_table

_REPEATS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_USUAL_HOLD = 32  # the longest, unless episodes are long
_LONGEST_HOLD = 256
_MOST_MACROS = 18  # in a set: as many as an Atari game has actions
_MUTATED_LENGTH = 12  # longer macros are only stretched
_MUTANTS = 3  # of each macro in a set

PLAIN_NAME = "the plain agent"

_HOLDS_FROM = 3
_USUAL_SHARE = 0.1  # of explore steps

_PACED = {"pace": "step"}


@dataclass(frozen=True)
class VariantSpace:
    n_actions: int  # 0 where the learner keeps a Box, and so takes no macros
    episode_steps: float  # of the plain agent, as it starts
    can_pace: bool
    explorers: tuple[
        NamedExplorer, ...
    ] = ()  # beside the plain agent's own; the first two open the search

    @property
    def longest(self) -> int:
        """Return the most steps in a hold or macro: an eighth of an episode, from 32 to 256."""
        return int(np.clip(self.episode_steps / 8, _USUAL_HOLD, _LONGEST_HOLD))

    @property
    def hold_lengths(self) -> list[int]:
        return [2**power for power in range(1, self.longest.bit_length())]

    def holds(self, length: int) -> list[Macro]:
        return [(action,) * length for action in range(min(self.n_actions, _MOST_MACROS))]

    def make(
        self, like: Variant = PLAIN, *, is_paced: bool | None = None, **changes: Any
    ) -> Variant:
        """Change a variant, and put it in the canonical form that all which train alike share."""
        asked = dataclasses.replace(like, **changes)
        fitting = (each[: self.longest] for each in asked.macros if len(each) >= MIN_LENGTH)
        macros = tuple(sorted(list(dict.fromkeys(fitting))[:_MOST_MACROS]))
        repeat = 1 if macros else asked.repeat
        is_paced = paced(like) if is_paced is None else is_paced
        settings = _PACED if is_paced and self.can_pace and (macros or repeat > 1) else {}
        return Variant(macros, repeat, asked.explorer, settings, _HOLDS_FROM)


def space_of(plain: Training, episode_steps: float) -> VariantSpace:
    can_pace = "pace" not in plain.given and not plain.settings.why_not_paced()
    explorers = (parse_explorer(each, plain.action_names) for each in _explorers(plain))
    return VariantSpace(len(plain.action_names), episode_steps, can_pace, tuple(explorers))


def _explorers(plain: Training) -> list[str]:
    """List the explorers to try.

    None explores less than the plain agent, since that alone would raise its curve.
    """
    if not learner_kind(plain.learner).takes_explorer:
        return []
    usual = getattr(plain.settings, "exploration_final_eps", None) or _USUAL_SHARE
    more = min(3 * usual, (1 + usual) / 2)
    explorers = []
    for share in (f"{usual:.3g}", f"{more:.3g}"):
        explorers.append(f"ez-greedy:share={share}")
        explorers += [f"switching:share={share},duration={each}" for each in (15, 4, 50)]
        explorers.append(f"episodic:share={share}")
    explorers += [f"informed:rate={more / each:.3g},duration={each}" for each in (10, 30)]
    return [*explorers, f"monolithic:share={more:.3g}"]


def paced(variant: Variant) -> bool:
    return variant.settings.get("pace") == "step"


def complexity(variant: Variant) -> int:
    """Count, roughly, the words that it takes to describe a variant."""
    macros = variant.macros
    stretches = sum(len(list(itertools.groupby(macro))) for macro in macros)
    is_one_length = stretches == len(macros) and len({*map(len, macros)}) == 1
    words = 1 if is_one_length else stretches
    return words + (variant.repeat > 1) + paced(variant) + 2 * bool(variant.explorer)


def name_of(variant: Variant, action_names: Sequence[str]) -> str:
    words = variant.stride_words(action_names)
    if isinstance(written := variant_table(variant, action_names).get("macro"), str):
        words[0] = written  # which may be holds:16
    words += [variant.explorer.name] if variant.explorer else []
    words += [f"{key}={value}" for key, value in variant.settings.items()]
    return " with ".join(words) or PLAIN_NAME


def opening(space: VariantSpace, mined: Sequence[Sequence[Macro]]) -> list[Variant]:
    """Return the first variants to try: one or two of each kind, far apart, the likeliest first.

    `mined` holds sets of macros.
    """
    by_step = Variant(settings=_PACED)
    explorers = [space.make(explorer=each) for each in space.explorers[:2]]
    if not space.n_actions:
        return [space.make(by_step, repeat=repeat) for repeat in (4, 2, 8, 16)]
    candidates = [
        space.make(macros=space.holds(16)),
        *(space.make(by_step, macros=each) for each in mined[:1]),
        space.make(by_step, macros=space.holds(4)),
        space.make(by_step, repeat=4),
        *explorers[:1],
        *(space.make(by_step, macros=each) for each in mined[1:]),
        *(space.make(by_step, macros=each[:1]) for each in mined[:1]),
        space.make(by_step, repeat=2),
        space.make(by_step, macros=space.holds(8)),
        *explorers[1:],
    ]
    if space.longest > _USUAL_HOLD:
        candidates.append(space.make(macros=space.holds(_USUAL_HOLD)))
    return [each for each in dict.fromkeys(candidates) if each != PLAIN]


def simple_candidates(space: VariantSpace, mined: Iterable[Macro]) -> Iterator[Variant]:
    """Yield the variants that need no parent: repeats, holds, mined macros and explorers."""
    sets = [[macro] for macro in mined]
    for length in space.hold_lengths if space.n_actions else ():
        sets += [space.holds(length), *([hold] for hold in space.holds(length))]
    for is_paced in (False, True):
        yield from (space.make(repeat=repeat, is_paced=is_paced) for repeat in _REPEATS)
        yield from (space.make(macros=macros, is_paced=is_paced) for macros in sets)
    yield from (space.make(explorer=each) for each in space.explorers)


def neighbours(
    parent: Variant,
    space: VariantSpace,
    usage: Sequence[float],
    pool: Sequence[Macro],
    rng: np.random.Generator,
) -> Iterator[Variant]:
    """Yield the variants that are one change away from `parent`.

    `usage` is how much the parent's agents came to use each of its macros, and `pool` has macros
    that may be added.
    """
    yield space.make(parent, is_paced=not paced(parent))
    yield from (space.make(parent, explorer=each) for each in (None, *space.explorers))
    if not (macros := list(parent.macros)):
        return
    by_use = [macros[i] for i in np.argsort(np.negative(usage), kind="stable")]
    most_used = [by_use[:count] for count in range(1, len(by_use) + 1)]
    sets = list(most_used)
    for kept, factor in itertools.product(most_used, (0.5, 0.75, 1.5, 2)):
        sets.append([_stretched(macro, factor) for macro in kept])
    used = most_used[max(1, sum(share > np.mean(usage) / 2 for share in usage)) - 1]
    sets += [[macro, *kept] for macro in pool for kept in (used, by_use)]
    sets += [[*used, *(_stretched(macro, factor) for macro in used)] for factor in (0.25, 0.5, 2)]
    editable = SearchSpace(space.n_actions, _MUTATED_LENGTH)
    for macro in used:
        others = [other for other in used if other != macro]
        sets.append(others)
        if len(macro) <= _MUTATED_LENGTH:
            edits = itertools.islice(mutants([macro], editable, rng), _MUTANTS)
            sets += [[edit, *others] for edit in edits]
    yield from (space.make(parent, macros=each) for each in sets)


def _stretched(macro: Macro, factor: float) -> Macro:
    """Scale each stretch of one action in a macro by `factor`."""
    runs = ((action, len(list(same))) for action, same in itertools.groupby(macro))
    return tuple(a for a, count in runs for _ in range(max(1, round(count * factor))))


def kind_of(candidate: Variant, mined: Collection[Macro], from_demos: Collection[Macro]) -> str:
    """Name the kind of variant that the report groups a candidate under."""
    macros = candidate.macros
    if candidate.explorer:
        return "explorer with strides" if candidate.has_strides else "explorer"
    if not macros:
        return "repeat" if candidate.repeat > 1 else "plain"
    if all(macro in from_demos for macro in macros):
        return "mined from demos"
    if all(len(set(macro)) == 1 for macro in macros):
        return "holds"
    if all(macro in mined for macro in macros):
        return "mined macros"
    return "set of macros" if len(macros) > 1 else "one macro"
