"""Read the demonstrations that users bring, to mine macros from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from longstride.errors import InputError, fold
from longstride.macros.parsing import action_index
from longstride.stats.csv_file import label, open_csv
from longstride.stats.step_file import read_steps

MAX_BYTES = 256 * 2**20


def read_demos(
    demos: Any, names: Sequence[str], env: str, roles: Mapping[str, str] | None = None
) -> list[list[int]]:
    """Return each episode's actions. Of a file with rewards, keep the better half, best first."""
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
        tasks[fold(steps.groups[episode].env)].append(episode)
    # Returns compare only within a task, and the tuned one needs no others.
    kept = [
        (rank, episode)
        for ranked in ([tasks[fold(env)]] if fold(env) in tasks else tasks.values())
        for rank, episode in enumerate(ranked)
        if returns[episode] >= returns[ranked[(len(ranked) - 1) // 2]]
    ]
    return [actions[episode].tolist() for _, episode in sorted(kept)]
