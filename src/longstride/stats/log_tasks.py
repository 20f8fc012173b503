"""Find each logged run's environment, so that different tasks are never pooled as seeds."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from longstride.errors import InputError
from longstride.stats.log_formats import MONITOR
from longstride.stats.monitor_file import env_ids, names_evaluation, without_evaluations

_OR_POOL = "To take them all as one task, give --role env_id=ignore."


def tasks_of(variants: Mapping[str, Mapping[Path, Sequence[Path]]]) -> dict[Path, str]:
    """Return the id of each run's environment, or an empty dict if all runs seem to share one.

    `variants` has the log files of each run of each variant. The id comes from a run's Monitor
    files or else from its path, where the RL Zoo and CleanRL put one. If there are several
    environments, a run that names none raises InputError, and so does an environment that only one
    variant has.
    """
    logged = {
        run: _logged_id(run, files) for runs in variants.values() for run, files in runs.items()
    }
    # A path such as `mine-v2` may name a variant, so paths are only compared within a variant.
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
    """Return the environment id in a run's Monitor files, or "" if they give none.

    The Monitor files are looked up even if the run's scores come from another kind of log.
    """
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
    """Return the last Gymnasium id in a path, or "" if there is none.

    >>> _id_in(Path("logs/ppo/CartPole-v1_3")), _id_in(Path("runs/Hopper-v4__sac__1__1700000000"))
    ('CartPole-v1', 'Hopper-v4')
    """
    ids = re.findall(r"[^_/]+-v\d+", run.as_posix())
    return ids[-1] if ids else ""
