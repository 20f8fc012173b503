"""Collect experience for an off-policy learner, whose actions an explorer may override.

An explorer generalises epsilon-greedy: see the package `longstride.exploration`.
"""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from longstride.agents.log import RunLog
from longstride.agents.policy import allowed_only
from longstride.agents.settings import ExploringSettings
from longstride.agents.trainer import RunConfig
from longstride.envs.box_scale import scale_of
from longstride.exploration.box_explorer import BoxExplorer
from longstride.exploration.explorer import Explorer
from longstride.exploration.settings import ExplorerSettings
from longstride.macros.execution import Transition
from longstride.seeds import generator

# A function from observations and action masks to the policy's actions, and to the observations'
# value estimates if it has any.
Act = Callable[[np.ndarray, np.ndarray | None], tuple[np.ndarray, np.ndarray | None]]


class Experience(NamedTuple):
    """One decision in each environment: what was observed, what was done, and what followed."""

    observations: np.ndarray
    actions: np.ndarray
    outcome: Transition


def experiences(
    config: RunConfig[ExploringSettings],
    log: RunLog,
    act: Act,
    warm_up_steps: int = 0,
    warms_up_by_explorer: bool = False,
) -> Generator[Experience, None, None]:
    """Step the training environments until the budget is spent, and yield each `Experience`.

    `act` proposes the actions, and the run's explorer may replace them. The explorer's share of
    explore steps follows the settings' linear schedule. Every step is recorded in the log.

    The first `warm_up_steps` are all explore steps, with uniformly random actions. With
    `warms_up_by_explorer`, they explore in the explorer's own way instead, for instance by holding
    each action for a while.
    """
    settings, explorer, final_share = config.settings, None, None
    rng = generator(config.seed, "explorer", log.env_steps)
    if config.explorer is not None:
        explorer = new_explorer(config.explorer, settings.n_envs, config, rng)
        final_share = explorer.share if settings.exploration_fraction > 0 else None
    warm_up_explorer = explorer.for_warm_up() if explorer and warms_up_by_explorer else None
    with config.open(config.env_seeds(log)) as executor:
        log.start_clock()
        while not log.finished:
            if explorer and final_share is not None:
                remaining = max(0.0, 1 - log.progress / settings.exploration_fraction)
                explorer.set_share(
                    remaining * settings.exploration_initial_eps + (1 - remaining) * final_share
                )
                final_share = final_share if remaining > 0 else None  # None ends the schedule.
            observations, masks = executor.observations, executor.masks
            if is_warming_up := log.steps < warm_up_steps:
                actions, values = _random_actions(config, masks, rng), None
            else:
                actions, values = act(observations, masks)
            exploring = None
            if active_explorer := warm_up_explorer if is_warming_up else explorer:
                actions, exploring = active_explorer.select(
                    actions, values, masks=masks, observations=config.newest(observations)
                )
            outcome = executor.step(actions)
            if active_explorer:
                observe_outcome(active_explorer, outcome)
            if is_warming_up:
                exploring = np.ones(executor.n_envs, dtype=bool)
            log.record(actions, outcome.durations, outcome.episodes, exploring)
            yield Experience(observations, actions, outcome)


def greedy(q_values: Callable[[np.ndarray], np.ndarray]) -> Act:
    """Return an `Act` function that picks the allowed action with the highest Q-value."""

    def act(observations: np.ndarray, masks: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        table = allowed_only(q_values(observations), masks)
        return table.argmax(1), table.max(1)

    return act


def new_explorer(
    settings: ExplorerSettings, n_envs: int, config: RunConfig, rng: np.random.Generator
) -> Explorer:
    """Make an explorer for the run's actions, whether they are discrete or continuous."""
    if (box := config.layout.box) is not None:
        return BoxExplorer(settings, n_envs, scale_of(box), rng)
    return Explorer(settings, n_envs, config.n_choices, rng)


def _random_actions(
    config: RunConfig, masks: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Return a uniformly random allowed action for each training environment."""
    n_envs = config.settings.n_envs
    if (box := config.strides.box) is None:
        return allowed_only(rng.random((n_envs, config.n_choices)), masks).argmax(1)
    centre, radius, _ = scale_of(box)
    return centre + radius * rng.uniform(-1, 1, (n_envs, len(centre)))


def observe_outcome(explorer: Explorer, outcome: Transition) -> None:
    """Report a step's rewards and episode ends to an explorer.

    In a game with several lives, an explorer's episode ends with the game, and not with a life.
    """
    dones = np.zeros(len(outcome.ends), dtype=bool)
    for episode in outcome.episodes:
        dones[episode.member] = True
    explorer.observe(
        outcome.rewards, dones, discounts=outcome.discounts, raw_rewards=outcome.raw_rewards
    )
