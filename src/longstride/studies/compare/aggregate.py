"""Each variant over all environments."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from longstride.analysis.aggregate import across_tasks
from longstride.analysis.intervals import Estimate, present
from longstride.analysis.verdicts import is_tie
from longstride.studies.compare.rows import Comparison


@dataclasses.dataclass(frozen=True)
class Aggregate:
    """A variant over all environments, on each of which the worst run is 0 and the best is 1."""

    learner: str
    variant: str
    interquartile_mean: Estimate


def aggregate(
    results: Sequence[Comparison], macros_by_env: Mapping[str, Mapping[str, str]]
) -> tuple[Aggregate, ...]:
    by_env: dict[str, list[float]] = defaultdict(list)
    for row in results:
        by_env[row.env] += present(row.scores).tolist()
    if len(by_env) < 2:
        return ()
    tasks = defaultdict(list)
    for row in results:
        lowest, highest = min(by_env[row.env], default=0), max(by_env[row.env], default=0)
        spread = np.inf if is_tie(lowest, highest) else highest - lowest
        normalised = (present(row.scores) - lowest) / spread
        for name in dict.fromkeys([row.variant, *_shared_names(row, macros_by_env)]):
            tasks[row.learner, name].append(normalised)
    complete = {key: scores for key, scores in tasks.items() if len(scores) == len(by_env)}
    return tuple(Aggregate(*key, across_tasks(scores)) for key, scores in complete.items())


def _shared_names(row: Comparison, macros_by_env: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """A variant's names across tasks, where its macro has other actions in each."""
    macro, joint, explorer = row.variant.partition(" with ")
    for label, by_env in macros_by_env.items():
        if by_env.get(row.env) == macro:
            yield f"{label}{joint}{explorer}"
