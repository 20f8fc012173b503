"""What A2C, PPO and curiosity share: playing a rollout, and turning it into samples."""

import abc
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from longstride.learners import by_hand, networks
from longstride.learners.log import TrainingLog
from longstride.learners.optimizer import Optimizer
from longstride.learners.returns import advantages
from longstride.learners.settings import A2CSettings
from longstride.learners.training import Arrays, Training, allowed_only
from longstride.macros.execution import Executor
from longstride.seeds import generator

S = TypeVar("S", bound=A2CSettings)
A = TypeVar("A", np.ndarray, Tensor)


class Rollout(NamedTuple):
    """Everything is indexed by [time][env]."""

    observations: list[np.ndarray]
    masks: list[np.ndarray]  # empty without action masks
    choices: list[np.ndarray]
    rewards: np.ndarray
    discounts: np.ndarray
    ends: np.ndarray
    next_observations: list[np.ndarray]
    logits: list[Any]  # tensors, or arrays where the network runs by hand
    values: list[Tensor]  # empty where the network runs by hand


class Samples(NamedTuple, Generic[A]):
    """A rollout's decisions along one axis, with what each should teach."""

    choices: A
    masks: A | None
    advantages: A
    returns: A


def log_policy(logits: Tensor, masks: Tensor | None) -> Tensor:
    """Log-probabilities. A masked choice gets a finite one, so that 0 log 0 comes out as 0."""
    return (logits if masks is None else logits.masked_fill(~masks, -1e8)).log_softmax(1)


def of_choices(table: Tensor, choices: Tensor) -> Tensor:
    return table.gather(1, choices[:, None]).squeeze(1)


def entropy(log_probabilities: Tensor) -> Tensor:
    return -(log_probabilities.exp() * log_probabilities).sum(1).mean()


def normalized(x: A) -> A:
    if len(x) < 2:
        return x
    centred = x - x.mean()
    return centred / ((centred @ centred / (len(x) - 1)) ** 0.5 + 1e-8)


class OnPolicy(abc.ABC, Generic[S]):
    # Whether `update` differentiates the very features that the rollout was played with, which
    # saves a forward pass.
    keeps_acting_graph: bool
    is_stochastic = True

    def __init__(self, training: Training[S], **more_modules: nn.Module) -> None:
        self.training = training
        self.settings = training.settings
        self.network = networks.ActorCritic(
            training.env.layout, training.n_choices, training.settings
        )
        self._modules = nn.ModuleDict({"network": self.network, **more_modules})
        networks.place(self._modules, training.device)
        self.optimizer = Optimizer(self._modules, training.settings)
        self.by_hand = by_hand.applies(self.network.trunk, training.device)
        if self.by_hand:
            self.policy = by_hand.NumpyMLP(self.network.policy)
            self.value = by_hand.NumpyMLP(self.network.value)
        self.rng = generator(training.seed, "learner")

    @abc.abstractmethod
    def update(self, rollout: Rollout, progress: float) -> None: ...

    def learn(self, log: TrainingLog, pause: Callable[[], None]) -> None:
        self.rng = generator(self.training.seed, "learner", log.env_steps)
        with self.training.open(self.training.env_seeds(log)) as executor:
            log.start_clock()
            while not log.finished:
                with torch.set_grad_enabled(self.keeps_acting_graph):
                    rollout = self.collect(executor, log)
                self.update(rollout, log.progress)
                self.optimizer.check()
                pause()

    def collect(self, executor: Executor, log: TrainingLog) -> Rollout:
        observations, masks, choices, steps, values = [], [], [], [], []
        logits: list[Any] = []
        features: list[Tensor] = []
        # The argmax of logits plus Gumbel noise is a draw from their softmax.
        for noise in self.rng.gumbel(size=(self.settings.n_steps, *executor.choice_shape)):
            observations.append(executor.observations)
            if executor.masks is not None:
                masks.append(executor.masks)
            if self.by_hand:
                logits.append(self.policy(executor.observations))
                noise += logits[-1]
            else:
                seen = self.network.trunk(self.tensor(executor.observations))
                features += [seen] * self.keeps_acting_graph
                with torch.no_grad():
                    outputs = self.network.heads(seen)
                logits.append(outputs[0])
                values.append(outputs[1])
                noise += outputs[0].cpu().numpy()
            choices.append(allowed_only(noise, executor.masks).argmax(1))
            steps.append(step := executor.step(choices[-1]))
            log.record(choices[-1], step.durations, step.episodes)
            if log.finished:
                break
        if features:
            # The dense layers are far quicker to differentiate in one batch than step by step.
            logits, values = ([each] for each in self.network.heads(torch.cat(features)))
        return Rollout(
            observations,
            masks,
            choices,
            np.array([step.rewards for step in steps]),
            np.array([step.discounts for step in steps]),
            np.array([step.ends for step in steps]),
            [step.next_observations for step in steps],
            logits,
            values,
        )

    def samples(self, rollout: Rollout) -> Samples[np.ndarray]:
        last = rollout.next_observations[-1]
        if self.by_hand:
            values = self._values(np.concatenate([*rollout.observations, last]))
        else:
            played = torch.cat(rollout.values).detach().cpu().numpy()
            values = np.concatenate([played, self._values(last)])
        values = values.reshape(-1, len(last))
        # A next value is the value of the step after, except where the episode timed out.
        next_values = values[1:].copy()
        timed_out = rollout.ends & (rollout.discounts > 0)
        if np.count_nonzero(timed_out):
            finals = [rollout.next_observations[t][i] for t, i in np.argwhere(timed_out).tolist()]
            next_values[timed_out] = self._values(np.array(finals))
        estimates = advantages(
            rollout.rewards,
            rollout.discounts,
            rollout.ends,
            values[:-1],
            next_values,
            self.settings.gae_lambda,
        ).astype(np.float32)
        return Samples(
            choices=np.concatenate(rollout.choices),
            masks=np.concatenate(rollout.masks) if rollout.masks else None,
            advantages=estimates.ravel(),
            returns=(estimates + values[:-1]).ravel(),
        )

    def value_gradient(self, observations: np.ndarray, returns: np.ndarray) -> None:
        """By hand, the gradient of vf_coef mean((R - V(s))^2)."""
        errors = self.value(observations) - returns[:, None]
        self.value.backward(errors * (2 * self.settings.vf_coef / len(errors)))

    def predict(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.by_hand:
            return self.policy(observations), self._values(observations)
        with torch.no_grad():
            logits, values = self.network(self.tensor(observations))
        return logits.cpu().numpy(), values.cpu().numpy()

    def tensor(self, array: np.ndarray) -> Tensor:
        return networks.tensor(array, self.training.device)

    def tensors(self, samples: Samples[np.ndarray]) -> Samples[Tensor]:
        return Samples._make(None if part is None else self.tensor(part) for part in samples)

    def weights(self) -> Arrays:
        return networks.arrays_of(self._modules)

    def state(self) -> Arrays:
        return self.weights() | self.optimizer.state()

    def load(self, arrays: Arrays) -> None:
        networks.load_arrays(self._modules, arrays)
        self.optimizer.load(arrays)

    def _values(self, observations: np.ndarray) -> np.ndarray:
        return self.value(observations)[:, 0] if self.by_hand else self.predict(observations)[1]
