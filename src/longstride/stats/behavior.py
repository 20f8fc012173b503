"""Compute the switching paper's five analyses of behaviour from one policy's episodes.

The policy switches between two modes, so each of its steps is either an explore step or an exploit
step. A step here is one decision. Figure numbers refer to the switching paper.

Each value comes with its standard error over episodes, and a value that is undefined is None. Near
the start of an episode, a window of recent steps shrinks to the steps that exist.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from longstride.inputs import Model, PositiveCount
from longstride.stats.intervals import MeanWithError, measure_mean
from longstride.stats.traces import Traces

EARLY_STEPS = 20  # how many explore steps of each episode `early_exploration` follows
PROFILE_BINS = 20  # how many equal parts `return_profile` divides an episode into


class AnalysisSettings(Model):
    """The settings of the behaviour analyses."""

    terminal_window: PositiveCount = 10  # the steps that count as the end of an episode
    return_window: PositiveCount = 10  # the recent steps that share the credit for a reward
    top_share: Annotated[float, Field(gt=0, le=1)] = 0.1  # the share of episodes that are "top"


class Analyses(NamedTuple):
    """The results of all behaviour analyses for one policy on one environment.

    Each field but the last two is computed by this module's function of the same name.
    """

    terminal_explore_share: MeanWithError
    early_exploration: list[MeanWithError]
    exploit_return_share: MeanWithError
    return_profile: list[MeanWithError]
    post_explore_entropy: MeanWithError
    top_exploit_return: MeanWithError
    exploit_shares: np.ndarray  # in descending order
    mean_return: MeanWithError
    explore_share: MeanWithError  # the share of all steps that were explore steps


def analyse(traces: Traces, settings: AnalysisSettings) -> Analyses:
    """Run all behaviour analyses on one policy's episodes."""
    top = max(1, math.ceil(round(settings.top_share * len(traces.lengths), 9)))
    return Analyses(
        terminal_explore_share(traces, settings.terminal_window),
        early_exploration(traces, top),
        exploit_return_share(traces, settings.return_window),
        return_profile(traces),
        post_explore_entropy(traces),
        top_exploit_return(traces, top),
        -np.sort(-exploit_shares(traces)),
        mean_return=measure_mean(traces.by_episode(traces.rewards)),
        explore_share=_step_mean(traces.exploring, traces.episodes),
    )


def terminal_explore_share(traces: Traces, window: int) -> MeanWithError:
    """Return the mean share of explore steps in an episode's last `window` steps (Figure 3)."""
    last_steps = traces.starts + traces.lengths - 1
    return measure_mean(_recent_share(traces, traces.exploring, window)[last_steps])


def early_exploration(traces: Traces, top: int) -> list[MeanWithError]:
    """Return how many steps it takes to make x explore steps, for x from 1 to 20 (Figure 5).

    Each value is the mean over the `top` episodes that got there soonest. It is undefined if fewer
    episodes than that have x explore steps.
    """
    explored = traces.exploring.cumsum()
    explored_before_episode = (explored - traces.exploring)[traces.starts]
    ranks = explored - explored_before_episode[traces.episodes]  # 1 at the first explore step
    ranks, steps = ranks[traces.exploring], traces.positions[traces.exploring] + 1
    total, measures = len(traces.lengths), []
    for x in range(1, EARLY_STEPS + 1):
        fastest = np.sort(steps[ranks == x])[:top]
        if len(fastest) < top:
            measures.append(MeanWithError())
        elif top == 1:
            measures.append(MeanWithError(float(fastest[0])))
        else:
            # The standard error of a trimmed mean comes from the winsorised sample, in which
            # every other episode counts as the slowest of the top ones.
            std = np.pad(fastest, (0, total - top), mode="edge").std(ddof=1)
            measures.append(MeanWithError(float(fastest.mean()), std * total**0.5 / top, top - 1))
    return measures


def exploit_return_share(traces: Traces, window: int) -> MeanWithError:
    """Return the mean share of an episode's return that is credited to exploit steps (Figure 7).

    Each reward is weighted by the share of exploit steps among the `window` steps up to it.
    Episodes with a return of 0 are left out.
    """
    weighted = traces.by_episode(traces.rewards * _recent_share(traces, ~traces.exploring, window))
    returns, is_nonzero = _nonzero_returns(traces)
    return measure_mean(weighted[is_nonzero] / returns)


def return_profile(traces: Traces) -> list[MeanWithError]:
    """Return the mean share of the return earned in each twentieth of an episode (Figure 8).

    Episodes with a return of 0 are left out.
    """
    episodes = traces.episodes
    bins = episodes * PROFILE_BINS + PROFILE_BINS * traces.positions // traces.lengths[episodes]
    earned = np.bincount(bins, traces.rewards, len(traces.lengths) * PROFILE_BINS)
    returns, is_nonzero = _nonzero_returns(traces)
    return [measure_mean(part / returns) for part in earned.reshape(-1, PROFILE_BINS)[is_nonzero].T]


def post_explore_entropy(traces: Traces) -> MeanWithError:
    """Return the entropy, in nats, of the first exploit action after exploring (Figure 9)."""
    follows = ~traces.exploring & np.roll(traces.exploring, 1) & (traces.positions > 0)
    if not follows.any():
        return MeanWithError()
    _, indices, counts = np.unique(traces.actions[follows], return_inverse=True, return_counts=True)
    surprisals = np.log(counts.sum() / counts)[indices]
    return _step_mean(surprisals, traces.episodes[follows])


def top_exploit_return(traces: Traces, top: int) -> MeanWithError:
    """Return the mean return of the `top` episodes by share of exploit steps (Figure 11)."""
    order = np.argsort(-exploit_shares(traces), kind="stable")
    return measure_mean(traces.by_episode(traces.rewards)[order[:top]])


def exploit_shares(traces: Traces) -> np.ndarray:
    """Return each episode's share of exploit steps (Figure 12)."""
    return traces.by_episode(~traces.exploring) / traces.lengths


def _recent_share(traces: Traces, flags: np.ndarray, window: int) -> np.ndarray:
    """Return, for each step, the share of the last `window` steps at which `flags` is true.

    The window includes the step itself, and never reaches back into an earlier episode.
    """
    totals = np.concatenate([[0], flags.cumsum()])
    widths = np.minimum(traces.positions + 1, window)
    return (totals[1:] - totals[np.arange(1, len(totals)) - widths]) / widths


def _nonzero_returns(traces: Traces) -> tuple[np.ndarray, np.ndarray]:
    """Return the episode returns that are not 0, up to rounding, and a mask of their episodes."""
    returns = traces.by_episode(traces.rewards)
    is_nonzero = np.abs(returns) > 1e-12 * traces.by_episode(np.abs(traces.rewards))
    return returns[is_nonzero], is_nonzero


def _step_mean(values: np.ndarray, episodes: np.ndarray) -> MeanWithError:
    """Return the mean of per-step values, with a standard error that is clustered by episode.

    `episodes` gives the episode of each value. Episodes are independent, but their steps are not.
    """
    mean, count = float(values.mean()), len(np.unique(episodes))
    if count < 2:
        return MeanWithError(mean)
    influences = np.bincount(episodes, values - mean) / len(values)
    return MeanWithError(mean, math.sqrt(influences @ influences * count / (count - 1)), count - 1)
