"""Logged scores, read as a comparison."""

import dataclasses

from longstride.analysis.score_file import Score
from longstride.macros.parsing import NO_MACRO
from longstride.studies.compare import result as compare
from longstride.trials.folder import Run
from longstride.trials.record import Labels, Measures, Record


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
