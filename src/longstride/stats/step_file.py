"""Read a CSV file with a row for each step, and work out which episode each step belongs to.

Trace files and demonstration files have this form. An episode is identified by its policy,
environment, epoch, seed and name. A file is refused if a column without a role suggests that
different episodes or tasks would be merged. `columns` explains the kinds and roles of columns.
"""

import functools
import itertools
import operator
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from longstride.errors import InputError, normalize_name
from longstride.stats.columns import ask_for_role, groups_runs, kind_of, words_of
from longstride.stats.csv_file import (
    CsvFile,
    HeaderRow,
    is_missing,
    is_number,
    label,
    number_reader,
)

# Roles, by their titles.
_TITLED = ("policy", "episode", "mode", "action", "reward", "env", "epoch")
ROLES = (*_TITLED, "seed", "ignore")
_NAMING = ("policy", "env", "epoch", "seed", "episode")  # the roles that identify an episode
_ALIASES = {"ep": "episode", "act": "action", "rew": "reward", "r": "reward"}
# Titles of columns that number the copies of a vector environment.
_COPIES = {"worker", "actor", "rank", "envidx", "envindex"}
# Words in the titles of columns whose value may change within an episode.
_MAY_CHANGE = {"level", "map", "world", "repeat", "attempt"}
_CLOCKS = {"t", "step", "timestep"}  # titles of columns that count an episode's steps
_MOST_TASKS = 1000  # A column with more values than this holds measurements, and not tasks.
_cached = functools.lru_cache(maxsize=2**16)  # Most cells repeat an earlier one.


class EpisodeGroup(NamedTuple):
    """The policy, environment and epoch of an episode. Each group is analysed on its own."""

    policy: str
    env: str
    epoch: int


class Steps(NamedTuple):
    """The contents of a file of steps, in the order of its rows."""

    groups: list[EpisodeGroup]  # the group of each episode
    episodes: np.ndarray  # the index of each step's episode
    # For each role that was read, such as "reward", each step's value.
    values: dict[str, np.ndarray]


def read_steps(
    file: CsvFile,
    required: Sequence[str],
    readers: Mapping[str, Callable[[str], int]],
    given: Mapping[str, str],
) -> Steps:
    """Read a CSV file with a row for each step, and return each step's episode and values.

    `required` lists the roles that the file must have columns for. `readers` maps a role, such as
    "action", to a function that converts its cells to integers. Rewards are read too, if the file
    has them. `given` maps column titles to the roles that the user gave them.
    """
    header = file.find_header(lambda titles: sum(_guess_role(title) != "" for title in titles))
    stated = file.roles(header, {role: role for role in _TITLED}, given, ROLES)
    roles = _with_guesses(header, stated)
    if missing := [role for role in required if role not in roles]:
        raise file.error(
            header.line,
            f"the header lacks {', '.join(missing)}. The file needs the columns "
            f"{', '.join(required)}. For one with another title, give --role TITLE={missing[0]}",
        )
    reward = {"reward": number_reader(header.delimiter, "reward")} if "reward" in roles else {}
    values: dict[str, array[Any]] = {
        role: array("d" if role == "reward" else "i") for role in (*readers, *reward)
    }
    fields = [
        (roles.index(role), _cached(read), values[role].append)
        for role, read in {**readers, **reward}.items()
    ]
    index, unused = _EpisodeIndex(header, roles, stated), _UnusedColumns(header, roles)
    episodes = array("i")

    def take(row: list[str], line: int) -> None:
        # An empty row or a repeated header fails at its first value, so nothing of it is stored.
        for i, read, store in fields:
            store(read(row[i]))
        episodes.append(episode := index.episode_of(row))
        if unused.codes or unused.clock is not None:
            unused.take(row, episode)

    file.read_rows(header, take)
    if not episodes:
        raise InputError(f"{file.path} has a header, but no steps.")
    groups = [group for group, *_ in index.numbers]
    steps = Steps(groups, np.asarray(episodes), {k: np.asarray(v) for k, v in values.items()})
    if doubt := unused.doubt(steps):
        raise file.error(header.line, doubt)
    return steps


def _guess_role(title: str) -> str:
    """Return the role that a column's title suggests, or "" if it suggests none."""
    word, kind = "".join(words_of(title)), kind_of(title)
    if {word, normalize_name(title)} & _COPIES:
        return "seed"
    if (role := _ALIASES.get(word, word.removesuffix("s"))) in _TITLED:
        return role
    return {"seed": "seed", "env": "env", "agent": "policy"}.get(kind, "")


def _with_guesses(header: HeaderRow, stated: list[str]) -> list[str]:
    """Return each column's role: the `stated` one, or else a guess from the column's title.

    A role that some column has already is not guessed again, except for `seed` and `env`.
    """
    roles = list(stated)
    for i, guess in enumerate(map(_guess_role, header.names)):
        if not roles[i] and (guess not in roles or guess == "seed" or guess == "env"):
            roles[i] = guess
    return roles


class _EpisodeIndex:
    """Numbers the episodes of a file in order of appearance, by the columns that identify them."""

    def __init__(self, header: HeaderRow, roles: list[str], stated: list[str]) -> None:
        indices = [i for i, role in enumerate(roles) if role in _NAMING]
        self.columns = [(header.names[i], roles[i], bool(stated[i])) for i in indices]
        self.numbers: dict[tuple[EpisodeGroup, str, str], int] = defaultdict(
            itertools.count().__next__
        )
        # Repeating an index makes the result a tuple even if there is only one column.
        self._cells_of = operator.itemgetter(*indices, indices[0])
        self._spellings: dict[tuple[str, ...], str] = {}
        self._number_of = _cached(self._number)
        self._last: tuple[str, ...] = ()
        self._episode = 0
        self._may_split = any(
            not is_stated and _MAY_CHANGE & {*words_of(title)}
            for title, _, is_stated in self.columns
        )

    def episode_of(self, row: list[str]) -> int:
        """Return the number of the episode that a row belongs to. Rows must come in order."""
        if (cells := self._cells_of(row)) != self._last:
            if self._may_split and self._last:
                self._refuse_split(cells)
            self._last, self._episode = cells, self._number_of(cells)
        return self._episode

    def _refuse_split(self, cells: tuple[str, ...]) -> None:
        """Raise ValueError if only a column such as `level`, whose role was guessed, has changed.

        Such a change may start a new episode or happen within one, so the user must say which.
        """
        changed = [c for c, a, b in zip(self.columns, cells, self._last, strict=False) if a != b]
        if all(not is_stated and _MAY_CHANGE & {*words_of(t)} for t, _, is_stated in changed):
            title, role, _ = changed[0]
            meanings = {"ignore": "if the episode goes on", role: "if another one starts"}
            raise ValueError(ask_for_role(title, "changes within an episode", **meanings))

    def _number(self, cells: tuple[str, ...]) -> int:
        """Return the number of the episode that these cells identify, which may be a new one."""
        parts = defaultdict(list)
        for (_, role, is_stated), cell in zip(self.columns, cells, strict=False):
            if is_stated or cell.strip() or role == "episode":
                parts[role].append(cell.strip())
        policy, env, epoch, seed, episode = (
            self._spellings.setdefault(
                (role, *(label(part, role) for part in parts[role])), " ".join(parts[role])
            )
            for role in _NAMING
        )
        if is_missing(episode) and not re.search(r"\d", episode):  # `failed 3` is a valid name.
            raise ValueError(f"the episode is missing: {episode!r}")
        if not re.fullmatch(r"\d{1,12}", whole := label(epoch or "1", "epoch")):
            raise ValueError(f"the epoch {epoch!r} is not a whole number")
        return self.numbers[EpisodeGroup(policy, env or "traces", int(whole)), seed, episode]


class _UnusedColumns:
    """Watches the columns without a role for signs that episodes or tasks would be merged."""

    def __init__(self, header: HeaderRow, roles: list[str]) -> None:
        self.titles = {i: title for i, title in enumerate(header.names) if not roles[i]}
        # For each column: an integer code for each distinct cell, and the code of each step.
        self.codes = {i: (dict[str, int](), array("H")) for i in self.titles}
        clocks = (i for i, title in self.titles.items() if "".join(words_of(title)) in _CLOCKS)
        self.clock = next(clocks, None)
        self._times: dict[int, float] = {}
        self._restarts = False

    def take(self, row: list[str], episode: int) -> None:
        """Record a row's cells, and note if the step counter goes back within its episode."""
        for i, (known, codes) in list(self.codes.items()):
            codes.append(known.setdefault(row[i] if i < len(row) else "", len(known)))
            if len(known) > _MOST_TASKS:
                del self.codes[i]
        if self.clock is not None and self.clock < len(row) and row[self.clock].isdecimal():
            time = int(row[self.clock])
            self._restarts |= time < self._times.get(episode, 0)
            self._times[episode] = time

    def doubt(self, steps: Steps) -> str | None:
        """Return a question for the user, if an unused column may tell tasks or runs apart.

        Ignoring such a column would pool episodes that don't belong together. `steps` holds the
        rows that were read, grouped into episodes. The question asks for the column's meaning, as
        `--role`.
        """
        meanings = {"env": "for tasks", "seed": "for runs", "ignore": "if it is neither"}
        for i, (known, codes) in self.codes.items():
            title, cells = self.titles[i], [cell.strip() for cell in known]
            if doubt := _pooling_doubt(title, cells, np.asarray(codes), steps):
                return ask_for_role(title, doubt, **meanings)
        if not self._restarts or self.clock is None:
            return None
        others = ", ".join(title for i, title in self.titles.items() if i != self.clock)
        return ask_for_role(
            self.titles[self.clock],
            "goes back within an episode. Sort the rows, or give the role env or seed to the "
            f"column that tells such episodes apart{f' ({others})' if others else ''}",
            ignore="if the rows are in order",
        )


def _pooling_doubt(title: str, cells: list[str], codes: np.ndarray, steps: Steps) -> str | None:
    """Return a phrase that says what ignoring a column would wrongly merge, or None if nothing.

    `cells` has the column's distinct values, and `codes` has an index into them for each step.
    """
    pairs = np.unique(steps.episodes.astype(np.int64) * len(cells) + codes)
    if len(pairs) > len(steps.groups):  # Some episode has several values in this column.
        # If the column names runs that were concatenated, it changes seldom, and only where the
        # episode's name changes too.
        changes, is_same_episode = np.diff(codes) != 0, np.diff(steps.episodes) == 0
        is_seldom = changes.sum() < len(pairs) <= len(codes) / 2
        is_joined = is_seldom and not (changes & is_same_episode).any()
        return "tells apart episodes that have the same name" if is_joined else None
    by_episode, kind = [cells[code] for code in pairs % len(cells)], kind_of(title)
    if kind in ("note", "score") or (kind == "row" and is_number(by_episode[0])):
        return None
    places, policies = [group[1:] for group in steps.groups], [g.policy for g in steps.groups]
    is_grouping = groups_runs(by_episode, places, policies)
    return f"sorts the episodes into groups, such as {by_episode[0]!r}" if is_grouping else None
