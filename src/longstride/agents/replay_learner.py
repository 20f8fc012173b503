"""What DQN and SAC share: the loop that fills a replay buffer, and learns from its minibatches."""

import abc
import contextlib
import functools
import math
from collections.abc import Generator
from typing import Generic, TypeVar

import numpy as np

from longstride.agents.engine import Network
from longstride.agents.log import RunLog
from longstride.agents.normalization import Normalizer
from longstride.agents.off_policy import experiences
from longstride.agents.pace import Pace
from longstride.agents.policy import Policy
from longstride.agents.replay import Replay, ReplayBatch
from longstride.agents.settings import ReplaySettings
from longstride.agents.trainer import Arrays, RunConfig
from longstride.seeds import generator

S = TypeVar("S", bound=ReplaySettings)
# Several minibatches are drawn from the replay buffer at once, as long as their observations hold
# at most this many numbers.
_MOST_NUMBERS = 2**18


class ReplayLearner(abc.ABC, Generic[S]):
    """The base of the learners with a replay buffer. A subclass provides `act` and `update`."""

    policy: Policy

    def __init__(self, config: RunConfig[S]) -> None:
        self.config, self.settings = config, config.settings
        self.normalizer = Normalizer(config)
        self.rng = generator(config.seed, "learner", 0)

    @abc.abstractmethod
    def act(
        self, observations: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the policy's actions during training, and the observations' value estimates.

        The values may be None, unless the explorer uses values to decide when to explore.
        """

    @abc.abstractmethod
    def update(self, batches: ReplayBatch, rate: float) -> dict[str, float]:
        """Take a gradient step on each minibatch in turn, and return the last one's diagnostics.

        `batches` holds the minibatches one after another, and `rate` is the learning rate.
        """

    def for_replay(self, actions: np.ndarray) -> np.ndarray:
        """Convert actions to the form that the replay buffer stores and `update` receives."""
        return actions

    def after_step(self, earlier_steps: int, steps: int) -> None:
        """Do any periodic work after a decision, such as refreshing a target network.

        `earlier_steps` and `steps` are the run's step counts before and after the decision.
        """
        return

    @functools.cached_property
    def replay(self) -> Replay:
        """Return the replay buffer. It is made on first use, since only training needs one."""
        settings = self.settings
        most_decisions = self.config.steps + settings.n_envs
        return Replay(min(settings.buffer_size, most_decisions), self.config)

    def replay_state(self) -> Arrays:
        """Return the replay buffer's arrays for a checkpoint, or none if it holds large images."""
        return self.replay.state() if self.settings.saves_replay(self.config.layout) else {}

    def load_replay(self, arrays: Arrays) -> None:
        """Restore the replay buffer, if `arrays` includes one."""
        if "replay.ends" in arrays:
            self.replay.load(arrays)

    def train(self, log: RunLog) -> Generator[Policy, None, None]:
        settings, normalizer, replay = self.settings, self.normalizer, self.replay
        self.rng = generator(self.config.seed, "learner", log.env_steps)
        # A run that resumes without its replay buffer partly refills it before learning again.
        has_lost_replay = log.steps and not len(replay)
        refill = min(settings.learning_starts, settings.buffer_size) // 10 if has_lost_replay else 0
        pace, earlier_steps = Pace(settings, log), log.steps
        by_explorer = settings.warm_up == "explorer"
        stream = experiences(self.config, log, self.act, settings.learning_starts, by_explorer)
        with contextlib.closing(stream):
            for observations, actions, step in stream:
                packed, next_packed = map(normalizer.packed, (observations, step.next_observations))
                replay.add(packed, self.for_replay(actions), step, next_packed)
                normalizer.count_observations(observations)
                normalizer.count_rewards(step.rewards[None], step.discounts[None], step.ends[None])
                self.after_step(earlier_steps, log.steps)
                earlier_steps = log.steps
                updates = pace.updates(settings.train_freq, settings.learning_starts)
                if updates and len(replay) >= refill:
                    self._learn(replay, updates * settings.gradient_steps, log)
                yield self.policy

    def _learn(self, replay: Replay, count: int, log: RunLog) -> None:
        """Take `count` gradient steps, on minibatches drawn uniformly from the replay buffer."""
        settings = self.settings
        at_once = max(1, _MOST_NUMBERS // (settings.batch_size * math.prod(replay.shape)))
        for done in range(0, count, at_once):
            size = min(at_once, count - done) * settings.batch_size
            batches = self.normalized(replay.take(self.rng.integers(len(replay), size=size)))
            log.record_diagnostics(self.update(batches, settings.rate_at(log.progress)))
        log.record_gradient_steps(count)

    def normalized(self, raw: ReplayBatch) -> ReplayBatch:
        """Return transitions with their observations and rewards normalised for the network.

        The replay buffer keeps raw values, so that every minibatch gets the latest statistics.
        """
        return ReplayBatch(
            self.normalizer.standardized(raw.observations),
            raw.actions,
            self.normalizer.rewards(raw.rewards),
            raw.discounts,
            self.normalizer.standardized(raw.next_observations),
            raw.next_masks,
        )


def target_state(target: Network) -> Arrays:
    """Return a target network's weights, under names that differ from the online network's."""
    return {f"target.{name}": weights for name, weights in target.arrays().items()}


def load_target(target: Network, arrays: Arrays) -> None:
    """Load a target network's saved weights, or the online network's if it has none saved."""
    target.load({name: arrays.get(f"target.{name}", arrays[name]) for name in target.arrays()})
