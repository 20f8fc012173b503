"""The variants that `tune` chooses among: those it opens with, and those next to a good one."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from longstride.macros.parsing import Macro
from longstride.search.macro_surrogate import mutants
from longstride.search.strategy import MIN_LENGTH, SearchSpace

_REPEATS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_USUAL_HOLD = 32  # the longest, unless episodes are long
_LONGEST_HOLD = 256
_MOST_MACROS = 18  # in a set: as many as an Atari game has actions
_MUTATED_LENGTH = 12  # longer macros are only stretched
_MUTANTS = 3  # of each macro in a set


@dataclass(frozen=True)
class Candidate:
    """With its defaults, the plain agent."""

    macros: tuple[Macro, ...] = ()  # sorted
    repeat: int = 1
    is_paced: bool = False  # with pace=step
    explore: str | None = None

    @property
    def intricacy(self) -> int:
        """Roughly, the words that it takes to describe."""
        stretches = sum(len(list(itertools.groupby(macro))) for macro in self.macros)
        is_one_length = stretches == len(self.macros) and len({*map(len, self.macros)}) == 1
        words = 1 if is_one_length else stretches
        return words + (self.repeat > 1) + self.is_paced + 2 * bool(self.explore)

    @property
    def has_strides(self) -> bool:
        return bool(self.macros) or self.repeat > 1


PLAIN = Candidate()


@dataclass(frozen=True)
class VariantSpace:
    n_actions: int  # 0 where the learner keeps a Box, and so takes no macros
    episode_steps: float  # of the plain agent, as it starts
    can_pace: bool
    explorers: tuple[str, ...] = ()  # beside the plain agent's own; the first two open the search

    @property
    def longest(self) -> int:
        """The most steps in a hold or a macro: an eighth of an episode, where that is above 32."""
        return int(np.clip(self.episode_steps / 8, _USUAL_HOLD, _LONGEST_HOLD))

    @property
    def hold_lengths(self) -> list[int]:
        return [2**power for power in range(1, self.longest.bit_length())]

    def holds(self, length: int) -> list[Macro]:
        return [(action,) * length for action in range(min(self.n_actions, _MOST_MACROS))]

    def make(self, like: Candidate = PLAIN, **changes: object) -> Candidate:
        """In the one form that all candidates which train alike share."""
        asked = dataclasses.replace(like, **changes)  # type: ignore[arg-type]
        fitting = (each[: self.longest] for each in asked.macros if len(each) >= MIN_LENGTH)
        macros = tuple(sorted(list(dict.fromkeys(fitting))[:_MOST_MACROS]))
        repeat = 1 if macros else asked.repeat
        is_paced = asked.is_paced and self.can_pace and (bool(macros) or repeat > 1)
        return Candidate(macros, repeat, is_paced, asked.explore)


def opening(space: VariantSpace, mined: Sequence[Sequence[Macro]]) -> list[Candidate]:
    """One or two of each kind, far apart, and the likeliest first. `mined` are sets of macros."""
    paced = Candidate(is_paced=True)
    explorers = [space.make(explore=each) for each in space.explorers[:2]]
    if not space.n_actions:
        return [space.make(paced, repeat=repeat) for repeat in (4, 2, 8, 16)]
    candidates = [
        space.make(macros=space.holds(16)),
        *(space.make(paced, macros=each) for each in mined[:1]),
        space.make(paced, macros=space.holds(4)),
        space.make(paced, repeat=4),
        *explorers[:1],
        *(space.make(paced, macros=each) for each in mined[1:]),
        *(space.make(paced, macros=each[:1]) for each in mined[:1]),
        space.make(paced, repeat=2),
        space.make(paced, macros=space.holds(8)),
        *explorers[1:],
    ]
    if space.longest > _USUAL_HOLD:
        candidates.append(space.make(macros=space.holds(_USUAL_HOLD)))
    return [each for each in dict.fromkeys(candidates) if each != PLAIN]


def simple_candidates(space: VariantSpace, mined: Iterable[Macro]) -> Iterator[Candidate]:
    """Those that need no good one to start from."""
    sets = [[macro] for macro in mined]
    for length in space.hold_lengths if space.n_actions else ():
        sets += [space.holds(length), *([hold] for hold in space.holds(length))]
    for is_paced in (False, True):
        yield from (space.make(repeat=repeat, is_paced=is_paced) for repeat in _REPEATS)
        yield from (space.make(macros=macros, is_paced=is_paced) for macros in sets)
    yield from (space.make(explore=each) for each in space.explorers)


def neighbours(
    parent: Candidate,
    space: VariantSpace,
    usage: Sequence[float],
    pool: Sequence[Macro],
    rng: np.random.Generator,
) -> Iterator[Candidate]:
    """`usage` is how much the parent's agents came to use each of its macros, and `pool` has
    macros that may be added."""
    yield space.make(parent, is_paced=not parent.is_paced)
    yield from (space.make(parent, explore=each) for each in (None, *space.explorers))
    if not (macros := list(parent.macros)):
        return
    by_use = [macros[i] for i in np.argsort(np.negative(usage), kind="stable")]
    pruned = [by_use[:count] for count in range(1, len(by_use) + 1)]
    sets = list(pruned)
    for kept, factor in itertools.product(pruned, (0.5, 0.75, 1.5, 2)):
        sets.append([_stretched(macro, factor) for macro in kept])
    used = pruned[max(1, sum(share > np.mean(usage) / 2 for share in usage)) - 1]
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
    """With each stretch of one action made longer or shorter."""
    runs = ((action, len(list(same))) for action, same in itertools.groupby(macro))
    return tuple(a for a, count in runs for _ in range(max(1, round(count * factor))))
