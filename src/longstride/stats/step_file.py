"""Read a file with a row for each step, as traces and demos are, and tell its episodes apart."""

import functools
import itertools
import operator
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from longstride.errors import InputError, fold
from longstride.stats.columns import groups_runs, kind_of, question, words_of
from longstride.stats.csv_file import CsvFile, HeaderRow, is_lost, is_number, label, number_reader

_TITLED = ("policy", "episode", "mode", "action", "reward", "env", "epoch")
ROLES = (*_TITLED, "seed", "ignore")
_NAMING = ("policy", "env", "epoch", "seed", "episode")
_ALIASES = {"ep": "episode", "act": "action", "rew": "reward", "r": "reward"}
_COPIES = {"worker", "actor", "rank", "envidx", "envindex"}  # of a vector environment
_MAY_CHANGE = {"level", "map", "world", "repeat", "attempt"}  # within an episode
_CLOCKS = {"t", "step", "timestep"}
_MOST_TASKS = 1000  # A column with more values than this measures something.
_cached = functools.lru_cache(maxsize=2**16)  # most cells repeat an earlier one


class Group(NamedTuple):
    policy: str
    env: str
    epoch: int


class Steps(NamedTuple):
    groups: list[Group]  # of each episode
    episodes: np.ndarray  # the index of each step's episode
    values: dict[str, np.ndarray]  # of each step, by role


def read_steps(
    file: CsvFile,
    required: Sequence[str],
    readers: Mapping[str, Callable[[str], int]],
    given: Mapping[str, str],
) -> Steps:
    """Read the rewards, and the cells of each role in `readers`. `given` has the user's roles."""
    header = file.find_header(lambda titles: sum(_guess(title) != "" for title in titles))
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
    naming, others = _Naming(header, roles, stated), _Others(header, roles)
    episodes = array("i")

    def take(row: list[str], line: int) -> None:
        # An empty row or a repeated header fails at its first value, so nothing of it is stored.
        for i, read, store in fields:
            store(read(row[i]))
        episodes.append(episode := naming.episode_of(row))
        if others.codes or others.clock is not None:
            others.take(row, episode)

    file.read_rows(header, take)
    if not episodes:
        raise InputError(f"{file.path} has a header, but no steps.")
    groups = [group for group, *_ in naming.numbers]
    steps = Steps(groups, np.asarray(episodes), {k: np.asarray(v) for k, v in values.items()})
    if doubt := others.doubt(steps):
        raise file.error(header.line, doubt)
    return steps


def _guess(title: str) -> str:
    word, kind = "".join(words_of(title)), kind_of(title)
    if {word, fold(title)} & _COPIES:
        return "seed"
    if (role := _ALIASES.get(word, word.removesuffix("s"))) in _TITLED:
        return role
    return {"seed": "seed", "env": "env", "agent": "policy"}.get(kind, "")


def _with_guesses(header: HeaderRow, stated: list[str]) -> list[str]:
    """Give roles to the columns that have none. Only seeds and tasks can take several."""
    roles = list(stated)
    for i, guess in enumerate(map(_guess, header.names)):
        if not roles[i] and (guess not in roles or guess == "seed" or guess == "env"):
            roles[i] = guess
    return roles


class _Naming:
    """The columns that name an episode, and the number of each episode that they have named."""

    def __init__(self, header: HeaderRow, roles: list[str], stated: list[str]) -> None:
        places = [i for i, role in enumerate(roles) if role in _NAMING]
        self.columns = [(header.names[i], roles[i], bool(stated[i])) for i in places]
        self.numbers: dict[tuple[Group, str, str], int] = defaultdict(itertools.count().__next__)
        self._cells_of = operator.itemgetter(*places, places[0])  # a tuple, even of one column
        self._spellings: dict[tuple[str, ...], str] = {}
        self._number_of = _cached(self._number)
        self._last: tuple[str, ...] = ()
        self._episode = 0
        self._may_split = any(
            not is_stated and _MAY_CHANGE & {*words_of(title)}
            for title, _, is_stated in self.columns
        )

    def episode_of(self, row: list[str]) -> int:
        if (cells := self._cells_of(row)) != self._last:
            if self._may_split and self._last:
                self._refuse_split(cells)
            self._last, self._episode = cells, self._number_of(cells)
        return self._episode

    def _refuse_split(self, cells: tuple[str, ...]) -> None:
        changed = [c for c, a, b in zip(self.columns, cells, self._last, strict=False) if a != b]
        if all(not is_stated and _MAY_CHANGE & {*words_of(t)} for t, _, is_stated in changed):
            title, role, _ = changed[0]
            meanings = {"ignore": "if the episode goes on", role: "if another one starts"}
            raise ValueError(question(title, "changes within an episode", **meanings))

    def _number(self, cells: tuple[str, ...]) -> int:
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
        if is_lost(episode) and not re.search(r"\d", episode):  # `failed 3` is a name
            raise ValueError(f"the episode is missing: {episode!r}")
        if not re.fullmatch(r"\d{1,12}", whole := label(epoch or "1", "epoch")):
            raise ValueError(f"the epoch {epoch!r} is not a whole number")
        return self.numbers[Group(policy, env or "traces", int(whole)), seed, episode]


class _Others:
    """The columns without a role, which may show that episodes or tasks would be pooled."""

    def __init__(self, header: HeaderRow, roles: list[str]) -> None:
        self.titles = {i: title for i, title in enumerate(header.names) if not roles[i]}
        self.codes = {i: (dict[str, int](), array("H")) for i in self.titles}
        clocks = (i for i, title in self.titles.items() if "".join(words_of(title)) in _CLOCKS)
        self.clock = next(clocks, None)
        self._times: dict[int, float] = {}
        self._restarts = False

    def take(self, row: list[str], episode: int) -> None:
        for i, (known, codes) in list(self.codes.items()):
            codes.append(known.setdefault(row[i] if i < len(row) else "", len(known)))
            if len(known) > _MOST_TASKS:
                del self.codes[i]
        if self.clock is not None and self.clock < len(row) and row[self.clock].isdecimal():
            time = int(row[self.clock])
            self._restarts |= time < self._times.get(episode, 0)
            self._times[episode] = time

    def doubt(self, steps: Steps) -> str | None:
        """Return the question that the user must settle, if there is one."""
        meanings = {"env": "for tasks", "seed": "for runs", "ignore": "if it is neither"}
        for i, (known, codes) in self.codes.items():
            title, cells = self.titles[i], [cell.strip() for cell in known]
            if doubt := _pooling(title, cells, np.asarray(codes), steps):
                return question(title, doubt, **meanings)
        if not self._restarts or self.clock is None:
            return None
        others = ", ".join(title for i, title in self.titles.items() if i != self.clock)
        return question(
            self.titles[self.clock],
            "goes back within an episode. Sort the rows, or give the role env or seed to the "
            f"column that tells such episodes apart{f' ({others})' if others else ''}",
            ignore="if the rows are in order",
        )


def _pooling(title: str, cells: list[str], codes: np.ndarray, steps: Steps) -> str | None:
    """Say what would be pooled without a column, whose cell in each step is `cells[code]`."""
    pairs = np.unique(steps.episodes.astype(np.int64) * len(cells) + codes)
    if len(pairs) > len(steps.groups):
        # Runs that are laid end to end change it seldom, and never in the midst of an episode.
        changes, goes_on = np.diff(codes) != 0, np.diff(steps.episodes) == 0
        is_seldom = changes.sum() < len(pairs) <= len(codes) / 2
        is_joined = is_seldom and not (changes & goes_on).any()
        return "tells apart episodes that have the same name" if is_joined else None
    own, kind = [cells[code] for code in pairs % len(cells)], kind_of(title)
    if kind in ("note", "score") or (kind == "row" and is_number(own[0])):
        return None
    places, policies = [group[1:] for group in steps.groups], [g.policy for g in steps.groups]
    is_grouping = groups_runs(own, places, policies)
    return f"sorts the episodes into groups, such as {own[0]!r}" if is_grouping else None
