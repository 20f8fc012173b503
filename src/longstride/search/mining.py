"""Mine macros from good episodes: the action sequences that would have saved the most decisions."""

from collections import Counter
from collections.abc import Sequence

from longstride.macros.parsing import Macro
from longstride.search.strategy import MIN_LENGTH

_MOST_STEPS = 20_000  # the most actions that are read from the episodes, in all
_TRIED_LENGTHS = (*range(MIN_LENGTH, 33), 48, 64)
_SHORTLIST = 3  # the number of most frequent sequences of each length that are scored
_NEARLY_ALL = 0.75  # A macro that covers this share of an episode has memorised the episode.


def mine(episodes: Sequence[Sequence[int]], count: int, longest: int) -> list[Macro]:
    """Return up to `count` action sequences that recur in the episodes, for use as macros.

    Each is the sequence of at most `longest` actions that would save the most decisions, once the
    occurrences of the sequences before it have been cut out.

    >>> mine([[0, 0, 1, 2, 0, 0, 1, 0, 0, 1]], 2, 8)
    [(0, 0, 1)]
    """
    pieces = _as_texts(episodes)
    macros: list[Macro] = []
    while len(macros) < count and (best := _best_sequence(pieces, longest)):
        macros.append(tuple(map(ord, best)))
        pieces = [rest for piece in pieces for rest in piece.split(best) if len(rest) > 1]
    return macros


def is_memorised(macro: Macro, episodes: Sequence[Sequence[int]]) -> bool:
    """Tell whether a macro plays all, or nearly all, of at least half of these episodes.

    Such a macro has memorised the solution, so its gain is not faster learning. A macro that only
    repeats one action never counts as memorised.

    >>> [is_memorised(macro, [[2, 0, 1, 1]]) for macro in [(2, 0), (2, 0, 1), (2, 0, 1, 1, 0)]]
    [False, True, True]
    """
    text = "".join(map(chr, macro))
    episode_texts = (
        "".join(map(chr, episode)) for episode in episodes if len(episode) > MIN_LENGTH
    )
    count = sum(
        text.startswith(episode) or (text in episode and len(text) >= _NEARLY_ALL * len(episode))
        for episode in episode_texts
    )
    return len(set(macro)) > 1 and 2 * count >= len(episodes) > 0


def _as_texts(episodes: Sequence[Sequence[int]]) -> list[str]:
    """Encode each episode as a string with one character per action, to count substrings."""
    texts, left = [], _MOST_STEPS
    for episode in episodes:
        if text := "".join(map(chr, episode[:left])):
            texts.append(text)
            left -= len(text)
    return texts


def _best_sequence(pieces: Sequence[str], longest: int) -> str | None:
    """Return the substring that would save the most decisions as a macro, if any recurs."""
    saved: dict[str, int] = {}
    for length in (each for each in _TRIED_LENGTHS if each <= longest):
        counts = Counter(p[i : i + length] for p in pieces for i in range(len(p) - length + 1))
        for sequence, _ in counts.most_common(_SHORTLIST):
            uses = sum(piece.count(sequence) for piece in pieces)  # without overlaps
            saved[sequence] = (uses - 1) * (length - 1)  # a single use is not a pattern
    best = max(saved, key=saved.__getitem__, default=None)
    return best if best and saved[best] else None
