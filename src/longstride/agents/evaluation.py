"""Score a trained agent as it would be deployed, in a small share of the steps that trained it."""

import dataclasses
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from longstride.agents.episodes import Playthrough, Watch, play_episodes
from longstride.agents.log import CURVE_POINTS, RunLog
from longstride.agents.trainer import RunConfig, Trainer, load_weights
from longstride.envs.environment import Environment
from longstride.errors import InputError
from longstride.stats.intervals import mean_interval
from longstride.stats.verdicts import is_tie

POINTS = 10  # of a curve of evaluation episodes

# Each is a share of the steps of training.
_FOR_CHOOSING, _FOR_THE_END, _FOR_THE_CURVE = 0.02, 0.05, 0.08
_CHOOSING, _END, _CURVE, _FRESH = 1, 2, 3, 100  # streams of episodes, and each point has its own
_PAST_THE_LIMIT, _FURTHER = 200, 8  # the stream that is played past our time limit, and how far
_CLEARLY = 2  # standard errors
_NEGLIGIBLE = 0.05  # of what the agent has learnt
_LEARNT = 0.25  # of the lead of sampling, where strides could give it without any learning
_ATARI_PATIENCE = 1000  # primitive steps without a reward, at the least


def moments_to_keep(config: RunConfig) -> list[int]:
    """Return the steps at which to keep the weights, so that they can be played after training.

    Where episodes are too long to play one at each point of the curve, some are interpolated. That
    goes by random play's episodes, so that the runs of a comparison all have the same points.
    """
    if config.settings.score != "evaluation":
        return [0]
    length = config.env.episode_steps or 1
    most = _affordable(_FOR_THE_CURVE * config.steps, length, 3, POINTS)
    # Every such spacing includes the sixth point, with which `is_still_rising` compares the end.
    spacing = min(math.ceil(POINTS / most), 3)
    return [-(-point * config.steps // POINTS) for point in range(0, POINTS, spacing)[:most]]


def evaluation_measures(
    config: RunConfig,
    trainer: Trainer,
    log: RunLog,
    earlier: Mapping[int, bytes],
    stop: int,
    watch: Watch,
) -> dict[str, Any]:
    """Play the agent as it is after `stop` steps, and then its earlier weights.

    `earlier` has those by the steps at which they were kept, and the last stay in the trainer.
    Where weights can't be kept, the log has their returns. All returns are added to the log.
    """
    started, player = time.perf_counter(), _Player(config, trainer, log.longest_episode, watch)

    # The episodes that choose between the likeliest action and sampling are not the reported ones.
    longest, trial = log.longest_episode or log.env_steps, list[Playthrough]()
    if trainer.policy.is_stochastic and config.settings.score != "greedy":
        trial = player.play(_affordable(_FOR_CHOOSING * stop, longest, 3, 16), _CHOOSING, False)
    cut = longest if config.env.evaluation_limit else math.inf
    samples = bool(trial) and must_sample(_returns(trial, cut), log, config.variant.has_strides)
    length = statistics.fmean(player.lengths or [longest])
    final = player.play(_affordable(_FOR_THE_END * stop, length, 3, 96), _END, samples)
    deployed = statistics.fmean(_returns(final))

    known = dict(log.deployed_returns)
    for point, each in log.evaluations.items():
        if each is not None:
            known[point * config.steps // POINTS] = each
    for steps, weights in earlier.items():
        load_weights(trainer, weights)
        count = episodes_for_a_point(config, max(log.longest_episode, *player.lengths))
        stream = _CURVE + steps * POINTS // config.steps
        known[steps] = statistics.fmean(_returns(player.play(count, stream, samples)))
    log.deployed_returns = sorted((known | {stop: deployed}).items())
    measures = {
        "deployed_return": deployed,
        "deployed_episodes": [(each.seed, sum(each.rewards)) for each in final],
        "samples": samples,
        "greedy_return": statistics.fmean(_returns(trial)) if samples else deployed,
        "untrained_return": known[0],
        "evaluation_env_steps": player.steps + log.evaluation_steps,
        "evaluation_seconds": time.perf_counter() - started + log.evaluation_seconds,
    }
    if config.settings.score in ("evaluation", "greedy"):
        measures["score"] = deployed
    if config.settings.score == "evaluation":
        count = max(1, round(POINTS * stop / config.steps))
        moments = np.linspace(0, stop, count + 1)[1:]
        known_steps, known_returns = np.transpose(log.deployed_returns)
        measures["curve"] = np.interp(moments, known_steps, known_returns).tolist()
        size = CURVE_POINTS // POINTS
        measures["training_curve"] = log.curve[: count * size]
        parts = (log.macro_curve[i * size : (i + 1) * size] for i in range(count))
        measures["macro_curve"] = [mean_interval(part).mean for part in parts]
    return measures


def fresh_measures(
    config: RunConfig, trainer: Trainer, samples: bool, count: int, length: int, watch: Watch
) -> dict[str, Any]:
    """Play a trained agent on episodes that no other measure uses. `length` is an episode's."""
    started, player = time.perf_counter(), _Player(config, trainer, length, watch)
    played = player.play(count, _FRESH, samples)
    return {
        "score": (deployed := statistics.fmean(_returns(played))),
        "deployed_return": deployed,
        "deployed_episodes": [(each.seed, sum(each.rewards)) for each in played],
        "samples": samples,
        "evaluation_env_steps": player.steps,
        "evaluation_seconds": time.perf_counter() - started,
    }


class _Player:
    """It plays a trainer's policy, and keeps the length of every episode."""

    def __init__(self, config: RunConfig, trainer: Trainer, longest: int, watch: Watch) -> None:
        self._config, self._trainer, self._watch = config, trainer, watch
        self.lengths: list[int] = []
        self.steps = 0
        self._doubts_limit = config.env.lacks_time_limit
        self._patience = math.inf
        if config.env.family == "atari":  # where an agent that never fires stands still for hours
            self._patience = max(_ATARI_PATIENCE, 3 * longest)

    def play(self, count: int, stream: int, samples: bool) -> list[Playthrough]:
        env = self._config.env
        played = self._play(env, count, stream, samples)
        limit = env.for_evaluation().args.get("max_episode_steps")
        cut = [sum(each.durations) >= limit for each in played] if limit else [False]
        # Where episodes seem endless, one that is cut while others end is only a poor episode.
        is_in_doubt = any(cut) if env.evaluation_limit else all(cut) and not samples
        if limit and self._doubts_limit and is_in_doubt:
            self._doubts_limit = False
            if own_limit := self._own_limit_past(limit, samples):
                env = dataclasses.replace(env, evaluation_limit=own_limit)
                self._config = dataclasses.replace(self._config, env=env)
                played = self._play(env, count, stream, samples)
        self.lengths += [sum(each.durations) for each in played]
        return played

    def _own_limit_past(self, limit: int, samples: bool) -> int | None:
        """Play on past our time limit, and return the environment's own if it shows one.

        A late failure is no limit: scoring only the agents that fail for longer would favour them.
        """
        env = self._config.env
        further = dataclasses.replace(env, evaluation_limit=_FURTHER * limit)
        [first] = self._play(further, 1, _PAST_THE_LIMIT, samples)
        if not limit < (length := sum(first.durations)) < _FURTHER * limit:
            return None
        [second] = self._play(further, 1, _PAST_THE_LIMIT + 1, samples)
        if env.evaluation_limit:
            return length if not first.terminated or sum(second.durations) == length else None
        if limit < sum(second.durations) < _FURTHER * limit:
            raise InputError(
                f"Random play ended no episode of {env.name}, so they were cut at {limit:,} steps. "
                f"But the trained agent ends one after {length:,}. Give a time limit that leaves "
                f"room for that, such as --env-arg max_episode_steps={2 * length}."
            )
        return None

    def _play(self, env: Environment, count: int, stream: int, samples: bool) -> list[Playthrough]:
        played = play_episodes(
            dataclasses.replace(self._config, env=env),
            self._trainer.policy,
            count,
            deterministic=not samples,
            patience=self._patience,
            watch=self._watch,
            stream=stream,
        )
        self.steps += sum(sum(each.durations) for each in played)
        return played


def episodes_for_a_point(config: RunConfig, length: float) -> int:
    steps = _FOR_THE_CURVE / POINTS * config.steps
    return _affordable(steps, length or config.steps, 1, 16)


def _affordable(steps: float, length: float, least: int, most: int) -> int:
    """Return how many episodes of this length fit in these steps."""
    return min(max(int(steps / length), least), most)


def must_sample(likeliest: Sequence[float], log: RunLog, has_strides: bool) -> bool:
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
