"""The variants that `tune` races: those that it opens with, and those next to a good one."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from longstride.agents.trainer import Training
from longstride.exploration.settings import NamedExplorer, parse_explorer
from longstride.learners import learner_kind
from longstride.macros.parsing import Macro
from longstride.search.mining import is_memorised, mine
from longstride.search.strategy import MIN_LENGTH
from longstride.variant import PLAIN, Variant, variant_table

PLAIN_NAME = "the plain agent"
Episodes = Sequence[Sequence[int]]  # the primitive actions of each

_USUAL_HOLD = 32  # the longest, unless episodes are long
_LONGEST_HOLD = 256
_MOST_MACROS = 18  # in a set: as many as an Atari game has actions
_MINED, _SHORT_LENGTH = 4, 4  # macros in a mined set, and the steps of those in the second set
_HOLDS_FROM = 3
_USUAL_SHARE = 0.1  # of explore steps
_USUAL_EPISODE = 1000  # steps, where an environment has no time limit that is known


@dataclass(frozen=True)
class VariantSpace:
    n_actions: int  # 0 where the learner keeps a Box, and so takes no macros
    episode_steps: int
    can_pace: bool
    explorers: tuple[NamedExplorer, ...] = ()
    novelty: float = 0.0  # a fitting bonus, or 0 where the learner takes none
    paces_durations: bool = False  # by itself

    @property
    def longest(self) -> int:
        """Return the most steps in a macro: an eighth of an episode, from 32 to 256."""
        return int(np.clip(self.episode_steps / 8, _USUAL_HOLD, _LONGEST_HOLD))

    def holds(self, length: int) -> list[Macro]:
        return [(action,) * length for action in range(min(self.n_actions, _MOST_MACROS))]

    def mined(self, episodes: Episodes) -> list[list[Macro]]:
        """Return a set of macros of any length, and one of short ones."""
        limits = (self.longest, _SHORT_LENGTH) if self.n_actions else ()
        sets = (mine(episodes, _MINED, longest) for longest in limits)
        honest = ([each for each in found if not is_memorised(each, episodes)] for found in sets)
        return list(filter(None, honest))

    def make(
        self,
        like: Variant = PLAIN,
        *,
        is_paced: bool = True,
        novelty: float | None = None,
        **changes: Any,
    ) -> Variant:
        """Change a variant, and put it in the one form that all which train alike share."""
        asked = dataclasses.replace(like, **changes)
        fitting = (each[: self.longest] for each in asked.macros if len(each) >= MIN_LENGTH)
        macros = tuple(sorted(list(dict.fromkeys(fitting))[:_MOST_MACROS]))
        durations = min(asked.durations, self.longest)
        repeat = 1 if macros or durations > 1 else min(asked.repeat, _USUAL_HOLD)
        made = Variant(macros, repeat, asked.explorer, {}, _HOLDS_FROM, durations)
        bonus = like.settings.get("novelty", 0.0) if novelty is None else novelty
        needs_pace = made.has_strides and not (durations > 1 and self.paces_durations)
        settings = {"pace": "step"} if is_paced and self.can_pace and needs_pace else {}
        bonuses = {"novelty": float(f"{bonus:.1g}")} if bonus else {}
        return dataclasses.replace(made, settings=settings | bonuses)


def space_of(plain: Training) -> VariantSpace:
    """The novelty of a whole episode is worth a quarter of a goal of 1, or of the usual rewards.

    With much more, an agent would rather wander than finish.
    """
    env, settings = plain.env, plain.settings
    steps = env.args.get("max_episode_steps") or env.time_limit or _USUAL_EPISODE
    is_ours = settings.library == "longstride"
    takes_novelty = is_ours and "novelty" not in plain.given
    return VariantSpace(
        len(plain.action_names),
        _USUAL_EPISODE if env.family == "atari" else steps,
        can_pace="pace" not in plain.given and not settings.why_not_paced(),
        explorers=tuple(parse_explorer(each, plain.action_names) for each in _explorers(plain)),
        novelty=max(1 / steps, env.usual_reward) / 4 if takes_novelty else 0.0,
        paces_durations=is_ours,
    )


def _explorers(plain: Training) -> list[str]:
    """None explores less than the plain agent, since that alone would raise its training curve."""
    if plain.settings.takes_persistent_noise:
        return ["persistent", "persistent:duration=[1,2,4,8]"]
    if not learner_kind(plain.learner).takes_explorer:
        return []
    usual = plain.settings.final_explore_share or _USUAL_SHARE
    more = min(3 * usual, (1 + usual) / 2)
    return [
        f"ez-greedy:share={usual:.3g}",
        f"switching:mode=novelty,share={more:.3g}",
        f"switching:share={usual:.3g}",
        f"ez-greedy:share={more:.3g}",
        f"informed:rate={more / 10:.3g}",
    ]


def opening(space: VariantSpace, demos: Episodes) -> list[Variant]:
    """Return variants of every kind, far apart, with the likeliest first."""
    make = space.make
    explorers = [make(explorer=each) for each in space.explorers]
    candidates = [
        *(make(macros=each) for each in space.mined(demos)),
        make(durations=32),
        make(novelty=space.novelty),
        *explorers[:1],
        make(macros=space.holds(4)),
        make(repeat=2),
        make(durations=8),
        make(macros=space.holds(16), is_paced=False),
        *explorers[1:2],
        make(repeat=4),
        make(macros=space.holds(8)),
        make(novelty=5 * space.novelty),
        make(repeat=8),
        *explorers[2:],
        make(durations=space.longest),
        make(repeat=16),
    ]
    return [each for each in dict.fromkeys(candidates) if each != PLAIN]


def neighbours(
    leader: Variant, second: Variant, space: VariantSpace, usage: Sequence[float]
) -> Iterator[Variant]:
    """Yield variants that are one change from the leader. `usage` is of each of its macros."""
    strides = leader if leader.has_strides else second
    yield space.make(
        strides,
        is_paced=paced(strides),
        explorer=leader.explorer or second.explorer,
        novelty=leader.settings.get("novelty") or second.settings.get("novelty"),
    )
    used = [m for m, share in zip(leader.macros, usage, strict=False) if 2 * share > np.mean(usage)]
    yield space.make(leader, is_paced=paced(leader), macros=used)
    for factor in (2, 0.5):
        counts = {"repeat": leader.repeat, "durations": leader.durations}
        yield space.make(
            leader,
            is_paced=paced(leader),
            macros=[_stretched(macro, factor) for macro in used],
            novelty=leader.settings.get("novelty", 0) * factor**2,
            **{name: int(count * factor) for name, count in counts.items() if count > 1},
        )
    if leader.durations == 1:  # which are always paced
        yield space.make(leader, is_paced=not paced(leader))


def _stretched(macro: Macro, factor: float) -> Macro:
    """Scale each stretch of one action in a macro by `factor`."""
    runs = ((action, len(list(same))) for action, same in itertools.groupby(macro))
    return tuple(a for a, count in runs for _ in range(max(1, round(count * factor))))


def paced(variant: Variant) -> bool:
    return variant.settings.get("pace") == "step"


def complexity(variant: Variant) -> int:
    """Count, roughly, the words that it takes to describe a variant."""
    macros = variant.macros
    stretches = sum(len(list(itertools.groupby(macro))) for macro in macros)
    is_one_length = stretches == len(macros) and len({*map(len, macros)}) == 1
    words = 1 if is_one_length else stretches
    strides = words + (variant.repeat > 1) + (variant.durations > 1)
    return strides + len(variant.settings) + 2 * bool(variant.explorer)


def name_of(variant: Variant, action_names: Sequence[str]) -> str:
    words = variant.stride_words(action_names)
    if isinstance(written := variant_table(variant, action_names).get("macro"), str):
        words[0] = written  # which may be holds:16
    words += [variant.explorer.name] if variant.explorer else []
    words += [f"{key}={value}" for key, value in variant.settings.items()]
    return " with ".join(words) or PLAIN_NAME


def kind_of(variant: Variant, from_demos: Collection[Macro]) -> str:
    """Name the kind of variant that the report groups a candidate under."""
    macros = variant.macros
    are_holds = all(len(set(macro)) == 1 for macro in macros)
    of_macros = "holds" if are_holds else "mined macros"
    kinds = {
        "mined from demos" if set(macros) <= set(from_demos) else of_macros: macros,
        "repeat": variant.repeat > 1,
        "durations": variant.durations > 1,
        "explorer": variant.explorer,
        "novelty": "novelty" in variant.settings,
    }
    return " and ".join(kind for kind, applies in kinds.items() if applies) or "plain"
