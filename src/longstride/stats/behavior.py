"""Run the switching paper's five analyses on one policy's episodes. Undefined values are None.

Each value comes with its standard error over episodes. A window shrinks to the steps that exist.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from longstride.inputs import Model, PositiveCount
from longstride.stats.intervals import Measure, measure_mean
from longstride.stats.traces import Traces

EARLY_STEPS = 20
PROFILE_BINS = 20


class AnalysisSettings(Model):
    terminal_window: PositiveCount = 10
    return_window: PositiveCount = 10
    top_share: Annotated[float, Field(gt=0, le=1)] = 0.1


class Analyses(NamedTuple):
    terminal_explore_share: Measure
    early_exploration: list[Measure]
    exploit_return_share: Measure
    return_profile: list[Measure]
    post_explore_entropy: Measure
    top_exploit_return: Measure
    exploit_shares: np.ndarray
    mean_return: Measure
    explore_share: Measure


def analyse(traces: Traces, settings: AnalysisSettings) -> Analyses:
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


def terminal_explore_share(traces: Traces, window: int) -> Measure:
    """Measure the share of explore steps among an episode's last `window` steps (Figure 3)."""
    last_steps = traces.starts + traces.lengths - 1
    return measure_mean(_recent_share(traces, traces.exploring, window)[last_steps])


def early_exploration(traces: Traces, top: int) -> list[Measure]:
    """Measure the steps to the x-th explore step, in the episodes fastest to it (Figure 5)."""
    so_far = traces.exploring.cumsum()
    ranks = so_far - (so_far - traces.exploring)[traces.starts][traces.episodes]
    ranks, steps = ranks[traces.exploring], traces.positions[traces.exploring] + 1
    total, measures = len(traces.lengths), []
    for x in range(1, EARLY_STEPS + 1):
        fastest = np.sort(steps[ranks == x])[:top]
        if len(fastest) < top:
            measures.append(Measure())
        elif top == 1:
            measures.append(Measure(float(fastest[0])))
        else:
            # The error of a tail's mean: all other episodes count as the slowest of the tail.
            std = np.pad(fastest, (0, total - top), mode="edge").std(ddof=1)
            measures.append(Measure(float(fastest.mean()), std * total**0.5 / top, top - 1))
    return measures


def exploit_return_share(traces: Traces, window: int) -> Measure:
    """Measure the share of the return that came after exploit steps (Figure 7)."""
    weighted = traces.by_episode(traces.rewards * _recent_share(traces, ~traces.exploring, window))
    returns, counts = _nonzero_returns(traces)
    return measure_mean(weighted[counts] / returns)


def return_profile(traces: Traces) -> list[Measure]:
    """Measure the share of the return earned in each twentieth of the episode (Figure 8)."""
    episodes = traces.episodes
    bins = episodes * PROFILE_BINS + PROFILE_BINS * traces.positions // traces.lengths[episodes]
    earned = np.bincount(bins, traces.rewards, len(traces.lengths) * PROFILE_BINS)
    returns, counts = _nonzero_returns(traces)
    return [measure_mean(part / returns) for part in earned.reshape(-1, PROFILE_BINS)[counts].T]


def post_explore_entropy(traces: Traces) -> Measure:
    """Measure the entropy, in nats, of exploit actions that follow an explore step (Figure 9)."""
    follows = ~traces.exploring & np.roll(traces.exploring, 1) & (traces.positions > 0)
    if not follows.any():
        return Measure()
    _, kinds, counts = np.unique(traces.actions[follows], return_inverse=True, return_counts=True)
    surprisals = np.log(counts.sum() / counts)[kinds]
    return _step_mean(surprisals, traces.episodes[follows])


def top_exploit_return(traces: Traces, top: int) -> Measure:
    """Measure the mean return of the episodes that exploited most (Figure 11)."""
    order = np.argsort(-exploit_shares(traces), kind="stable")
    return measure_mean(traces.by_episode(traces.rewards)[order[:top]])


def exploit_shares(traces: Traces) -> np.ndarray:
    """Return each episode's share of exploit steps (Figure 12)."""
    return traces.by_episode(~traces.exploring) / traces.lengths


def _recent_share(traces: Traces, marked: np.ndarray, window: int) -> np.ndarray:
    """Return each step's share of marked steps among the last `window`, itself included."""
    totals = np.concatenate([[0], marked.cumsum()])
    widths = np.minimum(traces.positions + 1, window)
    return (totals[1:] - totals[np.arange(1, len(totals)) - widths]) / widths


def _nonzero_returns(traces: Traces) -> tuple[np.ndarray, np.ndarray]:
    """Select the returns that differ from 0 by more than rounding, and mark their episodes."""
    returns = traces.by_episode(traces.rewards)
    counts = np.abs(returns) > 1e-12 * traces.by_episode(np.abs(traces.rewards))
    return returns[counts], counts


def _step_mean(values: np.ndarray, episodes: np.ndarray) -> Measure:
    """Average over steps, but take the standard error over episodes: only those are independent."""
    mean, count = float(values.mean()), len(np.unique(episodes))
    if count < 2:
        return Measure(mean)
    influences = np.bincount(episodes, values - mean) / len(values)
    return Measure(mean, math.sqrt(influences @ influences * count / (count - 1)), count - 1)
