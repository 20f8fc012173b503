"""Mine macros from good episodes: the action sequences that would have saved the most decisions."""

from collections import Counter
from collections.abc import Sequence

from longstride.macros.parsing import Macro
from longstride.search.strategy import MIN_LENGTH

_MOST_STEPS = 20_000  # that are read
_TRIED_LENGTHS = (*range(MIN_LENGTH, 33), 48, 64)
_SHORTLIST = 3  # of each length
_NEARLY_ALL = 0.75  # of an episode


def mine(episodes: Sequence[Sequence[int]], count: int, longest: int) -> list[Macro]:
    """Return up to `count` macros, each the best addition to those before it.

    >>> mine([[0, 0, 1, 2, 0, 0, 1, 0, 0, 1]], 2, 8)
    [(0, 0, 1)]
    """
    pieces = _as_texts(episodes)
    found: list[Macro] = []
    while len(found) < count and (best := _best_stretch(pieces, longest)):
        found.append(tuple(map(ord, best)))
        pieces = [rest for piece in pieces for rest in piece.split(best) if len(rest) > 1]
    return found


def is_memorised(macro: Macro, episodes: Sequence[Sequence[int]]) -> bool:
    """Tell whether a macro plays all or nearly all of most of these episodes.

    It has then memorised the answer, which is no faster learning. A hold has memorised nothing.

    >>> [is_memorised(macro, [[2, 0, 1, 1]]) for macro in [(2, 0), (2, 0, 1), (2, 0, 1, 1, 0)]]
    [False, True, True]
    """
    text = "".join(map(chr, macro))
    played = ("".join(map(chr, each)) for each in episodes if len(each) > MIN_LENGTH)
    count = sum(
        text.startswith(each) or (text in each and len(text) >= _NEARLY_ALL * len(each))
        for each in played
    )
    return len(set(macro)) > 1 and 2 * count >= len(episodes) > 0


def _as_texts(episodes: Sequence[Sequence[int]]) -> list[str]:
    """Encode each episode as a string, one character an action, so that `str` can count."""
    texts, left = [], _MOST_STEPS
    for episode in episodes:
        if text := "".join(map(chr, episode[:left])):
            texts.append(text)
            left -= len(text)
    return texts


def _best_stretch(pieces: Sequence[str], longest: int) -> str | None:
    saved: dict[str, int] = {}
    for length in (each for each in _TRIED_LENGTHS if each <= longest):
        seen = Counter(p[i : i + length] for p in pieces for i in range(len(p) - length + 1))
        for stretch, _ in seen.most_common(_SHORTLIST):
            uses = sum(piece.count(stretch) for piece in pieces)  # without overlaps
            saved[stretch] = (uses - 1) * (length - 1)  # a single use is not a pattern
    best = max(saved, key=saved.__getitem__, default=None)
    return best if best and saved[best] else None
