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
    """The base of the factory that makes a built-in environment for a user's wrappers."""


@dataclass(frozen=True, eq=False)
class Environment:
    name: str
    family: Literal["world", "atari", "doom", "gymnasium"]
    args: Mapping[str, Any]
    layout: Layout
    code: UserCode = field(default_factory=UserCode)
    world: World | None = None
    maker: Maker | None = None  # of a user's environment, before its preparation
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    spaces: Spaces | None = None
    cautions: tuple[str, ...] = ()  # from its first steps
    files: Mapping[str, str] = field(default_factory=dict)  # that it read in its first steps
    lacks_time_limit: bool = False  # of its own, so any limit in `args` is ours
    evaluation_limit: int | None = None  # where the limit in `args` is only training's first
    episode_steps: int = 0  # of its first steps' longest episode, or its limit if none ended
    usual_reward: float = 0.0  # the mean size of those of its first few steps
    time_limit: int = 0  # that a user's environment declares
    why_no_codebook: str | None = None  # Only a learner that keeps its space can then train.
    outcomes: Mapping[int, str] = field(default_factory=dict)  # digests of so many first steps

    @property
    def notes(self) -> list[str]:
        """Return the notes on preparation and the warnings that belong with its results."""
        made = (
            preprocessing_notes(self.name, self.spaces, self.preprocessing) if self.spaces else []
        )
        return [*made, *self.cautions]

    @property
    def has_box_actions(self) -> bool:
        return self.spaces is not None and is_float_box(self.spaces.actions)

    @property
    def may_give_masks_later(self) -> bool:
        """Tell whether it could still give a mask, though its first steps had none."""
        can_give = self.maker is not None and not (self.has_box_actions or self.is_envpool)
        return can_give and not self.layout.has_masks

    @property
    def has_multi_actions(self) -> bool:
        """Tell whether its own action space is MultiDiscrete or MultiBinary."""
        return self.spaces is not None and is_multi_space(self.spaces.actions)

    @property
    def reward_threshold(self) -> float | None:
        """Return the return at which Gymnasium counts the task as solved, if it is unchanged."""
        spec = gym.registry.get(self.name.removeprefix(PREFIX))
        is_changed = self.args or self.preprocessing.wrappers or self.maker is None
        return None if spec is None or is_changed else spec.reward_threshold

    @property
    def is_built_in(self) -> bool:
        """Tell whether this is one of the papers' environments, with or without a wrapper."""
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
        more = {
            "preparation": self.preprocessing.to_json(),
            "evaluation_limit": self.evaluation_limit,
        }
        return {"name": self.name, "args": dict(self.args)} | {k: v for k, v in more.items() if v}

    def continuous(self) -> "Environment":
        """Return the environment with its own Box of actions in place of a codebook."""
        assert self.spaces is not None and isinstance(self.spaces.actions, gym.spaces.Box)
        return self._without_codebook(has_masks=False, box=self.spaces.actions)

    def categorical(self) -> "Environment":
        """Return the environment with a categorical for each dimension in place of a codebook."""
        assert self.spaces is not None and is_multi_space(self.spaces.actions)
        return self._without_codebook(categoricals=Categoricals(self.spaces.actions))

    def _without_codebook(self, **actions: Any) -> "Environment":
        layout = dataclasses.replace(self.layout, n_actions=0, action_names=(), **actions)
        preprocessing = dataclasses.replace(self.preprocessing, codebook=None)
        return dataclasses.replace(
            self, layout=layout, preprocessing=preprocessing, why_no_codebook=None
        )

    def with_time_limit(self, run_steps: int) -> "Environment":
        """Return the environment with our limit on its episodes, if it showed none of its own."""
        if not self.lacks_time_limit or self.evaluation_limit:
            return self
        limit = time_limit.training_limit(run_steps, self.episode_steps)
        longer = time_limit.evaluation_limit(run_steps, self.episode_steps)
        rule = f"{limit:,} steps in training, and at {longer:,} in evaluation"
        if not self.episode_steps:
            rule = f"{limit:,} steps, unless a longer look shows that they have an end"
        note = (
            f"{self.name} has no time limit that Longstride can see, so its episodes are cut at "
            f"{rule}. Give another as --env-arg max_episode_steps=N."
        )
        return dataclasses.replace(
            self._limited(limit), evaluation_limit=longer, cautions=(note, *self.cautions)
        )

    def with_measured_time_limit(self, run_steps: int) -> "Environment":
        """Fit our time limit to one long random episode, if none ended in the first steps.

        A trial does this and not the study, so that a slow simulator starts without waiting for it.
        """
        if not self.lacks_time_limit or not self.evaluation_limit or self.episode_steps:
            return self
        length, most_steps = 0, time_limit.steps_to_find_an_end(run_steps)
        if most_steps > MOST_STEPS:  # The first steps have looked that far.
            maker = self._limited(most_steps + 1).maker
            assert maker is not None
            with seeded_globals(0), contextlib.closing(self.preprocessing.apply(maker())) as env:
                length = random_episode_steps(self.name, env, most_steps)
        if not length:
            return dataclasses.replace(self, evaluation_limit=None)
        return dataclasses.replace(
            self._limited(max(self.args["max_episode_steps"], 2 * length)),
            evaluation_limit=max(self.evaluation_limit, 2 * length),
            episode_steps=length,
        )

    def for_evaluation(self) -> "Environment":
        if not self.evaluation_limit:
            return self
        return dataclasses.replace(self._limited(self.evaluation_limit), evaluation_limit=None)

    def handed_args(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the arguments that make the same task again, given those of its study."""
        return self.args if self.maker and not self.evaluation_limit else given

    def _limited(self, limit: int) -> "Environment":
        assert self.maker is not None
        args = {**self.args, "max_episode_steps": limit}
        return dataclasses.replace(
            self, args=args, maker=dataclasses.replace(self.maker, args=args)
        )

    def make(self, **more: Any) -> gym.Env:
        """Make one copy of a user's environment, and apply its preparation."""
        assert self.maker is not None
        if self.evaluation_limit:
            made = self.maker(max_episode_steps=self.evaluation_limit, **more)
            made = time_limit.DoublingLimit(made, self.args["max_episode_steps"])
        else:
            made = self.maker(**more)
        return with_shared_statistics(self.preprocessing.apply(made))

    def open(
        self, seeds: list[int], *, threads: int = 1, render: bool = False, raw: bool = False
    ) -> Batch:
        if self.world is not None:
            return WorldBatch(self.world, seeds)
        if self.maker is not None:
            # Wrappers and outside trainers need each copy as a Gymnasium environment.
            if self.is_envpool and not (raw or self.preprocessing.wrappers):
                one = self.maker(render_mode="rgb_array" if render else None).unwrapped
                assert isinstance(one, EnvpoolEnv)
                return EnvpoolBatch(one, self.preprocessing, self.layout, seeds, threads)
            make = functools.partial(self.make, render_mode="rgb_array") if render else self.make
            return GymnasiumBatch(make, seeds, raw, self.layout.has_masks)
        if self.family == "doom":
            return DoomBatch(self.name, DoomArgs(**self.args), seeds, render)
        return AtariBatch(self.name, AtariArgs(**self.args), seeds, threads, render)
