"""What DQN and tabular Q-learning share: acting greedily, with an explorer stepping in."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from longstride.agents.log import TrainingLog
from longstride.agents.policy import allowed_only
from longstride.agents.settings import ExploringSettings
from longstride.agents.trainer import Training
from longstride.exploration.explorer import Explorer
from longstride.macros.execution import Transition
from longstride.seeds import generator


class Experience(NamedTuple):
    observations: np.ndarray
    choices: np.ndarray
    outcome: Transition


def experiences(
    training: Training[ExploringSettings],
    log: TrainingLog,
    q_values: Callable[[np.ndarray], np.ndarray],
    warm_up: int = 0,
) -> Generator[Experience, None, None]:
    """Yield one decision in each environment at a time, until the budget is spent.

    For the first `warm_up` steps choices are uniformly random, and count as explore steps.
    """
    assert training.explorer is not None
    settings = training.settings
    rng = generator(training.seed, "explorer", log.env_steps)
    explorer = Explorer(training.explorer, settings.n_envs, training.n_choices, rng)
    final_share, is_annealing = explorer.share, settings.exploration_fraction > 0
    shape = (settings.n_envs, training.n_choices)
    with training.open(training.env_seeds(log)) as executor:
        log.start_clock()
        while not log.finished:
            if is_annealing and final_share is not None:
                left = max(0.0, 1 - log.progress / settings.exploration_fraction)
                explorer.set_share(
                    left * settings.exploration_initial_eps + (1 - left) * final_share
                )
                is_annealing = left > 0
            observations, masks = executor.observations, executor.masks
            if is_warming_up := log.steps < warm_up:
                choices = allowed_only(rng.random(shape), masks).argmax(1)
                exploring = np.ones(executor.n_envs, dtype=bool)
            else:
                table = allowed_only(q_values(observations), masks)
                choices, exploring = explorer.select(
                    table.argmax(1), table.max(1), masks=masks, observations=observations
                )
            outcome = executor.step(choices)
            if not is_warming_up:
                observe_outcome(explorer, outcome)
            log.record(choices, outcome.durations, outcome.episodes, exploring)
            yield Experience(observations, choices, outcome)


def observe_outcome(explorer: Explorer, outcome: Transition) -> None:
    """Tell an explorer what happened. Its episodes are whole games, not lives."""
    dones = np.zeros(len(outcome.ends), dtype=bool)
    for episode in outcome.episodes:
        dones[episode.member] = True
    explorer.observe(
        outcome.rewards, dones, discounts=outcome.discounts, raw_rewards=outcome.raw_rewards
    )
