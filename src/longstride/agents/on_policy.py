"""What A2C, PPO and curiosity share: playing a rollout, and turning it into samples."""

import abc
from collections.abc import Generator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from longstride.agents.actor_critic import Coefficients, Samples, sample
from longstride.agents.architecture import Architecture, Head
from longstride.agents.engine import Network, new_network, refuse_if_diverged
from longstride.agents.log import RunLog
from longstride.agents.normalization import Normalizer
from longstride.agents.on_policy_diagnostics import explained_variance
from longstride.agents.pace import Pace
from longstride.agents.policy import (
    Categorical,
    Gaussian,
    MultiCategorical,
    Policy,
    Prediction,
    Timed,
    allowed_only,
)
from longstride.agents.returns import advantages
from longstride.agents.settings import A2CSettings
from longstride.agents.trainer import Arrays, RunConfig
from longstride.envs.box_scale import scale_of
from longstride.exploration.noise import Noise
from longstride.macros.durations import TimedBox
from longstride.macros.execution import Executor
from longstride.seeds import generator

S = TypeVar("S", bound=A2CSettings)


class Rollout(NamedTuple):
    """The decisions collected for one update. Arrays are indexed by [time, env]."""

    inputs: np.ndarray  # the observations, as the network takes them
    outputs: np.ndarray
    masks: np.ndarray
    choices: np.ndarray  # with a last axis for the policy's categoricals
    continuous_actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    ends: np.ndarray
    is_last: np.ndarray  # of its episode or of the rollout, so its next input is not in `inputs`
    last_inputs: np.ndarray  # the true next input of each of those, in order
    plain_sizes: list[int]  # of the plain agent's rollouts that it stands for: an update for each


class Update(NamedTuple):
    """What learning from one rollout leaves for the log."""

    gradient_steps: int
    samples: Samples
    measures: dict[str, float]  # the diagnostics that came with the gradients


def flat(by_time: np.ndarray) -> np.ndarray:
    return by_time.reshape(by_time.shape[0] * by_time.shape[1], *by_time.shape[2:])


def actor_critic(config: RunConfig) -> Architecture:
    """Describe the network. Its outputs are the logits, the means, the value and each log(std)."""
    n_outputs = config.n_choices + config.n_dimensions
    policy = Head("network.policy", n_outputs, 0.01, first_biases=tuple(config.log_prior))
    return Architecture(
        (policy, Head("network.value", 1)),
        ("network.trunk", "network.neck"),
        activation="tanh",
        is_orthogonal=True,
        n_log_stds=config.n_dimensions,
        reuses_acting=not config.settings.reuses_rollouts,
    )


class NetworkPolicy(Policy):
    """The policy of an actor-critic: one categorical, several, or a Gaussian in a Box."""

    def __init__(self, network: Network, normalizer: Normalizer, config: RunConfig) -> None:
        self._network, self._normalizer = network, normalizer
        self._n_logits, self._sizes = config.n_choices, config.categorical_sizes
        self.value_column = config.n_choices + config.n_dimensions
        self._is_multi = config.env.layout.categoricals is not None
        box = config.env.layout.box
        self._scale = None if box is None else scale_of(box)
        self._numbers = (
            np.zeros(0) if box is None else TimedBox(box, config.variant.durations).centres
        )

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        outputs = self._network.predict(self._normalizer.inputs(observations))
        n_logits, value = self._n_logits, self.value_column
        values = self._normalizer.raw_values(outputs[:, value])
        if self._scale is None:
            logits = allowed_only(outputs[:, :n_logits], masks)
            if self._is_multi:
                return Prediction(MultiCategorical(logits, self._sizes), values)
            return Prediction(Categorical(logits), values)
        mean, std = outputs[:, n_logits:value], np.exp(outputs[:, value + 1 :])
        centre, radius, _ = self._scale
        gaussian = Gaussian(centre + radius * mean, radius * std)
        if not n_logits:
            return Prediction(gaussian, values)
        durations = Categorical(outputs[:, :n_logits])
        return Prediction(Timed(gaussian, durations, self._numbers), values)

    def actions(self, choices: np.ndarray, continuous_actions: np.ndarray) -> np.ndarray:
        """Return what was sampled, as the executor takes it."""
        if self._scale is None:
            return choices if self._is_multi else choices[:, 0]
        scaled = self._scale.centre + self._scale.radius * continuous_actions
        return np.hstack([scaled, self._numbers[choices]]) if self._n_logits else scaled


class OnPolicy(abc.ABC, Generic[S]):
    def __init__(self, config: RunConfig[S], network: Network | None = None) -> None:
        self.config, self.settings = config, (settings := config.settings)
        self.network = network or new_network(config, actor_critic(config))
        self.normalizer = Normalizer(config)
        self.policy = NetworkPolicy(self.network, self.normalizer, config)
        self.coefficients = Coefficients(
            float(settings.vf_coef),
            float(settings.ent_coef),
            settings.normalize_advantage,
            config.log_prior,
        )
        self.edges = np.append(0, config.categorical_sizes.cumsum())
        self._reseed(0)

    @abc.abstractmethod
    def update(self, rollout: Rollout, rate: float) -> Update:
        """Learn from a rollout, at this learning rate."""

    def diagnostics(self, rollout: Rollout, update: Update) -> dict[str, float]:
        """Return the diagnostics of the update that has just been made."""
        explained = explained_variance(update.samples.returns, update.samples.advantages)
        return update.measures | ({} if explained is None else {"explained_variance": explained})

    def train(self, log: RunLog) -> Generator[Policy, None, None]:
        self._reseed(log.env_steps)
        with self.config.open(self.config.env_seeds(log)) as executor:
            log.start_clock()
            while not log.finished:
                rollout = self.collect(executor, log)
                update = self.update(rollout, self.settings.rate_at(log.progress))
                log.record_gradient_steps(update.gradient_steps)
                refuse_if_diverged(self.network)
                if log.wants_diagnostics:
                    log.record_diagnostics(self.diagnostics(rollout, update))
                yield self.policy

    def collect(self, executor: Executor, log: RunLog) -> Rollout:
        normalizer, decisions, steps = self.normalizer, [], []
        pace, n_steps = Pace(self.settings, log), self.settings.n_steps
        end = pace.end_of_rollout(n_steps)
        anything = np.ones((executor.n_envs, self.config.n_choices), bool)
        for noise in self._noise.draws(n_steps):
            normalizer.count_observations(executor.observations)
            inputs = normalizer.inputs(executor.observations)
            outputs = self.network.act(inputs)
            masks = anything if executor.masks is None else executor.masks
            choices, continuous = sample(outputs, masks, noise, self.edges)
            actions = self.policy.actions(choices, continuous)
            step = executor.step(actions)
            self._noise.observe(step.ends)
            decisions.append((inputs, outputs, masks, choices, continuous))
            steps.append((step.rewards, step.discounts, step.ends, step.next_observations))
            log.record(actions, step.durations, step.episodes)
            if log.finished or pace.round >= end:
                break
        *outcomes, following = zip(*steps, strict=True)
        rewards, discounts, ends = map(np.array, outcomes)
        is_last = ends.copy()
        is_last[-1] = True
        last = np.array([following[t][i] for t, i in np.argwhere(is_last).tolist()])
        inputs, outputs, masks, choices, continuous = map(np.array, zip(*decisions, strict=True))
        return Rollout(
            *(inputs, outputs, masks, choices, continuous),
            normalizer.count_rewards(rewards, discounts, ends),
            *(discounts, ends, is_last),
            normalizer.inputs(last),
            pace.rollout_sizes(n_steps),
        )

    def _reseed(self, steps: int) -> None:
        config = self.config
        self.rng = generator(config.seed, "learner", steps)
        shape = self.settings.n_envs, config.n_choices, config.n_dimensions
        self._noise = Noise(shape, config.explorer, self.rng)

    def samples(self, rollout: Rollout) -> Samples:
        """Compute a rollout's advantages and returns."""
        values = rollout.outputs[:, :, self.policy.value_column].copy()
        next_values = np.empty_like(values)
        next_values[:-1] = values[1:]
        last_outputs = self.network.predict(rollout.last_inputs)
        next_values[rollout.is_last] = last_outputs[:, self.policy.value_column]
        steps = rollout.rewards, rollout.discounts, rollout.ends
        estimates = advantages(*steps, values, next_values, float(self.settings.gae_lambda))
        return Samples(
            flat(rollout.masks),
            flat(rollout.choices),
            flat(rollout.continuous_actions),
            flat(estimates),
            flat(estimates + values),
            self.edges,
        )

    def weights(self) -> Arrays:
        return self.network.arrays() | self.normalizer.state()

    def state(self) -> Arrays:
        return self.weights() | self.network.optimizer_state()

    def load(self, arrays: Arrays) -> None:
        self.network.load(arrays)
        self.normalizer.load(arrays)
