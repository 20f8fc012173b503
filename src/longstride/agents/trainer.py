"""The Trainer protocol of every learner, and the `RunConfig` that a trainer is made from."""

import contextlib
import functools
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

import gymnasium as gym
import numpy as np
import safetensors.numpy

from longstride.agents.log import RunLog
from longstride.agents.policy import Policy
from longstride.agents.settings import NetworkSettings, OurSettings, Settings
from longstride.envs.actions import RefuseLateMasks
from longstride.envs.batch import Batch, Layout
from longstride.envs.environment import Environment
from longstride.envs.history import History, HistoryBatch, has_large_images
from longstride.envs.own_statistics import own_statistics, take_statistics
from longstride.errors import InputError
from longstride.exploration.novelty import EpisodicNovelty
from longstride.exploration.settings import ExplorerSettings
from longstride.macros.durations import durations_up_to
from longstride.macros.execution import (
    BoxStrides,
    DiscreteStrides,
    Executor,
    MultiStrides,
    Strides,
    choices_of,
)
from longstride.macros.parsing import Macro
from longstride.macros.wrappers import with_strides
from longstride.seeds import env_seeds
from longstride.variant import PLAIN, Variant

S = TypeVar("S", bound=Settings, covariant=True)
Arrays = dict[str, np.ndarray]
_SPARSE_FROM = 32  # the fewest inputs for which a sparse product beats a dense one


@dataclass(frozen=True)
class RunConfig(Generic[S]):
    """Everything that defines one training run: environment, learner, variant, budget and seed.

    Its properties derive what a learner needs from those, such as the size of the action space once
    the variant's macros are added.
    """

    env: Environment
    learner: str
    settings: S
    steps: int  # the budget, in the settings' `step_unit`
    given: Mapping[str, Any] = field(default_factory=dict)  # the settings that the user chose
    # The environment with a codebook, which is a discrete set of actions from its Box. Variants
    # with macros use it where the plain agent keeps the Box, in order to explore by gSDE.
    coded: Environment | None = None
    variant: Variant = PLAIN
    seed: int = 0
    threads: int = 1
    device: str = "cpu"
    is_compared: bool = True  # whether it is compared with other runs, and so must spend its budget

    def __post_init__(self) -> None:
        if self.history is not None and has_large_images(self.env.layout):
            raise InputError(
                f"history is for vectors and small grids, but {self.env.name} has an image of "
                f"{self.env.layout.image_side} pixels a side. Leave history at 1. To stack the "
                "frames of your own environment, give --wrapper "
                "gymnasium.wrappers:FrameStackObservation:stack_size=4."
            )

    def with_steps(self, steps: int) -> "RunConfig[S]":
        return replace(self, steps=steps)

    def with_seed(self, seed: int) -> "RunConfig[S]":
        return replace(self, seed=seed)

    @property
    def subject(self) -> str:
        """Return the run's name in messages, such as "ppo on CartPole-v1"."""
        return f"{self.learner} on {self.env.name}"

    @property
    def layout(self) -> Layout:
        """Return the layout of the network's actions and observations, history included."""
        return self.env.layout if self.history is None else self.history.layout

    @functools.cached_property
    def history(self) -> History | None:
        """Return the `History` that stacks recent observations, or None if the agent has none."""
        if isinstance(self.settings, NetworkSettings) and self.settings.history > 1:
            return History(self.env.layout, self.settings.history)
        return None

    def newest(self, observations: np.ndarray) -> np.ndarray:
        """Return the newest observation of each history, or the input if there is no history."""
        return observations if self.history is None else self.history.newest(observations)

    @property
    def action_names(self) -> tuple[str, ...]:
        """Return the names of the primitive actions that macros are made of."""
        return (self.coded or self.env).layout.action_names

    @property
    def choices(self) -> tuple[Macro, ...]:
        """Return the sequence of primitive actions that each of the agent's discrete actions plays.

        The result is empty where the learner acts directly in a Box, a MultiDiscrete or a
        MultiBinary space.
        """
        n_actions = self.env.layout.n_actions
        return choices_of(n_actions, self.variant.macros_and_holds(n_actions), self.variant.repeat)

    @property
    def categorical_sizes(self) -> np.ndarray:
        """Return the number of options in each of the policy's categorical distributions.

        For a Box of actions, the only categorical is over durations, if the agent picks those.
        """
        strides, durations = self.strides, self.variant.durations
        if isinstance(strides, MultiStrides):
            return strides.sizes
        if isinstance(strides, DiscreteStrides):
            return np.array([len(self.choices)])
        return np.array([len(durations_up_to(durations))] if durations > 1 else [], np.int64)

    @functools.cached_property
    def n_choices(self) -> int:
        """Return the number of logits of the policy, over all of its categoricals."""
        return int(self.categorical_sizes.sum())

    @property
    def log_prior(self) -> np.ndarray:
        """Return the prior log-probability of each of the policy's logits, up to a constant.

        The prior is uniform, unless the agent picks durations. Then a choice that lasts d steps has
        the weight 1 / d, so that each duration starts with an equal share of the steps.
        """
        log_prior = np.zeros(self.n_choices)
        if self.variant.durations > 1:
            lengths = [*map(len, self.choices)] or durations_up_to(self.variant.durations)
            log_prior[-len(lengths) :] = -np.log(lengths)
        return log_prior

    @property
    def n_dimensions(self) -> int:
        """Return the number of continuous action dimensions, which is 0 for discrete actions."""
        return 0 if self.env.layout.box is None else self.env.layout.box.low.size

    @property
    def uses_torch(self) -> bool:
        """Tell whether the run needs torch, and can't do with a table or the compiled engine."""
        is_on_gpu = self.settings.has_network and self.device != "cpu"
        return is_on_gpu or self.settings.needs_torch(self.env.layout)

    @property
    def n_nonzero(self) -> int:
        """Return the most non-zero features of an input, or 0 if inputs are not stored sparsely.

        Inputs are sparse where they are long, at most a quarter non-zero, not normalised, and bound
        for the compiled engine.
        """
        layout, settings = self.layout, self.settings
        is_normalized = isinstance(settings, NetworkSettings) and settings.normalize
        is_sparse = layout.shape[0] >= max(_SPARSE_FROM, 4 * layout.most_nonzero)
        return layout.most_nonzero if is_sparse and not (is_normalized or self.uses_torch) else 0

    @property
    def strides(self) -> Strides:
        """Return the object that translates the agent's decisions into primitive actions."""
        layout, variant = self.env.layout, self.variant
        if layout.box is not None:
            return BoxStrides(layout.box, variant.repeat, variant.durations)
        if layout.categoricals is not None:
            return MultiStrides(layout.categoricals, variant.repeat, variant.durations)
        return DiscreteStrides(self.choices)

    @property
    def explorer(self) -> ExplorerSettings | None:
        """Return the settings of the variant's explorer, or None if it has no explorer."""
        return self.variant.explorer.settings if self.variant.explorer else None

    @property
    def is_continuous(self) -> bool:
        """Tell whether the learner acts directly in a Box, where it can have no macros."""
        return self.env.layout.box is not None

    @property
    def is_small(self) -> bool:
        """Tell whether the learner is a table or an MLP, which is quicker on a CPU than a GPU."""
        return self.settings.is_small(self.env.layout)

    def new_log(self) -> RunLog:
        return RunLog(*self.log_arguments)

    @property
    def log_arguments(self) -> tuple[Any, ...]:
        """Return the arguments with which to make this run's `RunLog`, or a subclass of it."""
        settings, variant = self.settings, self.variant
        first_macro = self.env.layout.n_actions if variant.macros else None
        durations = durations_up_to(variant.durations) if variant.durations > 1 else ()
        lengths = [variant.repeat * each for each in durations]
        return self.steps, settings.step_unit, settings.n_envs, first_macro, lengths

    def env_seeds(self, log: RunLog) -> list[int]:
        """Return a seed for each training environment. A resumed run gets different seeds."""
        return env_seeds(self.seed, self.settings.n_envs, start=log.env_steps)

    def executor(self, batch: Batch, novelty: float = 0.0) -> Executor:
        """Return an `Executor` that carries out this agent's decisions on a batch of environments.

        `novelty` is the bonus reward for an observation that is new in its episode.
        """
        episodic = EpisodicNovelty(batch.n_envs, novelty)

        def bonus(before: np.ndarray, after: np.ndarray, ends: np.ndarray) -> np.ndarray:
            # Nearly every history is new, so novelty is judged by its newest observation alone.
            return episodic.bonuses(self.newest(before), self.newest(after), ends)

        obeys_late_masks = isinstance(self.settings, OurSettings) and self.env.may_give_masks_later
        return Executor(
            batch if self.history is None else HistoryBatch(batch, self.history),
            self.strides,
            gamma=self.settings.gamma,
            discount=self.settings.discount,
            clip_rewards=self.settings.clip_rewards,
            action_masks=self.settings.action_masks or obeys_late_masks,
            bonus=bonus if novelty else None,
        )

    def with_strides(self, env: gym.Env) -> gym.Env:
        """Wrap a Gymnasium environment with the variant's macros, repeat and durations.

        This is for Stable-Baselines3 and users' own trainers. Our learners use `executor` instead.
        """
        variant, masks = self.variant, self.settings.action_masks
        is_unprepared = self.settings.library == "sb3" and self.env.may_give_masks_later
        if is_unprepared and "action_masks" not in self.given:
            env = RefuseLateMasks(env, self.env.name)
        return with_strides(
            env, variant.macros, variant.repeat, variant.durations, action_masks=masks
        )

    @contextlib.contextmanager
    def open(self, seeds: list[int]) -> Iterator[Executor]:
        """Open a training environment for each seed, and yield the `Executor` that steps them."""
        with contextlib.closing(self.env.open(seeds, threads=self.threads)) as batch:
            settings = self.settings
            yield self.executor(batch, settings.novelty if isinstance(settings, OurSettings) else 0)


class Trainer(Protocol):
    """The interface of every learning algorithm. A trainer is made from a `RunConfig`.

    It holds no environment open outside `train`.
    """

    @property
    def policy(self) -> Policy:
        """Return the policy that acts by the trainer's present weights."""

    def train(self, log: RunLog) -> Generator[Policy, None, None]:
        """Train until the log's budget is spent, and yield the policy between updates.

        At each yield, `state` is consistent, so the caller may save a checkpoint or stop.
        """

    def weights(self) -> Arrays:
        """Return the arrays that the policy needs to act, normalisation statistics included."""

    def state(self) -> Arrays:
        """Return the weights and all else that resuming needs, such as the optimiser's state."""

    def load(self, arrays: Arrays) -> None:
        """Load the arrays that `weights` or `state` returned."""


def saved_weights(trainer: Trainer) -> bytes:
    """Return a trainer's weights as the bytes of a safetensors file.

    The file includes the statistics of any `NormalizeObservation` in the user's environment.
    """
    return safetensors.numpy.save(trainer.weights() | own_statistics())


def load_weights(trainer: Trainer, content: bytes) -> None:
    """Restore a trainer's weights, and the environment's statistics, from `saved_weights`."""
    trainer.load(take_statistics(safetensors.numpy.load(content)))
