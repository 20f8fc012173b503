"""Race settings and variants by successive halving: many short heats, and then a few finalists.

One run is too noisy to choose by, so a heat only decides who gets more. Every entry's n-th run has
the same seed, which takes some luck out of the comparison.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from longstride.runtime.record import Record, score_by
from longstride.search.mining import is_memorised
from longstride.stats.intervals import present
from longstride.stats.verdicts import is_tie
from longstride.tuning.candidates import VariantSpace, complexity, neighbours
from longstride.tuning.old_portfolio import Changes
from longstride.variant import PLAIN, Variant

HEATS, FINALS, SEEDS = 14, 12, 2  # runs of each round, and those of each finalist
_MOST_SETTINGS = 5
_NEGLIGIBLE = 0.01  # of what the best entry has learnt


class Entry(NamedTuple):
    changes: tuple[tuple[str, object], ...] = ()  # to the plain agent's settings
    variant: Variant = PLAIN


DEFAULTS = Entry()


def heat_entries(
    settings: Sequence[Changes], variants: Sequence[Variant], count: int
) -> list[Entry]:
    """Return the defaults, and then variants and settings in turn."""
    pairs = itertools.zip_longest(
        [Entry(variant=each) for each in variants],
        [Entry(tuple(each.items())) for each in settings[:_MOST_SETTINGS]],
    )
    return [DEFAULTS, *(entry for pair in pairs for entry in pair if entry is not None)][:count]


@dataclass
class Race:
    metric: str
    space: VariantSpace
    heats: dict[Entry, Record] = field(default_factory=dict)
    runs: dict[Entry, list[Record]] = field(default_factory=lambda: defaultdict(list))  # whole ones

    def finalists(self, variants: Sequence[Variant]) -> list[Entry]:
        """Return the entries for the finals, with the most needed first.

        They are the defaults, the best settings, and with those the best variants and the macros
        of the best episodes. `variants` stand in where there were no heats.
        """
        tuned = next(iter(self._qualifiers(e for e in self.heats if e.variant == PLAIN)), DEFAULTS)
        best = [e.variant for e in self._qualifiers(e for e in self.heats if e.variant != PLAIN)]
        best = best or list(variants)
        mined = self._mined(self.heats.values())
        order = dict.fromkeys([*best[:1], *mined[:1], *best[1:2], *mined[1:], *best[2:]])
        first, *others = [Entry(tuned.changes, each) for each in order] or [DEFAULTS]
        return list(dict.fromkeys([DEFAULTS, first, tuned, *others]))

    def challengers(self, settings: Sequence[Changes], variants: Sequence[Variant]) -> list[Entry]:
        """Return the runs of a further round: one for each leader, and two for each newcomer."""
        changes, leaders = self._best_plain().changes, self._ranked(lambda e: e.variant != PLAIN)
        near: list[Variant] = []
        if leaders:
            first, second = leaders[0], [*leaders, DEFAULTS][1]
            usage = np.mean([e.measures.macro_usage for e in self.runs[first] if not e.error], 0)
            near = self._mined(self.runs[first])[:1]
            near += neighbours(first.variant, second.variant, self.space, usage.tolist())
        in_heats = [e.variant for e in self._qualifiers(self.heats)]
        tried = {PLAIN, *(entry.variant for entry in self.runs)}
        new = [
            Entry(changes, v)
            for v in dict.fromkeys([*near, *in_heats, *variants])
            if v not in tried
        ]
        plain = [*self._qualifiers(e for e in self.heats if e.variant == PLAIN)]
        plain += [Entry(tuple(each.items())) for each in settings]
        untried = [entry for entry in plain if entry not in self.runs]
        return [*leaders[:1], Entry(changes), *[*new[:2], *untried[:1]] * SEEDS]

    def winner(self) -> Entry:
        """Return the best settings, and the simplest variant that is as good as the best."""
        plain, ranked = self._best_plain(), self._ranked(lambda entry: entry.variant != PLAIN)
        if not ranked:
            return plain
        # A variant is judged beside the plain agent that has the same settings, where that ran.
        rival = Entry(ranked[0].changes) if Entry(ranked[0].changes) in self.runs else plain
        return Entry(plain.changes, self._simplest([rival, *ranked]).variant)

    def _best_plain(self) -> Entry:
        return self._simplest(self._ranked(lambda entry: entry.variant == PLAIN) or [DEFAULTS])

    def _simplest(self, entries: Sequence[Entry]) -> Entry:
        best = max(entries, key=self._mean)
        start = present(each.measures.untrained_return for each in self.runs.get(best, ()))
        top = self._mean(best)
        enough = top - (_NEGLIGIBLE * max(top - start.mean(), 0) if len(start) else 0)
        near = [e for e in entries if self._mean(e) >= enough or is_tie(self._mean(e), top)]
        return min(near, key=lambda entry: (complexity(entry.variant), bool(entry.changes)))

    def _ranked(self, is_wanted: Callable[[Entry], bool]) -> list[Entry]:
        """Leave out an entry without a score, and one whose macro has memorised the answer."""

        def is_sound(entry: Entry) -> bool:
            played = (each.measures.best_episodes for each in self.runs[entry])
            pairs = itertools.product(entry.variant.macros, played)
            return self._mean(entry) > -math.inf and not any(itertools.starmap(is_memorised, pairs))

        return sorted(filter(is_sound, filter(is_wanted, self.runs)), key=lambda e: -self._mean(e))

    def _mean(self, entry: Entry) -> float:
        scores = present(score_by(self.metric, each) for each in self.runs.get(entry, ()))
        return statistics.fmean(scores) if len(scores) else -math.inf

    def _qualifiers(self, entries: Iterable[Entry]) -> list[Entry]:
        """Rank heats by their score and by their end in turn, so that a slow start is not out.

        Where deployed agents tie, as when none has learnt yet, their training decides.
        """
        scored = [entry for entry in entries if self.heats[entry].measures.score is not None]
        by_score = sorted(scored, key=lambda e: self._standing(self.heats[e]), reverse=True)
        by_end = sorted(by_score, key=lambda entry: -_end_of(self.heats[entry]))
        return list(dict.fromkeys(itertools.chain(*zip(by_score, by_end, strict=True))))

    def _standing(self, record: Record) -> tuple[float, float]:
        in_training = present(record.measures.training_curve)
        score = score_by(self.metric, record)
        return -math.inf if score is None else score, in_training[-1] if len(in_training) else 0

    def _mined(self, records: Iterable[Record]) -> list[Variant]:
        best = sorted(records, key=self._standing, reverse=True)
        episodes = [each.measures.best_episodes for each in best if each.measures.best_episodes]
        sets = self.space.mined([episode for own in episodes[:2] for episode in own])
        return [self.space.make(macros=each) for each in sets]


def _end_of(record: Record) -> float:
    """Return the mean of the last third of a run's curve."""
    curve = present(record.measures.curve)
    return float(curve[-math.ceil(len(curve) / 3) :].mean())
