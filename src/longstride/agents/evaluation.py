"""Score a trained agent as it would be deployed, on evaluation episodes with no explorer.

A deployed agent takes its likeliest action, unless it does better by sampling. The episodes are
played after training, from weights that were saved along the way. Their number is chosen to cost a
small share of the steps of training.
"""

import dataclasses
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from longstride.agents.episodes import EpisodeRecord, Watch, play_episodes
from longstride.agents.log import CURVE_POINTS, RunLog
from longstride.agents.policy import Policy
from longstride.agents.random_policy import RandomPolicy
from longstride.agents.trainer import RunConfig, Trainer, load_weights
from longstride.envs.environment import Environment
from longstride.errors import InputError
from longstride.stats.intervals import mean_interval
from longstride.stats.verdicts import is_tie
from longstride.variant import PLAIN

POINTS = 10  # the number of points on an evaluation curve

# The budgets of evaluation, as shares of the steps of training: for choosing between sampling and
# the likeliest action, for the final score, and for all of the curve's earlier points.
_CHOICE_BUDGET, _FINAL_BUDGET, _CURVE_BUDGET = 0.02, 0.05, 0.08
# Each purpose has its own stream of episode seeds. Point i of the curve uses _CURVE + i.
_CHOOSING, _END, _CURVE, _FRESH, _PAST_THE_LIMIT = 1, 2, 3, 100, 200
_LIMIT_FACTOR = 8  # the multiple of our time limit up to which we look for the environment's own
# Sampling must lead the likeliest action by this many standard errors. In a Box, the likeliest
# action is nearly always the better. With discrete actions it often traps the agent in a loop, and
# the few episodes that choose can't show that beyond doubt, so less evidence is asked for.
_LEAD_IN_ERRORS_IN_A_BOX, _LEAD_IN_ERRORS_IF_DISCRETE = 2, 0.5
_LEAD_SHARE = 0.05  # Its lead must also exceed this share of the improvement over training.
_IMPROVEMENT_SHARE = 0.25  # With strides, that improvement must be this share of the lead.
_ATARI_PATIENCE = 1000  # the fewest primitive steps without a reward that cut an Atari episode


def snapshot_steps(config: RunConfig) -> list[int]:
    """Return the training steps at which to save the weights, so as to evaluate them afterwards.

    The untrained weights, at step 0, are always saved. Where episodes are too long to play one at
    each point of the curve, some points are skipped and later interpolated. The length of episodes
    is that of random play, so that the runs of a comparison all have the same points.
    """
    if config.settings.score != "evaluation":
        return [0]
    length = config.env.episode_steps or 1
    most_points = _affordable(_CURVE_BUDGET * config.steps, length, 3, POINTS)
    # Every such spacing includes the sixth point, with which `is_still_rising` compares the end.
    spacing = min(math.ceil(POINTS / most_points), 3)
    points = range(0, POINTS, spacing)[:most_points]
    return [-(-point * config.steps // POINTS) for point in points]  # rounded up


def evaluation_measures(
    config: RunConfig,
    trainer: Trainer,
    log: RunLog,
    earlier: Mapping[int, bytes],
    stop: int,
    watch: Watch,
) -> dict[str, Any]:
    """Evaluate a run's final agent and its earlier weights, and return the results by name.

    The results are fields of the trial's `Measures`, such as `deployed_return`. The trainer has
    trained for `stop` steps. `earlier` maps steps to the weights that were saved then. Each is
    loaded in turn, so the trainer is left with the last of them. For a user's own trainer, whose
    weights can't be saved, the earlier returns come from the log. All the mean returns are added to
    `log.deployed_returns`.
    """
    started, evaluator = (
        time.perf_counter(),
        _Evaluator(config, trainer, log.longest_episode, watch),
    )

    # The episodes that choose between the likeliest action and sampling are not the reported ones.
    longest = log.longest_episode or log.env_steps
    greedy_episodes: list[EpisodeRecord] = []
    if trainer.policy.is_stochastic and config.settings.score != "greedy":
        greedy_episodes = evaluator.play(
            _affordable(_CHOICE_BUDGET * stop, longest, 3, 16), _CHOOSING, False
        )
    # Evaluation episodes may be longer than training's, so compare the two over the same steps.
    horizon = longest if config.env.evaluation_limit else math.inf
    samples = bool(greedy_episodes) and must_sample(
        _returns(greedy_episodes, horizon), log, config.variant.has_strides, config.is_continuous
    )
    length = statistics.fmean(evaluator.lengths or [longest])
    final_episodes = evaluator.play(_affordable(_FINAL_BUDGET * stop, length, 3, 96), _END, samples)
    deployed = statistics.fmean(_returns(final_episodes))

    returns_by_step = dict(log.deployed_returns)
    for point, mean_return in log.evaluations.items():
        if mean_return is not None:
            returns_by_step[point * config.steps // POINTS] = mean_return
    for steps, weights in earlier.items():
        load_weights(trainer, weights)
        count = episodes_for_a_point(config, max(log.longest_episode, *evaluator.lengths))
        stream = _CURVE + steps * POINTS // config.steps
        returns_by_step[steps] = statistics.fmean(_returns(evaluator.play(count, stream, samples)))
    log.deployed_returns = sorted((returns_by_step | {stop: deployed}).items())
    measures = {
        "deployed_return": deployed,
        "deployed_episodes": [(each.seed, sum(each.rewards)) for each in final_episodes],
        "samples": samples,
        "greedy_return": statistics.fmean(_returns(greedy_episodes)) if samples else deployed,
        "untrained_return": returns_by_step[0],
        "evaluation_env_steps": evaluator.steps + log.evaluation_steps,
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
    config: RunConfig,
    trainer: Trainer,
    samples: bool,
    count: int,
    random_count: int,
    length: int,
    watch: Watch,
) -> dict[str, Any]:
    """Evaluate a trained agent on `count` episodes whose seeds no other evaluation uses.

    Return fields of the trial's `Measures`. `samples` says whether the agent samples its actions.
    For comparison, `random_count` episodes are played at random, from the same seeds. `length` is
    an episode's length in primitive steps. On Atari, it sets how long an episode may go without a
    reward.
    """
    started, evaluator = time.perf_counter(), _Evaluator(config, trainer, length, watch)
    episodes = evaluator.play(count, _FRESH, samples)
    at_random = _returns(evaluator.play_at_random(random_count, _FRESH)) if random_count else []
    return {
        "random_return": mean_interval(at_random).mean,
        "score": (deployed := statistics.fmean(_returns(episodes))),
        "deployed_return": deployed,
        "deployed_episodes": [(each.seed, sum(each.rewards)) for each in episodes],
        "samples": samples,
        "evaluation_env_steps": evaluator.steps,
        "evaluation_seconds": time.perf_counter() - started,
    }


class _Evaluator:
    """A helper that plays evaluation episodes with a trainer's policy, and counts their steps.

    `longest` is the longest episode of training. On Atari, it sets how long an episode may go
    without a reward.
    """

    def __init__(self, config: RunConfig, trainer: Trainer, longest: int, watch: Watch) -> None:
        self._config, self._trainer, self._watch = config, trainer, watch
        self.lengths: list[int] = []
        self.steps = 0
        self._may_have_own_limit = config.env.lacks_time_limit
        self._patience = math.inf
        if config.env.family == "atari":  # An agent that never fires would stand still for hours.
            self._patience = max(_ATARI_PATIENCE, 3 * longest)

    def play(self, count: int, stream: int, samples: bool) -> list[EpisodeRecord]:
        """Play and return `count` episodes, by sampling or else by the likeliest action.

        Where Longstride imposed the time limit and episodes reach it, this checks once whether the
        environment has a later limit of its own. If so, the episodes are played again up to that
        limit.
        """
        env = self._config.env
        episodes = self._play(env, count, stream, samples)
        limit = env.for_evaluation().args.get("max_episode_steps")
        is_cut = [sum(each.durations) >= limit for each in episodes] if limit else [False]
        # If random play ended no episode, the limit is in doubt only when it cuts all of a
        # deterministic agent's episodes. One that is cut while others end is just a poor episode.
        is_in_doubt = any(is_cut) if env.evaluation_limit else all(is_cut) and not samples
        if limit and self._may_have_own_limit and is_in_doubt:
            self._may_have_own_limit = False
            if own_limit := self._own_limit_past(limit, samples):
                env = dataclasses.replace(env, evaluation_limit=own_limit)
                self._config = dataclasses.replace(self._config, env=env)
                episodes = self._play(env, count, stream, samples)
        self.lengths += [sum(each.durations) for each in episodes]
        return episodes

    def play_at_random(self, count: int, stream: int) -> list[EpisodeRecord]:
        """Play and return `count` episodes of random actions, without strides."""
        plain = dataclasses.replace(self._config, variant=PLAIN)
        return self._play_policy(plain, RandomPolicy(plain), count, stream, samples=True)

    def _own_limit_past(self, limit: int, samples: bool) -> int | None:
        """Play past our time limit, and return the environment's own limit if it shows one.

        An episode that merely fails late is no sign of a limit. Raising the limit for it would
        score only the agents that fail over longer episodes, which would favour them. Raise
        InputError if random play ended no episode, but the trained agent's episodes do end after
        our limit.
        """
        env = self._config.env
        extended_env = dataclasses.replace(env, evaluation_limit=_LIMIT_FACTOR * limit)
        [first] = self._play(extended_env, 1, _PAST_THE_LIMIT, samples)
        if not limit < (length := sum(first.durations)) < _LIMIT_FACTOR * limit:
            return None
        [second] = self._play(extended_env, 1, _PAST_THE_LIMIT + 1, samples)
        if env.evaluation_limit:
            return length if not first.terminated or sum(second.durations) == length else None
        if limit < sum(second.durations) < _LIMIT_FACTOR * limit:
            raise InputError(
                f"Random play ended no episode of {env.name}, so they were cut at {limit:,} steps. "
                f"But the trained agent ends one after {length:,}. Give a time limit that leaves "
                f"room for that, such as --env-arg max_episode_steps={2 * length}."
            )
        return None

    def _play(
        self, env: Environment, count: int, stream: int, samples: bool
    ) -> list[EpisodeRecord]:
        config = dataclasses.replace(self._config, env=env)
        return self._play_policy(config, self._trainer.policy, count, stream, samples)

    def _play_policy(
        self, config: RunConfig, policy: Policy, count: int, stream: int, samples: bool
    ) -> list[EpisodeRecord]:
        episodes = play_episodes(
            config,
            policy,
            count,
            deterministic=not samples,
            patience=self._patience,
            watch=self._watch,
            stream=stream,
        )
        self.steps += sum(sum(each.durations) for each in episodes)
        return episodes


def episodes_for_a_point(config: RunConfig, length: float) -> int:
    """Return how many episodes of `length` steps to play for one point of the evaluation curve."""
    steps = _CURVE_BUDGET / POINTS * config.steps
    return _affordable(steps, length or config.steps, 1, 16)


def _affordable(steps: float, length: float, least: int, most: int) -> int:
    """Return how many episodes of `length` steps fit in `steps`, clipped to [least, most]."""
    return min(max(int(steps / length), least), most)


def must_sample(
    greedy_returns: Sequence[float], log: RunLog, has_strides: bool, is_continuous: bool
) -> bool:
    """Tell whether the deployed agent should sample its actions, and not take the likeliest.

    It should if the last episodes of training, which sampled, earned enough more than
    `greedy_returns`, the returns of the likeliest action. Long strides can reach a goal at random.
    That is no skill, so an agent with strides may sample only if its improvement over training is
    at least a quarter of sampling's lead.
    """
    if len(sampled := log.last_returns) < 2:
        return False
    lead = statistics.fmean(sampled) - statistics.fmean(greedy_returns)
    improvement = statistics.fmean(sampled) - statistics.fmean(log.first_returns)
    standard_error = statistics.stdev(sampled) * math.sqrt(
        1 / len(sampled) + 1 / len(greedy_returns)
    )
    errors = _LEAD_IN_ERRORS_IN_A_BOX if is_continuous else _LEAD_IN_ERRORS_IF_DISCRETE
    is_enough = lead > max(errors * standard_error, _LEAD_SHARE * improvement)
    is_real = not is_tie(statistics.fmean(sampled), statistics.fmean(greedy_returns))
    return is_enough and is_real and (not has_strides or improvement >= _IMPROVEMENT_SHARE * lead)


def _returns(episodes: Sequence[EpisodeRecord], steps: float = math.inf) -> list[float]:
    """Return each episode's sum of rewards, up to the decision that reaches `steps` steps."""
    returns = []
    for each in episodes:
        n_decisions = np.searchsorted(np.cumsum(each.durations), steps) + 1
        returns.append(sum(each.rewards[:n_decisions]))
    return returns
