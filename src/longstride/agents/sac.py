"""Soft Actor-Critic (Haarnoja et al. 2018), with a learnt temperature T.

The actor draws u from a Gaussian, and takes the action a = tanh(u), scaled to the Box. A dimension
that lacks a bound takes u itself. Q combines the values of two critics, and Q' those of their
target networks. With a `pessimism` of 1 the combination is the lower of the two, as in the paper,
and with 0 it is their mean.

    critic loss      = mean((Q_i(s, a) - r - discount V(s'))^2) / 2, for each critic i
    V(s')            = Q'(s', a') - T log pi(a'|s'), where the actor draws a'
    actor loss       = mean(T log pi(a|s) - Q(s, a)), where the actor draws a
    temperature loss = -log(T) mean(log pi(a|s) + target entropy)

With durations, the agent also picks how many steps each action lasts. The actor then has a
probability p(d) for each duration d, and a critic has a value for each. V and the actor's loss are
expectations over d. The term T log pi counts once for each step that the action lasts, so that no
duration earns more entropy for a step than another. The actor's loss also has T KL(p, prior), which
keeps every duration in use.
"""

import math
from typing import NamedTuple

import numpy as np

from longstride.agents.architecture import Architecture, Head
from longstride.agents.compiled import compiled, compiled_update
from longstride.agents.engine import Network, new_network, refuse_if_diverged
from longstride.agents.policy import Policy, Prediction
from longstride.agents.replay import ReplayBatch
from longstride.agents.replay_learner import ReplayLearner, load_target, target_state
from longstride.agents.settings import ADAM_BETAS, SACSettings
from longstride.agents.trainer import Arrays, RunConfig
from longstride.envs.box_scale import scale_of
from longstride.macros.durations import TimedBox, durations_up_to

LOWEST_LOG_STD, HIGHEST_LOG_STD = -20.0, 2.0


class Constants(NamedTuple):
    """The fixed quantities of SAC's update, in a form that compiled code can take.

    An agent that doesn't pick durations counts as having a single duration, of one step.
    """

    is_squashed: np.ndarray  # whether each action dimension goes through tanh
    log_prior: np.ndarray  # the log-probability of each duration under the prior
    entropy_weights: np.ndarray  # the discounted steps of each duration, over the shortest one's
    target_entropy: float
    pessimism: float
    tau: float
    policy_delay: int


class Draws(NamedTuple):
    """Actions drawn from the actor, with a row for each observation."""

    actions: np.ndarray  # as the critics take them: from -1 to 1 in each bounded dimension
    log_probabilities: np.ndarray  # log pi(a|s) of each action
    duration_probabilities: np.ndarray  # [rows, durations]


def actor_network(config: RunConfig) -> Architecture:
    """Return the actor's architecture. It outputs the durations' logits, the means and log(std)."""
    log_prior = _log_prior(config)
    head = Head("actor.head", len(log_prior) + 2 * config.n_dimensions, 1, (*log_prior,))
    return Architecture((head,), ("actor.trunk", "actor.neck"))


class SAC(ReplayLearner[SACSettings]):
    """The Soft Actor-Critic learner: an actor, twin critics with targets, and a temperature."""

    def __init__(self, config: RunConfig[SACSettings]) -> None:
        super().__init__(config)
        settings, box, n_dimensions = self.settings, config.layout.box, config.n_dimensions
        assert box is not None
        self._scale, self._timed = scale_of(box), TimedBox(box, config.variant.durations)
        self._durations = durations_up_to(config.variant.durations)
        self.constants = _constants(config, self._scale.is_bounded)
        n_durations = len(self.constants.log_prior)

        self.actor = new_network(config, actor_network(config))
        twins = Head("critics.first", n_durations), Head("critics.second", n_durations)
        self.critics = new_network(
            config,
            Architecture(twins, ("critics.trunk", "critics.neck"), n_actions_in=n_dimensions),
        )
        self.targets = self.critics.frozen_copy()
        # The entries are log(T), the mean and the mean square of its gradient for Adam, the count
        # of its own updates, and the count of the critics' updates.
        self.temperature = np.array([math.log(settings.initial_temperature), 0, 0, 0, 0])
        self.policy = _ActorPolicy(self)
        explorer = config.explorer
        self._needs_values = explorer is not None and not explorer.trigger_kind.is_blind

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        inputs = self.normalizer.inputs(observations)
        outputs = self.actor.predict(inputs)
        values = self.values(inputs, outputs) if self._needs_values else None
        return self.actions(outputs, self.rng), values

    def actions(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Turn the actor's outputs into actions in the Box, by sampling with `rng`.

        Without `rng`, return the likeliest actions. With durations, a last column has the code of
        each action's duration.
        """
        shape, n_durations = (len(outputs), len(self._scale.centre)), len(self._timed.centres)
        noise = rng.standard_normal(shape, np.float32) if rng else np.zeros(shape, np.float32)
        unscaled = draw(outputs, noise, self.constants).actions
        actions = self._scale.centre + self._scale.radius * unscaled
        if n_durations == 1:
            return actions
        gumbel = rng.gumbel(size=(len(outputs), n_durations)) if rng else 0
        durations = (outputs[:, :n_durations] + gumbel).argmax(1)
        return np.column_stack([actions, self._timed.centres[durations]])

    def values(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return the critics' value of the actor's likeliest action, in the rewards' own unit.

        `outputs` are the actor's outputs for these `inputs`. The value includes no entropy bonus
        for the present step.
        """
        no_noise = np.zeros((len(outputs), len(self._scale.centre)), np.float32)
        likeliest = draw(outputs, no_noise, self.constants)
        q_values, _ = self.critics.forward_critic(inputs, likeliest.actions)
        return self.normalizer.raw_values(soft_values(q_values, likeliest, 0.0, self.constants))

    def for_replay(self, actions: np.ndarray) -> np.ndarray:
        """Return actions rescaled for the critics, with a last column of duration indices."""
        centre, radius, _ = self._scale
        stored = np.zeros((len(actions), len(centre) + 1))
        np.divide(actions[:, : len(centre)] - centre, radius, stored[:, :-1], where=radius > 0)
        if len(self._timed.centres) > 1:
            stored[:, -1] = np.searchsorted(self._durations, self._timed.durations(actions))
        return stored

    def update(self, batches: ReplayBatch, rate: float) -> dict[str, float]:
        size = self.settings.batch_size
        shape = len(batches.rewards) // size, 2, size, len(self._scale.centre)
        loss, q_value, entropy = gradient_steps(
            self.actor,
            self.critics,
            self.targets,
            self.temperature,
            batches,
            self.rng.standard_normal(shape, np.float32),
            self.constants,
            rate,
        )
        refuse_if_diverged(self.critics)
        temperature = math.exp(self.temperature[0])
        return {
            "value_loss": loss,
            "q_value": q_value,
            "entropy": entropy,
            "temperature": temperature,
        }

    def weights(self) -> Arrays:
        return self.actor.arrays() | self.critics.arrays() | self.normalizer.state()

    def state(self) -> Arrays:
        targets = target_state(self.targets)
        optimizers = self.actor.optimizer_state() | self.critics.optimizer_state()
        temperature = {"temperature": self.temperature.copy()}
        return self.weights() | targets | optimizers | temperature | self.replay_state()

    def load(self, arrays: Arrays) -> None:
        for part in (self.actor, self.critics, self.normalizer):
            part.load(arrays)
        load_target(self.targets, arrays)
        self.temperature[:] = arrays.get("temperature", self.temperature)
        self.load_replay(arrays)


def _log_prior(config: RunConfig) -> np.ndarray:
    """Return each duration's log-probability under the prior, in which d has the weight 1 / d."""
    weights = 1 / np.array(durations_up_to(config.variant.durations))
    return np.log(weights / weights.sum())


def _constants(config: RunConfig[SACSettings], is_bounded: np.ndarray) -> Constants:
    settings, durations = config.settings, np.array(durations_up_to(config.variant.durations))
    decay = settings.gamma**config.variant.repeat if settings.discount == "step" else 1.0
    is_auto = settings.target_entropy == "auto"
    return Constants(
        is_squashed=is_bounded,
        log_prior=_log_prior(config),
        entropy_weights=np.array([(decay ** np.arange(each)).sum() for each in durations]),
        target_entropy=float(-len(is_bounded) if is_auto else settings.target_entropy),
        pessimism=float(settings.pessimism),
        tau=float(settings.tau),
        policy_delay=settings.policy_delay,
    )


class _Actions(NamedTuple):
    """The actor's distribution over the environment's actions."""

    learner: SAC
    outputs: np.ndarray

    def mode(self) -> np.ndarray:
        return self.learner.actions(self.outputs, None)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.learner.actions(self.outputs, rng)


class _ActorPolicy(Policy):
    """SAC's policy, whose actions come from the actor and whose values come from the critics."""

    def __init__(self, learner: SAC) -> None:
        self._learner = learner

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        inputs = self._learner.normalizer.inputs(observations)
        outputs = self._learner.actor.predict(inputs)
        return Prediction(_Actions(self._learner, outputs), self._learner.values(inputs, outputs))


@compiled_update
def gradient_steps(
    actor: Network,
    critics: Network,
    targets: Network,
    temperature: np.ndarray,
    batches: ReplayBatch,
    noise: np.ndarray,
    constants: Constants,
    rate: float,
) -> tuple[float, float, float]:
    """Run SAC's update on each minibatch, and return the last critic loss, mean Q and entropy.

    The critics and their targets are updated on every minibatch. The actor and the temperature are
    updated once in every `policy_delay`. `noise` is standard normal, with the shape [minibatches,
    2, rows, dimensions]. On its second axis, 0 is for the next action and 1 for the present one.
    """
    size, loss, q_value, entropy = noise.shape[2], 0.0, 0.0, 0.0
    for step in range(len(noise)):
        start, stop = step * size, (step + 1) * size
        inputs, next_inputs = (
            batches.observations[start:stop],
            batches.next_observations[start:stop],
        )
        t = math.exp(temperature[0])

        next_draws = draw(actor.predict(next_inputs), noise[step, 0], constants)
        next_q_values, _ = targets.forward_critic(next_inputs, next_draws.actions)
        next_values = soft_values(next_q_values, next_draws, t, constants)
        q_values, tape = critics.forward_critic(inputs, batches.actions[start:stop, :-1].copy())
        gradients, loss, q_value = _critic_loss(q_values, next_values, batches, start)
        critics.backward(tape, gradients)
        critics.optimizer_step(rate)
        entropy = -_mean(next_draws.log_probabilities)

        temperature[4] += 1
        if temperature[4] % constants.policy_delay == 0:
            outputs, actor_tape = actor.forward(actor.to_device(inputs), np.arange(size))
            draws = draw(outputs, noise[step, 1], constants)
            q_values, tape = critics.forward_critic(inputs, draws.actions)
            action_gradients = critics.action_gradients(
                tape, _q_value_gradients(q_values, draws, constants)
            )
            gradients = _actor_gradients(
                outputs, noise[step, 1], draws, q_values, action_gradients, t, constants
            )
            actor.backward(actor_tape, gradients)
            actor.optimizer_step(rate)
            excess_entropy = -_mean(draws.log_probabilities) - constants.target_entropy
            _step_temperature(temperature, excess_entropy, rate)
        targets.soft_update(critics, constants.tau)
    return loss, q_value, entropy


@compiled
def draw(outputs: np.ndarray, noise: np.ndarray, constants: Constants) -> Draws:
    """Draw an action for each row of the actor's outputs, and compute its log-probability.

        u         = mean + std * noise
        log pi(a) = sum over dimensions of log N(u; mean, std) - log(1 - tanh(u)^2)

    The last term corrects for the squashing. It is computed as log(4 e / (1 + e)^2), with
    e = exp(-2 |u|), which stays exact where tanh(u) rounds to 1.
    """
    (n, n_dimensions), n_durations = noise.shape, len(constants.log_prior)
    actions, log_probs = np.empty((n, n_dimensions), np.float32), np.empty(n)
    probabilities = np.ones((n, n_durations))
    for i in range(n):
        log_prob, product = 0.0, 1.0
        for j in range(n_dimensions):
            log_std = _clamped(outputs[i, j - n_dimensions])
            u = outputs[i, n_durations + j] + math.exp(log_std) * noise[i, j]
            log_prob -= noise[i, j] ** 2 / 2 + log_std + math.log(2 * math.pi) / 2
            actions[i, j] = u
            if constants.is_squashed[j]:
                e = math.exp(-2 * abs(u))
                actions[i, j] = math.copysign((1 - e) / (1 + e), u)
                log_prob, product = log_prob + 2 * abs(u), product * (1 + e) / 2
        log_probs[i] = log_prob + 2 * math.log(product)
        if n_durations > 1:
            highest, total = outputs[i, 0], 0.0
            for d in range(1, n_durations):
                highest = max(highest, outputs[i, d])
            for d in range(n_durations):
                probabilities[i, d] = math.exp(outputs[i, d] - highest)
                total += probabilities[i, d]
            for d in range(n_durations):
                probabilities[i, d] /= total
    return Draws(actions, log_probs, probabilities)


@compiled
def soft_values(
    q_values: np.ndarray, draws: Draws, temperature: float, constants: Constants
) -> np.ndarray:
    """Return each row's soft value, Q(s, a) - temperature * log pi(a|s), averaged over durations.

    A row of `q_values` has the first critic's value for each duration, and then the second's.
    """
    values, n_durations = np.zeros(len(q_values)), len(constants.log_prior)
    for i in range(len(values)):
        for d in range(n_durations):
            q_value = _combined(q_values[i, d], q_values[i, n_durations + d], constants.pessimism)
            bonus = -temperature * constants.entropy_weights[d] * draws.log_probabilities[i]
            values[i] += draws.duration_probabilities[i, d] * (q_value + bonus)
    return values


@compiled
def _critic_loss(
    q_values: np.ndarray, next_values: np.ndarray, batches: ReplayBatch, start: int
) -> tuple[np.ndarray, float, float]:
    """Return the critic loss's gradient with respect to the Q-values, the loss, and the mean Q.

    The minibatch begins at the row `start` of `batches`, and `next_values` has V(s') for its rows.
    """
    n, n_durations = len(q_values), q_values.shape[1] // 2
    gradients, loss, q_value = np.zeros(q_values.shape, np.float32), 0.0, 0.0
    for i in range(n):
        target = batches.rewards[start + i] + batches.discounts[start + i] * next_values[i]
        duration = int(batches.actions[start + i, -1])
        for column in (duration, n_durations + duration):
            error = q_values[i, column] - target
            gradients[i, column] = error / n
            loss, q_value = loss + error * error / 2, q_value + q_values[i, column] / 2
    return gradients, loss / n, q_value / n


@compiled
def _q_value_gradients(q_values: np.ndarray, draws: Draws, constants: Constants) -> np.ndarray:
    """Return the gradient of the actor's loss with respect to the critics' outputs."""
    n, n_durations = draws.duration_probabilities.shape
    gradients = np.empty(q_values.shape, np.float32)
    for i in range(n):
        for d in range(n_durations):
            is_lower = q_values[i, d] <= q_values[i, n_durations + d]
            first_weight = (1 + (constants.pessimism if is_lower else -constants.pessimism)) / 2
            gradients[i, d] = -first_weight * draws.duration_probabilities[i, d] / n
            gradients[i, n_durations + d] = (
                (first_weight - 1) * draws.duration_probabilities[i, d] / n
            )
    return gradients


@compiled
def _actor_gradients(
    outputs: np.ndarray,
    noise: np.ndarray,
    draws: Draws,
    q_values: np.ndarray,
    action_gradients: np.ndarray,
    temperature: float,
    constants: Constants,
) -> np.ndarray:
    """Return the gradient of the actor's loss with respect to the actor's outputs.

    `action_gradients` is the gradient with respect to the actions that comes through the critics.
    With the noise held fixed, da/du = 1 - a^2, and log pi has the derivative 2 a with respect to u,
    and -1 with respect to log(std). A duration's logit has the gradient p(d) (cost(d) - the
    expected cost), where cost(d) is the loss if the duration is d.
    """
    (n, n_dimensions), n_durations = noise.shape, len(constants.log_prior)
    gradients, costs = np.zeros(outputs.shape, np.float32), np.empty(n_durations)
    for i in range(n):
        p, weight, expected_cost = draws.duration_probabilities[i], 0.0, 0.0
        for d in range(n_durations):
            weight += temperature * p[d] * constants.entropy_weights[d] / n
        if n_durations > 1:
            for d in range(n_durations):
                surprise = constants.entropy_weights[d] * draws.log_probabilities[i]
                surprise += math.log(p[d] + 1e-300) - constants.log_prior[d]
                first, second = q_values[i, d], q_values[i, n_durations + d]
                costs[d] = temperature * surprise - _combined(first, second, constants.pessimism)
                expected_cost += p[d] * costs[d]
            for d in range(n_durations):
                gradients[i, d] = p[d] * (costs[d] - expected_cost) / n
        for j in range(n_dimensions):
            a, d_u, log_std = (
                draws.actions[i, j],
                action_gradients[i, j],
                outputs[i, j - n_dimensions],
            )
            if constants.is_squashed[j]:
                d_u = d_u * (1 - a * a) + weight * 2 * a
            gradients[i, n_durations + j] = d_u
            if log_std == _clamped(log_std):
                gradients[i, j - n_dimensions] = d_u * math.exp(log_std) * noise[i, j] - weight
    return gradients


@compiled
def _step_temperature(temperature: np.ndarray, gradient: float, rate: float) -> None:
    """Update log(T) in place by one step of Adam. `gradient` is the entropy minus its target."""
    beta1, beta2 = ADAM_BETAS
    temperature[1] += (1 - beta1) * (gradient - temperature[1])
    temperature[2] += (1 - beta2) * (gradient**2 - temperature[2])
    temperature[3] += 1
    mean = temperature[1] / (1 - beta1 ** temperature[3])
    square = temperature[2] / (1 - beta2 ** temperature[3])
    temperature[0] -= rate * mean / (math.sqrt(square) + 1e-8)


@compiled
def _combined(first: float, second: float, pessimism: float) -> float:
    """Return the two critics' mean with a pessimism of 0, and the lower of them with 1."""
    return (first + second - pessimism * abs(first - second)) / 2


@compiled
def _clamped(log_std: float) -> np.float32:
    return np.float32(min(max(log_std, LOWEST_LOG_STD), HIGHEST_LOG_STD))


@compiled
def _mean(values: np.ndarray) -> float:
    total = 0.0
    for value in values:
        total += value
    return total / len(values)
