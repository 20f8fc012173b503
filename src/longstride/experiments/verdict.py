"""The `verdict` study, which compares scores from runs that were trained outside Longstride.

The scores come from CSV files, a DataFrame, folders of logs or lists of numbers. Nothing is
trained. The scores are stored in the run folder's header, and are then presented to `compare`'s
code as if they were the records of its trials.
"""

import dataclasses
import io
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from longstride.errors import InputError, unknown
from longstride.experiments.compare import report
from longstride.experiments.compare import result as compare
from longstride.experiments.compare.rows import place_of
from longstride.macros.parsing import NO_MACRO
from longstride.report.page import Page
from longstride.runtime.folder import Identity, RunFolder, StoredStudy
from longstride.runtime.record import Labels, Measures, Record
from longstride.stats.csv_file import CsvFile, is_missing, is_number, label
from longstride.stats.log_folders import read_logs
from longstride.stats.score_file import Score, read_score_files, read_scores
from longstride.studies.plan import Plan, Procedure
from longstride.studies.settings import Options, VerdictStudy

MAX_VARIANTS = 2000  # the limit on variants, summed over all environments and learners


def plan(study: VerdictStudy, options: Options) -> Plan:
    """Read and check the scores of a `verdict` study, and return a plan that runs no trials."""
    given = _parse_sources(study.scores)
    baseline, metric, notes = study.baseline, "score", list[str]()
    subject, source = "the given scores", ""
    if isinstance(given, list) or hasattr(given, "to_csv"):
        if baseline is None:
            raise InputError("Say which variant of the table to compare with, as --baseline NAME.")
        if isinstance(given, list):
            scores = read_score_files(given, baseline, study.column, study.roles)
            subject = given[0].name + f" and {len(given) - 1} more" * (len(given) > 1)
            source = ", ".join(str(each.resolve()) for each in given)
        else:  # A DataFrame is read as the CSV file that it would write.
            text = given.to_csv(index=any(given.index.names))
            file = CsvFile(Path("the table"), io.StringIO(text))
            scores = read_scores(file, baseline, study.column, study.roles)
    elif all(map(_paths, given.values())):
        if study.roles not in ({}, {"env_id": "ignore"}):
            raise InputError(
                "Logs take only the role env_id=ignore. The others are for score files."
            )
        patterns = {str(name): _paths(value) for name, value in given.items()}
        scores, metric, notes = read_logs(patterns, study.column, is_one_task=bool(study.roles))
        subject, source = "the logs", f"{patterns} in {Path.cwd()}"
    elif study.roles:
        raise InputError("Roles are for the columns of a score file, and none is given.")
    else:
        scores = _given_scores(given)
    ordered = _baselines_first(scores, baseline or scores[0].variant)

    def procedure(folder: RunFolder) -> Procedure[None]:
        yield from ()

    fixed = {"kind": "verdict", "baseline": ordered[0].variant, "column": study.column}
    return Plan(
        name=f"verdict {Path(subject).stem}",
        study=study,
        identity=Identity(fixed if options.out else fixed | {"file": source}, {}),
        details={"subject": subject, "scores": ordered, "metric": metric, "of_logs": notes},
        runs=0,
        procedure=procedure,
        in_process=True,
    )


def _parse_sources(given: Any) -> Any:
    """Interpret the `scores` argument, and return either a list of CSV paths or a mapping.

    Arguments of the form `NAME=PATH` become a mapping from each variant's name to its glob
    patterns. A mapping or a DataFrame is returned unchanged.
    """
    if hasattr(given, "items") and len(given):
        return given
    if not (paths := _paths(given)):
        raise InputError('Give the scores as CSV files, or by name: {"plain": [1.2, 0.9], ...}.')
    if "=" not in paths[0] or Path(paths[0]).expanduser().exists():
        return [Path(each).expanduser() for each in paths]
    patterns, name = defaultdict(list), ""
    for path in paths:
        # A path without a name belongs to the variant that was named last.
        if "=" in path and not Path(path).exists():
            name, _, path = (part.strip() for part in path.partition("="))
        if not (name and path):
            raise InputError("Give each variant as NAME=PATH, such as mine='logs/mine-*'.")
        patterns[name].append(path)
    return patterns


def _paths(value: Any) -> list[str]:
    """Return a path or a list of paths as a list of strings, or [] if `value` is anything else.

    Text such as "0.5" or "NaN" is a score and not a path, unless a file has that name.
    """
    values = value if isinstance(value, list | tuple) else [value]
    are_paths = all(isinstance(each, str | os.PathLike) for each in values)
    is_score = are_paths and any(
        is_number(str(v)) or is_missing(str(v)) for v in values if not Path(v).exists()
    )
    return list(map(str, values)) if are_paths and not is_score else []


def _given_scores(given: Mapping[Any, Any]) -> list[Score]:
    """Convert a mapping from variants' names to their scores into a `Score` for each run.

    A variant has a list with a score for each run, or an array of shape (runs, tasks) as in
    rliable.
    """
    scores, widths = [], set()
    for name, values in given.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"The scores of {name} must be a list, with one for each seed.")
        table = np.array(list(values), object)
        if not table.size or table.ndim > 2:
            fault = "an array with three axes" if table.size else "no scores"
            raise InputError(f"{name} has {fault}. Give a score for each run, or runs by tasks.")
        widths.add(table.shape[1:])
        for (run, *task), value in np.ndenumerate(table):
            env = f"task {task[0] + 1}" if task else ""
            scores.append(Score(env, "", str(name), str(run), _number(value, name)))
    if len(widths) > 1:
        raise InputError("The variants' arrays must have the same tasks, along their second axis.")
    return scores


def _number(value: Any, name: object) -> float | None:
    """Check a score and convert it to a float, or to None for a run without a score."""
    if is_missing(str(value)):
        return None
    if isinstance(value, str) or not hasattr(value, "__float__"):
        raise InputError(f"The score {value!r} of {name} is not a number.")
    if math.isinf(value):
        raise InputError(f"The score {value} of {name} is not a finite number.")
    return None if math.isnan(value) else float(value)


def _baselines_first(scores: list[Score], baseline: str) -> list[Score]:
    """Group the scores by environment and learner, with the baseline's first in each group.

    `compare` takes the first variant of a group as its baseline. A group without the baseline
    raises InputError.
    """
    names = list(dict.fromkeys(score.variant for score in scores))
    alike = [name for name in names if name.strip() and label(name, "") == label(baseline, "name")]
    if not alike:
        raise unknown("baseline", baseline, names)
    baseline = baseline if baseline in alike else alike[0]
    places = defaultdict(list)
    for score in scores:
        places[score.env, score.learner].append(score)
    if (count := len({score[:3] for score in scores})) > MAX_VARIANTS:
        raise InputError(f"There are {count:,} variants, over the limit of {MAX_VARIANTS:,}.")
    for place, group in places.items():
        if all(score.variant != baseline for score in group):
            raise InputError(f"The baseline {baseline} has no scores for {place_of(*place)}.")
    return [
        s for group in places.values() for s in sorted(group, key=lambda s: s.variant != baseline)
    ]


def read(run: StoredStudy) -> compare.CompareResult:
    """Build the result of a `verdict` study from the scores in its run folder."""
    run = _with_records(run)
    details, records, result = run.header.details, run.records, compare.read(run)
    warnings = list(details.get("of_logs", ()))
    if lost := sum(record.measures.score is None for record in records):
        warnings.append(
            f"{lost} of {len(records)} runs have no score. The verdicts allow for those having "
            "been as bad as the worst."
        )
    return dataclasses.replace(result, warnings=tuple(warnings))


def page(result: compare.CompareResult, run: StoredStudy) -> Page:
    """Build the report of a `verdict` study, which is that of a comparison."""
    return report.page(result, _with_records(run))


def _with_records(run: StoredStudy) -> StoredStudy:
    """Return the run with a made-up trial record for each score that its header stores."""
    details = run.header.details
    records = [_record(Score(*each), details.get("metric", "score")) for each in details["scores"]]
    return dataclasses.replace(run, records=records)


def _record(score: Score, metric: str) -> Record:
    """Return the record that a finished trial of `compare` with this score would have."""
    names = score.env, score.learner, score.variant
    labels = Labels("compare", *names, macro=NO_MACRO, metric=metric, steps=score.steps)
    measures = Measures(score.score, curve=score.curve)
    return Record("", labels, False, is_finished=True, measures=measures)
