"""Tell which environment each logged run is of, so that different tasks never become seeds."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from longstride.errors import InputError
from longstride.stats.log_formats import MONITOR
from longstride.stats.monitor_file import env_ids, names_evaluation, without_evaluations

_OR_POOL = "To take them all as one task, give --role env_id=ignore."


def tasks_of(variants: Mapping[str, Mapping[Path, Sequence[Path]]]) -> dict[Path, str]:
    """Return each run's environment, or an empty table where all runs are of one.

    `variants` has the files of each variant's runs. A run's Monitor files name its environment.
    Where they don't, an id in its path does, since the RL Zoo and CleanRL put one there.
    """
    logged = {run: _logged_id(run, own) for runs in variants.values() for run, own in runs.items()}
    # Paths also tell variants apart, as `mine-v2` does, so they count only within a variant.
    in_paths = [{_id_in(run) for run in runs if not logged[run]} for runs in variants.values()]
    if all(len(ids - {""}) < 2 for ids in (set(logged.values()), *in_paths)):
        return {}
    tasks = {run: env_id or _id_in(run) for run, env_id in logged.items()}
    listed = ", ".join(sorted(set(tasks.values()) - {""}))
    if unnamed := [run for run, task in tasks.items() if not task]:
        raise InputError(
            f"The runs are of {listed}, and {unnamed[0]} doesn't say of which. Narrow the "
            f"patterns. {_OR_POOL}"
        )
    for task in sorted(set(tasks.values())):
        having = [name for name, runs in variants.items() if task in map(tasks.get, runs)]
        if len(having) == 1 < len(variants):
            raise InputError(
                f"The runs are of {listed}, and only {having[0]} has runs of {task}. Narrow the "
                f"patterns. {_OR_POOL}"
            )
    return tasks


def _logged_id(run: Path, files: Sequence[Path]) -> str:
    """Return the id in a run's Monitor files, also where its scores come from another log."""
    monitors = [path for path in files if MONITOR.matches(path)]
    if not monitors and run.is_dir():
        below = MONITOR.files_under(run)
        monitors = [path for path in below if not names_evaluation(str(path.relative_to(run)))]
    elif not monitors:
        monitors = list(filter(MONITOR.matches, run.parent.iterdir()))
    ids = sorted({each for path in without_evaluations(monitors) for each in env_ids(path)})
    if len(ids) > 1:
        raise InputError(
            f"The Monitor files of {run} are of both {ids[0]} and {ids[1]}. Give each run a "
            f"folder of its own. {_OR_POOL}"
        )
    return ids[0] if ids else ""


def _id_in(run: Path) -> str:
    """Return the last Gymnasium id in a path, or "".

    >>> _id_in(Path("logs/ppo/CartPole-v1_3")), _id_in(Path("runs/Hopper-v4__sac__1__1700000000"))
    ('CartPole-v1', 'Hopper-v4')
    """
    ids = re.findall(r"[^_/]+-v\d+", run.as_posix())
    return ids[-1] if ids else ""
