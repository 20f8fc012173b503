"""What A2C, PPO and curiosity share: playing a rollout, and turning it into samples."""

import abc
from collections.abc import Generator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor, nn

from longstride.agents import networks
from longstride.agents.engine import A, Engine, Samples
from longstride.agents.log import TrainingLog
from longstride.agents.normalization import Normalizer
from longstride.agents.optimizer import Optimizer
from longstride.agents.pace import Pace
from longstride.agents.policy import Categorical, Policy, Prediction, allowed_only
from longstride.agents.returns import advantages
from longstride.agents.settings import A2CSettings
from longstride.agents.trainer import Arrays, Training
from longstride.macros.execution import Executor
from longstride.seeds import generator

S = TypeVar("S", bound=A2CSettings)


class Rollout(NamedTuple):
    """The decisions collected for one update, indexed by [time][env]."""

    observations: list[np.ndarray]
    masks: list[np.ndarray]  # empty without action masks
    choices: list[np.ndarray]
    rewards: np.ndarray
    discounts: np.ndarray
    ends: np.ndarray
    next_observations: list[np.ndarray]
    logits: Any  # [time * env, choices], as the engine's array
    values: np.ndarray  # with one more row, for the last next observations
    plain_sizes: list[int]  # of the plain agent's rollouts that it stands for: an update for each


def entropy(log_probabilities: Tensor) -> Tensor:
    return -(log_probabilities.exp() * log_probabilities).sum(1).mean()


def normalized(x: A) -> A:
    if len(x) < 2:
        return x
    centred = x - x.mean()
    return centred / ((centred @ centred / (len(x) - 1)) ** 0.5 + 1e-8)


class SoftmaxPolicy(Policy):
    def __init__(self, engine: Engine, normalizer: Normalizer) -> None:
        self._engine, self._normalizer = engine, normalizer

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        inputs = self._engine.put(self._normalizer.observations(observations))
        logits, values = map(self._engine.get, self._engine.predict(inputs))
        distribution = Categorical(allowed_only(logits, masks))
        return Prediction(distribution, self._normalizer.raw_values(values[:, 0]))


class OnPolicy(abc.ABC, Generic[S]):
    keeps_acting_graph: bool  # whether `update` begins with the engine's `forward_rollout`

    def __init__(self, training: Training[S], **more_modules: nn.Module) -> None:
        self.training = training
        self.settings = training.settings
        self.network = networks.ActorCritic(
            training.env.layout, training.n_choices, training.settings
        )
        self._modules = nn.ModuleDict({"network": self.network, **more_modules})
        networks.place(self._modules, training.device)
        self.optimizer = Optimizer(self._modules, training.settings)
        self.engine = networks.engine_for(
            self.network.trunk,
            self.network.neck,
            [self.network.policy, self.network.value],
            training,
            self.keeps_acting_graph,
        )
        self.normalizer = Normalizer(training)
        self.policy: Policy = SoftmaxPolicy(self.engine, self.normalizer)
        self.rng = generator(training.seed, "learner")

    @abc.abstractmethod
    def update(self, rollout: Rollout, progress: float) -> None: ...

    def train(self, log: TrainingLog) -> Generator[Policy, None, None]:
        self.rng = generator(self.training.seed, "learner", log.env_steps)
        with self.training.open(self.training.env_seeds(log)) as executor:
            log.start_clock()
            while not log.finished:
                rollout, before = self.collect(executor, log), self.optimizer.gradient_steps
                self.update(rollout, log.progress)
                log.record_gradient_steps(self.optimizer.gradient_steps - before)
                self.optimizer.check()
                yield self.policy

    def collect(self, executor: Executor, log: TrainingLog) -> Rollout:
        observations, masks, choices, steps = [], [], [], []
        pace, n_steps = Pace(self.settings, log), self.settings.n_steps
        end = pace.end_of_rollout(n_steps)
        # The argmax of logits plus Gumbel noise is a draw from their softmax.
        for noise in self.rng.gumbel(size=(n_steps, executor.n_envs, self.training.n_choices)):
            self.normalizer.count_observations(executor.observations)
            observations.append(self.normalizer.observations(executor.observations))
            if executor.masks is not None:
                masks.append(executor.masks)
            noise += self.engine.act(observations[-1])
            choices.append(allowed_only(noise, executor.masks).argmax(1))
            self.normalizer.count_rewards(step := executor.step(choices[-1]))
            steps.append(step := self.normalizer.transition(step))
            log.record(choices[-1], step.durations, step.episodes)
            if log.finished or pace.round >= end:
                break
        logits, values = self.engine.end_rollout(observations, step.next_observations)
        return Rollout(
            observations,
            masks,
            choices,
            np.array([step.rewards for step in steps]),
            np.array([step.discounts for step in steps]),
            np.array([step.ends for step in steps]),
            [step.next_observations for step in steps],
            logits,
            values.reshape(-1, executor.n_envs),
            pace.rollout_sizes(n_steps),
        )

    def samples(self, rollout: Rollout) -> Samples:
        """Compute a rollout's advantages and returns, and return them as the engine's arrays."""
        values, put = rollout.values, self.engine.put
        # A next value is the value of the step after, except where the episode timed out.
        next_values = values[1:].copy()
        timed_out = rollout.ends & (rollout.discounts > 0)
        if np.count_nonzero(timed_out):
            finals = [rollout.next_observations[t][i] for t, i in np.argwhere(timed_out).tolist()]
            next_values[timed_out] = self.engine.values(np.array(finals))
        estimates = advantages(
            rollout.rewards,
            rollout.discounts,
            rollout.ends,
            values[:-1],
            next_values,
            self.settings.gae_lambda,
        ).astype(np.float32)
        return Samples(
            choices=put(np.concatenate(rollout.choices)),
            masks=put(np.concatenate(rollout.masks)) if rollout.masks else None,
            advantages=put(estimates.ravel()),
            returns=put((estimates + values[:-1]).ravel()),
        )

    def weights(self) -> Arrays:
        return networks.arrays_of(self._modules) | self.normalizer.state()

    def state(self) -> Arrays:
        return self.weights() | self.optimizer.state()

    def load(self, arrays: Arrays) -> None:
        networks.load_arrays(self._modules, arrays)
        self.optimizer.load(arrays)
        self.normalizer.load(arrays)
