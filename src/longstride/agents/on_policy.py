"""What A2C, PPO and curiosity share: playing a rollout, and turning it into samples."""

import abc
import math
from collections.abc import Generator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from gymnasium import spaces
from torch import Tensor, nn

from longstride.agents import networks
from longstride.agents.engine import (
    A,
    Engine,
    Samples,
    gaussian_parts,
    log_likelihood,
    log_policy,
    of_choices,
)
from longstride.agents.log import TrainingLog
from longstride.agents.normalization import Normalizer
from longstride.agents.optimizer import Optimizer
from longstride.agents.pace import Pace
from longstride.agents.policy import Categorical, Gaussian, Policy, Prediction, allowed_only
from longstride.agents.returns import advantages
from longstride.agents.settings import A2CSettings
from longstride.agents.trainer import Arrays, Training
from longstride.macros.execution import Executor
from longstride.seeds import generator

S = TypeVar("S", bound=A2CSettings)
_NO_BOUND = 1e6  # A bound beyond this stands for none.


class Rollout(NamedTuple):
    """The decisions collected for one update, indexed by [time][env]."""

    observations: list[np.ndarray]
    masks: list[np.ndarray]  # empty without action masks
    actions: list[np.ndarray]
    rewards: np.ndarray
    discounts: np.ndarray
    ends: np.ndarray
    next_observations: list[np.ndarray]
    outputs: Any  # of the policy head, [time * env, outputs], as the engine's array
    values: np.ndarray  # with one more row, for the last next observations
    plain_sizes: list[int]  # of the plain agent's rollouts that it stands for: an update for each


def policy_terms(outputs: Tensor, samples: Samples[Tensor]) -> tuple[Tensor, Tensor]:
    """Return each action's log-probability, and the policy's mean entropy."""
    actions, masks = samples.actions, samples.masks
    if actions.ndim == 1:
        log_p = log_policy(outputs, masks)
        return of_choices(log_p, actions), -(log_p.exp() * log_p).sum(1).mean()
    entropies = (gaussian_parts(outputs)[1] + math.log(2 * math.pi * math.e) / 2).sum(1)
    return log_likelihood(outputs, actions, None), entropies.mean()


def normalized(x: A) -> A:
    if len(x) < 2:
        return x
    centred = x - x.mean()
    return centred / ((centred @ centred / (len(x) - 1)) ** 0.5 + 1e-8)


class NetworkPolicy(Policy):
    """The policy of an actor-critic: categorical over choices, or Gaussian in a Box."""

    def __init__(self, engine: Engine, normalizer: Normalizer, box: spaces.Box | None) -> None:
        self._engine, self._normalizer = engine, normalizer
        self.scale = None if box is None else _centre_and_radius(box)

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        inputs = self._engine.put(self._normalizer.observations(observations))
        outputs, values = map(self._engine.get, self._engine.predict(inputs))
        values = self._normalizer.raw_values(values[:, 0])
        if self.scale is None:
            return Prediction(Categorical(allowed_only(outputs, masks)), values)
        (mean, log_std), (centre, radius) = gaussian_parts(outputs), self.scale
        return Prediction(Gaussian(centre + radius * mean, radius * np.exp(log_std)), values)


def _centre_and_radius(box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return what maps the network's -1..1 to a Box. An unbounded dimension has a radius of 1."""
    low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
    has_low, has_high = low > -_NO_BOUND, high < _NO_BOUND
    low = np.where(has_low, low, np.minimum(-1, high - 2))
    high = np.where(has_high, high, np.maximum(1, low + 2))
    low, high = (
        np.where(has_low & ~has_high, high - 2, low),
        np.where(has_high & ~has_low, low + 2, high),
    )
    return (low + high) / 2, (high - low) / 2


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
        self.policy = NetworkPolicy(self.engine, self.normalizer, training.env.layout.box)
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
        observations, masks, actions, steps = [], [], [], []
        pace, n_steps = Pace(self.settings, log), self.settings.n_steps
        end = pace.end_of_rollout(n_steps)
        for noise in self._noise(n_steps, executor.n_envs):
            self.normalizer.count_observations(executor.observations)
            observations.append(self.normalizer.observations(executor.observations))
            if executor.masks is not None:
                masks.append(executor.masks)
            action, played = self._sample(self.engine.act(observations[-1]), noise, executor.masks)
            actions.append(action)
            self.normalizer.count_rewards(step := executor.step(played))
            steps.append(step := self.normalizer.transition(step))
            log.record(action, step.durations, step.episodes)
            if log.finished or pace.round >= end:
                break
        outputs, values = self.engine.end_rollout(observations, step.next_observations)
        return Rollout(
            observations,
            masks,
            actions,
            np.array([step.rewards for step in steps]),
            np.array([step.discounts for step in steps]),
            np.array([step.ends for step in steps]),
            [step.next_observations for step in steps],
            outputs,
            values.reshape(-1, executor.n_envs),
            pace.rollout_sizes(n_steps),
        )

    def _noise(self, n_steps: int, n_envs: int) -> np.ndarray:
        if self.policy.scale is None:
            return self.rng.gumbel(size=(n_steps, n_envs, self.training.n_choices))
        return self.rng.standard_normal((n_steps, n_envs, len(self.policy.scale[0])), np.float32)

    def _sample(
        self, outputs: np.ndarray, noise: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions as the loss takes them, and as the environments do."""
        if self.policy.scale is None:
            # The argmax of logits plus Gumbel noise is a draw from their softmax.
            choices = allowed_only(outputs + noise, masks).argmax(1)
            return choices, choices
        (mean, log_std), (centre, radius) = gaussian_parts(outputs), self.policy.scale
        actions = mean + np.exp(log_std) * noise
        return actions, centre + radius * actions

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
            actions=put(np.concatenate(rollout.actions)),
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
