"""Score a trained agent as it would be deployed, in a small share of the steps that trained it."""

import functools
import math
import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from longstride.agents.evaluation import Playthrough, Watch, play_episodes
from longstride.agents.log import CURVE_POINTS, TrainingLog
from longstride.agents.trainer import Trainer, Training, load_weights
from longstride.stats.intervals import mean_interval
from longstride.stats.verdicts import is_tie

POINTS = 10  # of a curve of evaluation episodes

# Each is a share of the steps of training.
_FOR_CHOOSING, _FOR_THE_END, _FOR_THE_CURVE = 0.02, 0.05, 0.08
_CHOOSING, _END, _CURVE = 1, 2, 3  # streams of episodes; each point has one of its own
_CLEARLY = 2  # standard errors
_NEGLIGIBLE = 0.05  # of what the agent has learnt
_LEARNT = 0.25  # of the lead of sampling, where strides could give it without any learning
_ATARI_PATIENCE = 1000  # primitive steps without a reward, at the least


def deployment_measures(
    training: Training,
    trainer: Trainer,
    log: TrainingLog,
    earlier: Sequence[bytes],
    watch: Watch,
) -> dict[str, Any]:
    """Play the trained agent, and then its earlier weights, which are left in the trainer.

    `earlier` are the untrained weights and, for a curve, those at its points before the last. Where
    weights can't be kept, the log has those returns.
    """
    started, lengths = time.perf_counter(), list[int]()
    patience = math.inf
    if training.env.family == "atari":  # where an agent that never fires stands still for hours
        patience = max(_ATARI_PATIENCE, 3 * log.longest_episode)

    def play(count: int, stream: int, samples: bool) -> list[Playthrough]:
        rules: dict[str, Any] = {"deterministic": not samples, "patience": patience, "watch": watch}
        played = play_episodes(training, trainer.policy, count, stream=stream, **rules)
        lengths.extend(sum(each.durations) for each in played)
        return played

    affordable = functools.partial(_affordable, training)

    # The episodes that choose between the likeliest action and sampling are not the reported ones.
    longest, trial = log.longest_episode or log.env_steps, list[Playthrough]()
    if trainer.policy.is_stochastic and training.settings.score != "greedy":
        trial = play(affordable(_FOR_CHOOSING, longest, 3, 16), _CHOOSING, False)
    cut = training.env.args["max_episode_steps"] if training.env.evaluation_limit else math.inf
    samples = bool(trial) and must_sample(_returns(trial, cut), log, training.variant.has_strides)
    final = play(
        affordable(_FOR_THE_END, statistics.fmean(lengths or [longest]), 3, 96), _END, samples
    )
    deployed = statistics.fmean(_returns(final))

    known = {point: each for point, each in log.evaluations.items() if each is not None}
    known[POINTS] = deployed
    # Where episodes are too long to play one at each point, some points are interpolated. That goes
    # by random play's episodes, so that the runs of a comparison all have the same points.
    most = affordable(_FOR_THE_CURVE, training.env.episode_steps or 1, 3, POINTS)
    every = math.ceil(len(earlier) / most) or 1
    for point in range(0, len(earlier), every):
        load_weights(trainer, earlier[point])
        count = episodes_for_a_point(training, max(log.longest_episode, *lengths))
        known[point] = statistics.fmean(_returns(play(count, _CURVE + point, samples)))
    measures = {
        "deployed_return": deployed,
        "deployed_episodes": [(each.seed, sum(each.rewards)) for each in final],
        "samples": samples,
        "greedy_return": statistics.fmean(_returns(trial)) if samples else deployed,
        "untrained_return": known[0],
        "evaluation_env_steps": sum(lengths) + log.evaluation_steps,
        "evaluation_seconds": time.perf_counter() - started + log.evaluation_seconds,
    }
    if training.settings.score in ("evaluation", "greedy"):
        measures["score"] = deployed
    if training.settings.score == "evaluation":
        points, returns = zip(*sorted(known.items()), strict=True)
        measures["curve"] = np.interp(range(1, POINTS + 1), points, returns).tolist()
        measures["training_curve"] = log.curve
        size = CURVE_POINTS // POINTS
        parts = (log.macro_curve[i : i + size] for i in range(0, CURVE_POINTS, size))
        measures["macro_curve"] = [mean_interval(part).mean for part in parts]
    return measures


def episodes_for_a_point(training: Training, length: float) -> int:
    return _affordable(training, _FOR_THE_CURVE / POINTS, length or training.steps, 1, 16)


def _affordable(training: Training, share: float, length: float, least: int, most: int) -> int:
    return min(max(int(share * training.steps / length), least), most)


def must_sample(likeliest: Sequence[float], log: TrainingLog, has_strides: bool) -> bool:
    """Tell whether the policy clearly does better by sampling, as it did late in training.

    Long strides can reach a goal at random. That is no skill, so an agent with strides may sample
    only where a good part of that lead was learnt.
    """
    if len(sampled := log.last_returns) < 2:
        return False
    lead = statistics.fmean(sampled) - statistics.fmean(likeliest)
    learnt = statistics.fmean(sampled) - statistics.fmean(log.first_returns)
    error = statistics.stdev(sampled) * math.sqrt(1 / len(sampled) + 1 / len(likeliest))
    is_clear = lead > max(_CLEARLY * error, _NEGLIGIBLE * learnt)
    is_real = not is_tie(statistics.fmean(sampled), statistics.fmean(likeliest))
    return is_clear and is_real and (not has_strides or learnt >= _LEARNT * lead)


def _returns(played: Sequence[Playthrough], steps: float = math.inf) -> list[float]:
    """Return what each episode had earned after so many primitive steps."""
    return [sum(e.rewards[: np.searchsorted(np.cumsum(e.durations), steps) + 1]) for e in played]
