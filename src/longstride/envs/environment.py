"""Describe an environment as data, from which a worker can open a batch."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import gymnasium as gym

from longstride.envs import time_limit
from longstride.envs.atari import AtariArgs, AtariBatch
from longstride.envs.batch import Batch, Layout
from longstride.envs.categoricals import Categoricals, is_multi_space
from longstride.envs.codebook import is_float_box
from longstride.envs.doom import DoomArgs, DoomBatch
from longstride.envs.envpool import PREFIX, EnvpoolBatch, EnvpoolEnv, Task
from longstride.envs.first_steps import MOST_STEPS, random_episode_steps
from longstride.envs.gymnasium_batch import GymnasiumBatch
from longstride.envs.maker import Maker
from longstride.envs.notes import Spaces, preprocessing_notes
from longstride.envs.own_statistics import with_shared_statistics
from longstride.envs.preprocessing import Preprocessing
from longstride.envs.worlds import World, WorldBatch
from longstride.seeds import seeded_globals
from longstride.staleness import Inputs, UserCode


class BuiltInFactory:
    """A base class that marks a factory as making a built-in environment for a user's wrappers."""


@dataclass(frozen=True, eq=False)
class Environment:
    """A picklable description of an environment, from which any process can make running copies.

    A small world has its tables in `world`, and a Gymnasium or envpool environment has a `maker`.
    Atari and Doom need only `name` and `args`. The fields from `maker` on are set only for an
    environment with a maker, mostly from what its first random steps showed.
    """

    name: str
    family: Literal["world", "atari", "doom", "gymnasium"]
    args: Mapping[str, Any]
    layout: Layout
    code: UserCode = field(default_factory=UserCode)  # the user's code that the environment runs
    world: World | None = None
    maker: Maker | None = None  # the factory of the environment before preprocessing
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    spaces: Spaces | None = None
    cautions: tuple[str, ...] = ()  # warnings for the user
    files: Mapping[str, str] = field(default_factory=dict)  # digests of the files that it read
    lacks_time_limit: bool = False  # It showed no limit, so any limit in `args` is Longstride's.
    # The limit that Longstride puts on evaluation. If this is set, the limit in `args` is only
    # where training starts, and doubles each time that it cuts an episode.
    evaluation_limit: int | None = None
    episode_steps: int = 0  # the longest random episode, or `time_limit` if no episode ended
    mean_absolute_reward: float = 0.0  # the mean absolute reward of the first few steps
    time_limit: int = 0  # the limit that the environment declares, or 0
    # The reason why no codebook fits the actions. If this is set, only a learner that acts in the
    # original action space can train.
    why_no_codebook: str | None = None
    # Digests of the outputs of the first seeded steps, keyed by the number of steps.
    outcomes: Mapping[int, str] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        """Return warnings about this environment and its preprocessing, to show with results."""
        if self.spaces is None:
            return list(self.cautions)
        return [*preprocessing_notes(self.name, self.spaces, self.preprocessing), *self.cautions]

    @property
    def has_box_actions(self) -> bool:
        """Tell whether the action space, before any codebook, is a Box of floats."""
        return self.spaces is not None and is_float_box(self.spaces.actions)

    @property
    def may_give_masks_later(self) -> bool:
        """Tell whether the environment gave no action mask in its first steps, but still might."""
        can_give = self.maker is not None and not (self.has_box_actions or self.is_envpool)
        return can_give and not self.layout.has_masks

    @property
    def has_multi_actions(self) -> bool:
        """Tell whether the action space, before any codebook, is MultiDiscrete or MultiBinary."""
        return self.spaces is not None and is_multi_space(self.spaces.actions)

    @property
    def reward_threshold(self) -> float | None:
        """Return the episode return at which Gymnasium counts the task as solved.

        The result is None if Gymnasium has no threshold, or if arguments or wrappers may have
        changed the task.
        """
        spec = gym.registry.get(self.name.removeprefix(PREFIX))
        is_changed = self.args or self.preprocessing.wrappers or self.maker is None
        return None if spec is None or is_changed else spec.reward_threshold

    @property
    def is_built_in(self) -> bool:
        """Tell whether this is a small world, Doom task or Atari game, with or without wrappers."""
        return self.maker is None or isinstance(self.maker.factory, BuiltInFactory)

    @property
    def is_envpool(self) -> bool:
        return self.maker is not None and isinstance(self.maker.factory, Task)

    @property
    def inputs(self) -> Inputs:
        """Return the digests of the user's code and data, which tell whether a trial is stale."""
        steps = {f"what {self.name} does in {n} seeded steps": d for n, d in self.outcomes.items()}
        return self.code.inputs(self.name) | dict(self.files) | steps

    def describe(self) -> dict[str, Any]:
        """Return the description that identifies this environment in a trial's key."""
        optional = {
            "preparation": self.preprocessing.to_json(),
            "evaluation_limit": self.evaluation_limit,
        }
        return {"name": self.name, "args": dict(self.args)} | {
            k: v for k, v in optional.items() if v
        }

    def continuous(self) -> "Environment":
        """Return a copy in which the agent acts in the original Box, and not through a codebook."""
        assert self.spaces is not None and isinstance(self.spaces.actions, gym.spaces.Box)
        return self._without_codebook(has_masks=False, box=self.spaces.actions)

    def categorical(self) -> "Environment":
        """Return a copy in which the agent picks a value per action dimension, with no codebook.

        The original action space must be MultiDiscrete or MultiBinary.
        """
        assert self.spaces is not None and is_multi_space(self.spaces.actions)
        return self._without_codebook(categoricals=Categoricals(self.spaces.actions))

    def _without_codebook(self, **actions: Any) -> "Environment":
        layout = dataclasses.replace(self.layout, n_actions=0, action_names=(), **actions)
        preprocessing = dataclasses.replace(self.preprocessing, codebook=None)
        return dataclasses.replace(
            self, layout=layout, preprocessing=preprocessing, why_no_codebook=None
        )

    def with_time_limit(self, run_steps: int) -> "Environment":
        """Return a copy with time limits for training and evaluation, if the environment has none.

        The limits are chosen to suit a training run of `run_steps` primitive steps.
        """
        if not self.lacks_time_limit or self.evaluation_limit:
            return self
        limit = time_limit.training_limit(run_steps, self.episode_steps)
        evaluation_limit = time_limit.evaluation_limit(run_steps, self.episode_steps)
        rule = f"{limit:,} steps in training, and at {evaluation_limit:,} in evaluation"
        if not self.episode_steps:
            rule = f"{limit:,} steps, unless a long random episode shows that they have an end"
        note = (
            f"{self.name} has no time limit that Longstride can see, so its episodes are cut at "
            f"{rule}. Give another as --env-arg max_episode_steps=N."
        )
        return dataclasses.replace(
            self._with_max_episode_steps(limit),
            evaluation_limit=evaluation_limit,
            cautions=(note, *self.cautions),
        )

    def with_measured_time_limit(self, run_steps: int) -> "Environment":
        """Return a copy whose imposed time limits are fitted to one long episode of random play.

        This applies only if Longstride imposed the limits and no episode ended in the first steps.
        If the long episode ends, both limits become at least twice its length. Otherwise episodes
        count as endless, and the training limit stays fixed and applies to evaluation too.

        A trial does this and not the study, so that a study of a slow simulator starts without
        delay.
        """
        if not self.lacks_time_limit or not self.evaluation_limit or self.episode_steps:
            return self
        length, most_steps = 0, time_limit.steps_to_find_an_end(run_steps)
        if most_steps > MOST_STEPS:  # The first steps have already searched up to MOST_STEPS.
            maker = self._with_max_episode_steps(most_steps + 1).maker
            assert maker is not None
            with seeded_globals(0), contextlib.closing(self.preprocessing.apply(maker())) as env:
                length = random_episode_steps(self.name, env, most_steps)
        if not length:
            return dataclasses.replace(self, evaluation_limit=None)
        return dataclasses.replace(
            self._with_max_episode_steps(max(self.args["max_episode_steps"], 2 * length)),
            evaluation_limit=max(self.evaluation_limit, 2 * length),
            episode_steps=length,
        )

    def for_evaluation(self) -> "Environment":
        """Return a copy whose time limit is fixed at `evaluation_limit`, if that is set."""
        if not self.evaluation_limit:
            return self
        return dataclasses.replace(
            self._with_max_episode_steps(self.evaluation_limit), evaluation_limit=None
        )

    def args_to_record(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the environment arguments to record with a result, so that its task can be remade.

        These are `self.args`, which include any fixed time limit that Longstride imposed. For an
        environment without a maker, or one whose imposed limit grows, they are the arguments that
        the user has `given` to the study.
        """
        return self.args if self.maker and not self.evaluation_limit else given

    def _with_max_episode_steps(self, limit: int) -> "Environment":
        """Return a copy whose argument `max_episode_steps` is `limit`."""
        assert self.maker is not None
        args = {**self.args, "max_episode_steps": limit}
        return dataclasses.replace(
            self, args=args, maker=dataclasses.replace(self.maker, args=args)
        )

    def make(self, **extra_args: Any) -> gym.Env:
        """Make one preprocessed Gymnasium copy of an environment that has a maker.

        `extra_args`, such as `render_mode`, go to the factory together with `args`.
        """
        assert self.maker is not None
        if self.evaluation_limit:
            env = self.maker(max_episode_steps=self.evaluation_limit, **extra_args)
            env = time_limit.DoublingLimit(env, self.args["max_episode_steps"])
        else:
            env = self.maker(**extra_args)
        return with_shared_statistics(self.preprocessing.apply(env))

    def open(
        self, seeds: list[int], *, threads: int = 1, render: bool = False, raw: bool = False
    ) -> Batch:
        """Start one copy of the environment for each seed, and return the copies as a batch.

        `threads` is used by Atari and envpool. `render` lets the batch draw its first member. With
        `raw`, a Gymnasium environment's observations are not encoded as arrays, but stay as an
        outside trainer such as Stable-Baselines3 sees them.
        """
        if self.world is not None:
            return WorldBatch(self.world, seeds)
        if self.maker is not None:
            # Wrappers and outside trainers need each copy as a Gymnasium environment.
            if self.is_envpool and not (raw or self.preprocessing.wrappers):
                template = self.maker(render_mode="rgb_array" if render else None).unwrapped
                assert isinstance(template, EnvpoolEnv)
                return EnvpoolBatch(template, self.preprocessing, self.layout, seeds, threads)
            make = functools.partial(self.make, render_mode="rgb_array") if render else self.make
            return GymnasiumBatch(make, seeds, raw, self.layout.has_masks)
        if self.family == "doom":
            return DoomBatch(self.name, DoomArgs(**self.args), seeds, render)
        return AtariBatch(self.name, AtariArgs(**self.args), seeds, threads, render)
