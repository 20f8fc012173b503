"""Give verdicts on scores that were logged elsewhere, by reading them as a comparison."""

import dataclasses
import io
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from longstride.errors import InputError, unknown
from longstride.experiments.compare import result as compare
from longstride.experiments.compare.rows import place_of
from longstride.macros.parsing import NO_MACRO
from longstride.runtime.folder import Identity, Run, RunFolder
from longstride.runtime.record import Labels, Measures, Record
from longstride.stats.csv_file import CsvFile, is_lost, label
from longstride.stats.score_file import Score, read_score_file, read_scores
from longstride.studies.plan import Plan, Procedure
from longstride.studies.settings import Options, VerdictStudy

MAX_VARIANTS = 2000  # over all environments


def plan(study: VerdictStudy, options: Options) -> Plan:
    if isinstance(study.scores, str | os.PathLike):
        path = Path(study.scores).expanduser()
        scores = read_score_file(path, study.baseline, study.column, study.roles)
        subject, source = path.name, str(path.resolve())
    elif hasattr(study.scores, "to_csv"):  # a DataFrame
        frame: Any = study.scores
        text = io.StringIO(frame.to_csv(index=any(frame.index.names)))
        file, subject, source = CsvFile(Path("the table"), text), "the given scores", ""
        scores = read_scores(file, study.baseline, study.column, study.roles)
    elif study.roles:
        raise InputError("Roles are for the columns of a score file, and none is given.")
    else:
        scores, subject, source = _given_scores(study.scores), "the given scores", ""
    ordered = _baselines_first(scores, study.baseline)

    def procedure(folder: RunFolder) -> Procedure[None]:
        yield from ()

    fixed = {"kind": "verdict", "baseline": ordered[0].variant, "column": study.column}
    return Plan(
        name=f"verdict {Path(subject).stem}",
        study=study,
        identity=Identity(fixed if options.out else fixed | {"file": source}, {}),
        details={"subject": subject, "scores": ordered},
        runs=0,
        procedure=procedure,
        in_process=True,
    )


def _given_scores(given: Any) -> list[Score]:
    if not hasattr(given, "items"):
        raise InputError('Give the scores as a CSV file, or by name: {"plain": [1.2, 0.9], ...}.')
    scores = []
    for name, values in given.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"The scores of {name} must be a list, with one for each seed.")
        own = [Score("", "", str(name), str(i), _number(v, name)) for i, v in enumerate(values)]
        if not own:
            raise InputError(f"{name} has no scores.")
        scores += own
    return scores


def _number(value: Any, name: object) -> float | None:
    """Check a score and convert it to a float, or to None for a run without a score."""
    if is_lost(str(value)):
        return None
    if isinstance(value, str) or not hasattr(value, "__float__"):
        raise InputError(f"The score {value!r} of {name} is not a number.")
    if math.isinf(value):
        raise InputError(f"The score {value} of {name} is not a finite number.")
    return None if math.isnan(value) else float(value)


def _baselines_first(scores: list[Score], baseline: str) -> list[Score]:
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
    for place, own in places.items():
        if all(score.variant != baseline for score in own):
            raise InputError(f"The baseline {baseline} has no scores for {place_of(*place)}.")
    return [s for own in places.values() for s in sorted(own, key=lambda s: s.variant != baseline)]


def read(run: Run) -> compare.CompareResult:
    records = [_record(Score(*each)) for each in run.header.details["scores"]]
    result = compare.read(dataclasses.replace(run, records=records))
    warnings = []
    if lost := sum(record.measures.score is None for record in records):
        warnings.append(
            f"{lost} of {len(records)} runs have no score. The verdicts allow for those having "
            "been as bad as the worst."
        )
    return dataclasses.replace(result, warnings=tuple(warnings))


def _record(score: Score) -> Record:
    labels = Labels(
        "compare", score.env, score.learner, score.variant, macro=NO_MACRO, metric="score"
    )
    return Record("", labels, False, is_finished=True, measures=Measures(score.score))
