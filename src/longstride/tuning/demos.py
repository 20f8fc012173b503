"""Read the demonstrations that a user gives `tune`: good episodes, from which macros are mined."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from longstride.errors import InputError, normalize_name
from longstride.macros.parsing import action_index
from longstride.stats.csv_file import label, open_csv
from longstride.stats.step_file import read_steps

MAX_BYTES = 256 * 2**20


def read_demos(
    demos: Any, names: Sequence[str], env: str, roles: Mapping[str, str] | None = None
) -> list[list[int]]:
    """Return the action indices of each demonstration episode.

    `demos` is the path of a CSV file, a list of actions for each episode, or None. `names` are the
    action names of the environment `env`, and `roles` says what ambiguous columns of the file are.
    If the file has rewards, only the better half of its episodes is returned, with the best first.
    """
    if isinstance(demos, str):
        return _read_file(Path(demos).expanduser(), names, env, roles or {})
    if roles:
        raise InputError("Roles are for the columns of a demo file, and none is given.")
    try:
        return [[action_index(action, names, env) for action in each] for each in demos or ()]
    except InputError as error:
        raise InputError(f"In the demos: {error}") from None


def _read_file(
    path: Path, names: Sequence[str], env: str, roles: Mapping[str, str]
) -> list[list[int]]:
    """Return the action indices of the better half of a CSV file's episodes.

    Those are the episodes whose return is at least their task's median. The best episodes come
    first. If the file has episodes of `env`, those of other environments are ignored.
    """

    def action_of(cell: str) -> int:
        text = cell.strip()
        return action_index(text if text in names else label(text, "action"), names, env)

    with open_csv(path, "demo file", MAX_BYTES) as file:
        steps = read_steps(file, ("episode", "action"), {"action": action_of}, roles)
    in_order = steps.values["action"][np.argsort(steps.episodes, kind="stable")]
    actions = np.split(in_order, np.bincount(steps.episodes).cumsum()[:-1])
    returns = np.bincount(steps.episodes, steps.values.get("reward", np.zeros(len(in_order))))
    tasks = defaultdict(list)
    for episode in np.argsort(-returns, kind="stable"):
        tasks[normalize_name(steps.groups[episode].env)].append(episode)
    # Returns can be compared only within a task, so each task's episodes are ranked on their own.
    rankings = (
        [tasks[normalize_name(env)]] if normalize_name(env) in tasks else list(tasks.values())
    )
    better_half = [
        (rank, episode)
        for ranked in rankings
        for rank, episode in enumerate(ranked)
        if returns[episode] >= returns[ranked[(len(ranked) - 1) // 2]]
    ]
    return [actions[episode].tolist() for _, episode in sorted(better_half)]
