"""Read a `tune` folder of format 1 or 2, which raced one learner, in today's terms."""

import dataclasses
from collections import defaultdict

from longstride.runtime.folder import Run
from longstride.runtime.record import Rung, Standing, finished, score_by
from longstride.stats.intervals import mean_interval
from longstride.variant import FILE_NAME, origin_of

_BRACKETS = {"pilot": "plain", "settings": "plain", "search": "strides"}  # by a trial's role


def migrated(run: Run) -> Run:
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


def _rungs(run: Run) -> tuple[Rung, ...]:
    """Make a rung of the runs of each length."""
    scores: dict[int, dict[tuple[str, str], list]] = defaultdict(lambda: defaultdict(list))
    for each in finished(run.records):
        if bracket := _BRACKETS.get(each.labels.role):
            score = score_by(run.header.details["metric"], each)
            scores[each.labels.steps][each.labels.variant, bracket].append(score)
    return tuple(
        Rung(
            steps,
            tuple(
                Standing(name, bracket, mean_interval(own).mean, name == run.decisions.name)
                for (name, bracket), own in scores[steps].items()
            ),
        )
        for steps in sorted(scores)
    )
