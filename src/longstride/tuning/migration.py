"""Read the `tune` folders of formats 1 and 2, which tuned one learner and recorded no rungs."""

import dataclasses
from collections import defaultdict

from longstride.runtime.folder import StoredStudy
from longstride.runtime.record import Rung, Standing, finished, score_by
from longstride.stats.intervals import mean_interval
from longstride.variant import FILE_NAME, origin_of

# The bracket that a trial of those formats belongs in, by its role.
_BRACKETS = {"pilot": "plain", "settings": "plain", "search": "strides"}


def migrated(run: StoredStudy) -> StoredStudy:
    """Return a `tune` run with the details and decisions that formats 1 and 2 lack filled in.

    A run of a later format is returned as it is. Nothing on disk changes.
    """
    if run.header.format > 2:
        return run
    details, learner = run.header.details, run.header.identity.fixed["learner"]
    details = details | {
        "reward_threshold": None,
        "wrappings": {learner: details["wrapping"]},
        "givens": {learner: details.get("given")},
    }
    handed_over = run.folder.path / FILE_NAME
    defaults = [e for e in run.records if e.labels.role == "pilot"]
    decisions = dataclasses.replace(
        run.decisions,
        learner=learner,
        baseline_learner=learner,
        baseline_settings=run.decisions.settings,
        rungs=_rungs(run),
        default_trials=tuple(e.key for e in defaults if e.labels.steps == run.decisions.steps),
        agent=origin_of(handed_over).get("agent") if handed_over.exists() else None,
    )
    header = dataclasses.replace(run.header, details=details)
    return dataclasses.replace(run, header=header, decisions=decisions)


def _rungs(run: StoredStudy) -> tuple[Rung, ...]:
    """Reconstruct the rungs of an old run folder, by grouping its trials by their steps."""
    scores: dict[int, dict[tuple[str, str], list]] = defaultdict(lambda: defaultdict(list))
    for each in finished(run.records):
        if bracket := _BRACKETS.get(each.labels.role):
            score = score_by(run.header.details["metric"], each)
            scores[each.labels.steps][each.labels.variant, bracket].append(score)
    return tuple(
        Rung(
            steps,
            tuple(
                Standing(name, bracket, mean_interval(seed_scores).mean, name == run.decisions.name)
                for (name, bracket), seed_scores in scores[steps].items()
            ),
        )
        for steps in sorted(scores)
    )
