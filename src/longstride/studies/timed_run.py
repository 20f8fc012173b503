"""Train one agent for a given time.

Schedules need to know how many steps a run will have, and that is only known once the run has been
timed. So it is trained in stretches, and each stretch plans the whole run anew from the speed of
the last. Each is an ordinary trial, whose steps the clock has put in the ledger.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from longstride.agents.trainer import RunConfig
from longstride.errors import InputError
from longstride.report.wording import duration
from longstride.runtime.record import Record
from longstride.runtime.training import RunSpec
from longstride.runtime.trial import Trial
from longstride.studies.clock import AROUND_SECONDS, Clock, seconds_a_step
from longstride.studies.costs import learning_seconds, stepping_seconds
from longstride.studies.plan import Procedure, stop_if_all_failed

_SHARES = (0.1, 0.4, 0.7, 1.0)  # of the time that is left, for each stretch
STRETCHES = len(_SHARES)
_FEWEST_PLAYED = 7  # episodes, in the evaluation after the last stretch
_EVALUATION = 0.08  # of the steps of training


def steps_in_time(config: RunConfig, seconds: float) -> int:
    """Estimate the steps that a run can take in this time, or refuse a time that is too short."""
    stepping = stepping_seconds(config)
    episode = config.env.episode_steps * stepping
    if (needed := (_FEWEST_PLAYED + 1) * episode) > max(seconds, AROUND_SECONDS):
        raise InputError(
            f"An episode of {config.env.name} takes about {duration(episode)}, so "
            f"{duration(seconds)} is too short to train for one and to score the agent. Give "
            f"--time {math.ceil(2 * needed / 60)}m or more."
        )
    left = seconds - AROUND_SECONDS - _FEWEST_PLAYED * episode
    return max(config.settings.n_envs, int(left / (stepping + learning_seconds(config))))


def train_in_time(
    spec: RunSpec,
    done: int,
    most_steps: float,
    clock: Clock,
    trial_of: Callable[[RunSpec], Trial],
) -> Procedure[tuple[RunSpec, Record]]:
    """Train on from `done` steps until the time is up, and return the last stretch.

    A user's own trainer can't go on from a state. It is timed on one short run, and starts again.
    """
    config, settings = spec.config, spec.config.settings
    stepping, length = stepping_seconds(config), float(config.env.episode_steps)
    rate, origin, episodes = stepping + learning_seconds(config), spec.origin, 0
    for number, share in enumerate(_SHARES if settings.can_be_saved else (_SHARES[0], 1)):
        played = max(_FEWEST_PLAYED * length, _EVALUATION * (done + clock.left / rate))
        fitting = clock.decide(f"stretch {number}", (clock.left - played * stepping) / rate)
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
        rate = seconds_a_step(measures)
        if ended := (measures.episodes or 0) - episodes:
            length = measures.own_steps / ended
        if settings.can_be_saved:
            spent = measures.decisions if settings.step_unit == "decision" else measures.env_steps
            origin, done, episodes = stretch, spent or 0, measures.episodes or 0
    last = _with_steps(spec, total, origin=origin)
    stop_if_all_failed(records := (yield [trial_of(last)]))
    return last, records[0]


def _with_steps(spec: RunSpec, steps: int, **changes: Any) -> RunSpec:
    return dataclasses.replace(spec, config=spec.config.with_steps(steps), **changes)
