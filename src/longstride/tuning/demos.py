"""Read the demonstrations that users bring, to mine macros from."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from longstride.errors import InputError
from longstride.macros.parsing import action_index
from longstride.stats.csv_file import label, number_reader, open_csv

MAX_BYTES = 256 * 2**20
_NAMING = ("episode", "policy", "env", "epoch")


def read_demos(demos: Any, names: Sequence[str], env: str) -> list[list[int]]:
    """Return each episode's actions. Of a file with rewards, keep the better half, best first."""
    if isinstance(demos, str):
        return _read_file(Path(demos).expanduser(), names, env)
    try:
        return [[action_index(action, names, env) for action in each] for each in demos or ()]
    except InputError as error:
        raise InputError(f"In the demos: {error}") from None


def _read_file(path: Path, names: Sequence[str], env: str) -> list[list[int]]:
    actions: dict[tuple[str, ...], list[int]] = defaultdict(list)
    returns: dict[tuple[str, ...], float] = defaultdict(float)
    spelled = functools.lru_cache(maxsize=2**16)(label)

    @functools.cache
    def action_of(cell: str) -> int:
        text = cell.strip()
        return action_index(text if text in names else label(text, "action"), names, env)

    with open_csv(path, "demo file", MAX_BYTES) as file:
        header = file.find_header(("episode", "action"), (*_NAMING, "reward"))
        if header.missing:
            lacking = ", ".join(header.missing)
            cause = f"the header lacks {lacking}. Demos have the columns episode and action"
            raise file.error(header.line, cause)
        at, reward_of = header.titles.index, number_reader(header.delimiter, "reward")
        naming = [(at(name), name) for name in _NAMING if name in header.titles]
        action_at, reward_at = at("action"), at("reward") if "reward" in header.titles else None

        def take(row: list[str]) -> None:
            episode = tuple(spelled(row[i], name) for i, name in naming)
            reward = 0.0 if reward_at is None else reward_of(row[reward_at])
            action = action_of(row[action_at])
            actions[episode].append(action)
            returns[episode] += reward

        file.read_rows(header, take)
    if not actions:
        raise InputError(f"{path} has a header, but no steps.")
    ranked = sorted(actions, key=lambda episode: -returns[episode])
    median = returns[ranked[(len(ranked) - 1) // 2]]
    return [actions[episode] for episode in ranked if returns[episode] >= median]
