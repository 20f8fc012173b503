"""Train one agent for a given wall time.

Schedules need to know how many steps a run will have, and that is only known once the run has been
timed. So the run is trained in a few stretches, and each stretch plans the total anew from the
speed of the one before. Each stretch is an ordinary trial. The planned steps are stored through the
`Clock`, so that a resumed study asks for the same trials.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from longstride.agents.trainer import RunConfig
from longstride.errors import InputError
from longstride.report.wording import time_in_words
from longstride.runtime.record import Record
from longstride.runtime.training import RunSpec
from longstride.runtime.trial import Trial
from longstride.studies.clock import OVERHEAD_SECONDS, Clock, seconds_per_step
from longstride.studies.costs import learning_seconds, stepping_seconds
from longstride.studies.plan import Procedure, stop_if_all_failed

_SHARES = (0.1, 0.4, 0.7, 1.0)  # the share of the remaining steps that each stretch trains
STRETCHES = len(_SHARES)
_MIN_EVALUATION_EPISODES = 7  # the fewest episodes in the evaluation after the last stretch
_EVALUATION_SHARE = 0.08  # the evaluation's steps, as a share of the steps of training


def steps_in_time(config: RunConfig, seconds: float) -> int:
    """Estimate how many steps a run can train in `seconds`, leaving time for its evaluation.

    This raises an InputError if the time is too short for even a few episodes.
    """
    stepping = stepping_seconds(config)
    episode = config.env.episode_steps * stepping
    if (needed := (_MIN_EVALUATION_EPISODES + 1) * episode) > max(seconds, OVERHEAD_SECONDS):
        raise InputError(
            f"An episode of {config.env.name} takes about {time_in_words(episode)}, so "
            f"{time_in_words(seconds)} is too short to train for one and to score the agent. Give "
            f"--time {math.ceil(2 * needed / 60)}m or more."
        )
    left = seconds - OVERHEAD_SECONDS - _MIN_EVALUATION_EPISODES * episode
    return max(config.settings.n_envs, int(left / (stepping + learning_seconds(config))))


def train_in_time(
    spec: RunSpec,
    done: int,
    most_steps: float,
    clock: Clock,
    trial_of: Callable[[RunSpec], Trial],
) -> Procedure[tuple[RunSpec, Record]]:
    """Train an agent in stretches until the clock runs out, and return the last spec and record.

    This is part of a study's procedure: it yields trials, and is sent their records. `done` is the
    steps that the agent has already trained, `most_steps` limits the total, and `trial_of` labels a
    spec as a trial.

    The user's own trainer can't continue from a saved state. So it is timed on one short run, and
    then trained again from the start.
    """
    config, settings = spec.config, spec.config.settings
    stepping, episode_length = stepping_seconds(config), float(config.env.episode_steps)
    step_seconds, origin, episodes = stepping + learning_seconds(config), spec.origin, 0
    for number, share in enumerate(_SHARES if settings.can_be_saved else (_SHARES[0], 1)):
        evaluation_steps = max(
            _MIN_EVALUATION_EPISODES * episode_length,
            _EVALUATION_SHARE * (done + clock.left / step_seconds),
        )
        fitting = clock.decide(
            f"stretch {number}", (clock.left - evaluation_steps * stepping) / step_seconds
        )
        total = int(min(done + max(fitting, settings.n_envs), most_steps))
        # A stretch that ends in the warm-up would tell nothing of the time that learning takes.
        pause = max(done + math.ceil(share * (total - done)), 2 * settings.warm_up_steps)
        if share == 1 or pause >= total or total <= done:
            break
        if settings.can_be_saved:
            stretch = _with_steps(spec, total, pause=pause, origin=origin, epochs=0)
        else:
            stretch = _with_steps(spec, pause)
        stop_if_all_failed(records := (yield [trial_of(stretch)]))
        measures = records[0].measures
        step_seconds = seconds_per_step(measures)
        if ended := (measures.episodes or 0) - episodes:
            episode_length = measures.own_steps / ended
        if settings.can_be_saved:
            spent = measures.decisions if settings.step_unit == "decision" else measures.env_steps
            origin, done, episodes = stretch, spent or 0, measures.episodes or 0
    last = _with_steps(spec, total, origin=origin)
    stop_if_all_failed(records := (yield [trial_of(last)]))
    return last, records[0]


def _with_steps(spec: RunSpec, steps: int, **changes: Any) -> RunSpec:
    return dataclasses.replace(spec, config=spec.config.with_steps(steps), **changes)
