"""What A2C, PPO and curiosity share: collecting a rollout, and computing its advantages."""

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
    TimedGaussian,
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
    outputs: np.ndarray  # the network's outputs when it acted
    masks: np.ndarray
    choices: np.ndarray  # the discrete actions, with a last axis for the policy's categoricals
    continuous_actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    ends: np.ndarray
    # True at the last decision of an episode or of the rollout, whose next input is not in
    # `inputs`.
    is_last: np.ndarray
    last_inputs: np.ndarray  # the true next input of each decision in `is_last`, in order
    # The sizes of the plain agent's rollouts over the same steps. The learner makes one update for
    # each. There are several only with `pace=step`.
    plain_sizes: list[int]


class Update(NamedTuple):
    """The outcome of learning from one rollout, from which the log gets its diagnostics."""

    gradient_steps: int
    samples: Samples
    diagnostics: dict[str, float]  # those that were computed along with the gradients


def flat(by_time: np.ndarray) -> np.ndarray:
    """Merge the first two axes of an array, so that [time, env, ...] becomes [time * env, ...]."""
    return by_time.reshape(by_time.shape[0] * by_time.shape[1], *by_time.shape[2:])


def actor_critic(config: RunConfig) -> Architecture:
    """Return the architecture of an actor-critic network, with a policy head and a value head.

    A row of its outputs has the logits, the Gaussian's means, the value, and each log(std).
    """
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
    """The policy that turns an actor-critic network's outputs into a distribution and values.

    The distribution is one categorical, several, or a Gaussian for a Box of actions. With
    durations, the Gaussian is paired with a categorical over how long the action lasts.
    """

    def __init__(self, network: Network, normalizer: Normalizer, config: RunConfig) -> None:
        self._network, self._normalizer = network, normalizer
        self._n_logits, self._sizes = config.n_choices, config.categorical_sizes
        self.value_column = config.n_choices + config.n_dimensions
        self._is_multi = config.env.layout.categoricals is not None
        box = config.env.layout.box
        self._scale = None if box is None else scale_of(box)
        self._duration_codes = (
            np.zeros(0) if box is None else TimedBox(box, config.variant.durations).centres
        )

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        outputs = self._network.predict(self._normalizer.inputs(observations))
        n_logits, value_column = self._n_logits, self.value_column
        values = self._normalizer.raw_values(outputs[:, value_column])
        if self._scale is None:
            logits = allowed_only(outputs[:, :n_logits], masks)
            if self._is_multi:
                return Prediction(MultiCategorical(logits, self._sizes), values)
            return Prediction(Categorical(logits), values)
        mean, std = outputs[:, n_logits:value_column], np.exp(outputs[:, value_column + 1 :])
        centre, radius, _ = self._scale
        gaussian = Gaussian(centre + radius * mean, radius * std)
        if not n_logits:
            return Prediction(gaussian, values)
        durations = Categorical(outputs[:, :n_logits])
        return Prediction(TimedGaussian(gaussian, durations, self._duration_codes), values)

    def actions(self, choices: np.ndarray, continuous_actions: np.ndarray) -> np.ndarray:
        """Convert sampled choices and unscaled continuous actions to what the executor takes."""
        if self._scale is None:
            return choices if self._is_multi else choices[:, 0]
        scaled = self._scale.centre + self._scale.radius * continuous_actions
        return np.hstack([scaled, self._duration_codes[choices]]) if self._n_logits else scaled


class OnPolicy(abc.ABC, Generic[S]):
    """The base of the on-policy learners, which alternate collecting a rollout and an `update`.

    It follows the `Trainer` protocol. A subclass may bring its own `network`.
    """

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
        """Learn from a rollout, at the learning rate `rate`."""

    def diagnostics(self, rollout: Rollout, update: Update) -> dict[str, float]:
        """Return the losses and other statistics of an update by name, with the explained variance.

        `update` is what the method `update` has just returned for this `rollout`.
        """
        explained = explained_variance(update.samples.returns, update.samples.advantages)
        return update.diagnostics | ({} if explained is None else {"explained_variance": explained})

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
        """Step the environments by sampling from the policy, and return one rollout.

        The rollout ends after `n_steps` rounds, or when the budget is spent.
        """
        normalizer, decisions, steps = self.normalizer, [], []
        pace, n_steps = Pace(self.settings, log), self.settings.n_steps
        end = pace.end_of_rollout(n_steps)
        all_allowed = np.ones((executor.n_envs, self.config.n_choices), bool)
        for noise in self._noise.draws(n_steps):
            normalizer.count_observations(executor.observations)
            inputs = normalizer.inputs(executor.observations)
            outputs = self.network.act(inputs)
            masks = all_allowed if executor.masks is None else executor.masks
            choices, continuous = sample(outputs, masks, noise, self.edges)
            actions = self.policy.actions(choices, continuous)
            step = executor.step(actions)
            self._noise.observe(step.ends)
            decisions.append((inputs, outputs, masks, choices, continuous))
            steps.append((step.rewards, step.discounts, step.ends, step.next_observations))
            log.record(actions, step.durations, step.episodes)
            if log.finished or pace.round >= end:
                break
        *outcomes, next_observations = zip(*steps, strict=True)
        rewards, discounts, ends = map(np.array, outcomes)
        is_last = ends.copy()
        is_last[-1] = True
        last_observations = np.array(
            [next_observations[t][i] for t, i in np.argwhere(is_last).tolist()]
        )
        inputs, outputs, masks, choices, continuous = map(np.array, zip(*decisions, strict=True))
        return Rollout(
            inputs=inputs,
            outputs=outputs,
            masks=masks,
            choices=choices,
            continuous_actions=continuous,
            rewards=normalizer.count_rewards(rewards, discounts, ends),
            discounts=discounts,
            ends=ends,
            is_last=is_last,
            last_inputs=normalizer.inputs(last_observations),
            plain_sizes=pace.rollout_sizes(n_steps),
        )

    def _reseed(self, steps: int) -> None:
        """Restart the random stream from the step count, so that a resumed run draws new noise."""
        config = self.config
        self.rng = generator(config.seed, "learner", steps)
        shape = self.settings.n_envs, config.n_choices, config.n_dimensions
        self._noise = Noise(shape, config.explorer, self.rng)

    def samples(self, rollout: Rollout) -> Samples:
        """Return a rollout's decisions along one axis, with their advantages and returns by GAE."""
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
