"""Train with the user's own generator function, under our budget and our evaluation.

Its weights can't be saved and loaded. So its policy is played just as training is about to pass a
point of the curve, from inside that step, when it has seen no more steps than the point allows.
"""

import contextlib
import inspect
import mmap
import os
import statistics
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from longstride.agents.episodes import Playthrough, play_episodes
from longstride.agents.evaluation import POINTS, episodes_for_a_point
from longstride.agents.log import RunLog
from longstride.agents.policy import Policy
from longstride.agents.trainer import Arrays, RunConfig
from longstride.envs.catalog import as_gymnasium
from longstride.envs.gymnasium_batch import seed_spaces
from longstride.envs.observation_steps import with_plain_spaces
from longstride.errors import InputError
from longstride.integrations.own_policy import OwnPolicy, RandomPolicy
from longstride.integrations.own_settings import STOPPED_EARLY, OwnSettings
from longstride.integrations.own_wrappers import OwnWrappers
from longstride.integrations.recording import EPISODE, RecordReturns
from longstride.seeds import env_seeds, seeded_globals

_MOST_IDLE_YIELDS = 100
_NEGLIGIBLE = 0.01  # of the budget
_IN_SUBPROCESS = (
    "The learner makes its environments in other processes, where their steps can't be counted. "
    "Use DummyVecEnv or SyncVectorEnv: Longstride gives the other cores to other runs."
)


class _Spent(BaseException):
    """Raised from a step beyond the budget. The trainer's `except Exception` lets it through."""


class OwnTrainer:
    def __init__(self, config: RunConfig[OwnSettings]) -> None:
        self.config = config
        self.policy: Policy = RandomPolicy(config)  # until the first is yielded

    def train(self, log: RunLog) -> Generator[Policy, None, None]:
        config, settings = self.config, self.config.settings
        log.gradient_steps, has_yielded, idle, before = None, False, 0, 0
        updates: list[int] = []  # the steps between one policy and the next
        is_tried = False
        self._score(log, 0)
        log.start_clock()
        with contextlib.closing(make_env := _Envs(config, log, self._score_if_due)):
            policies = settings.function(
                make_env, log.total_steps, config.seed, **settings.keywords
            )
            if not inspect.isgenerator(policies):
                raise InputError(f"The learner {config.learner} gave no generator.")
            with contextlib.suppress(_Spent), contextlib.closing(policies):
                for yielded in policies:
                    self.policy, has_yielded = OwnPolicy(yielded, config, make_env.wrappers), True
                    if not is_tried and (is_tried := make_env.wrappers.change_anything):
                        with _unless_refused():  # A refusal should not wait for training's end.
                            self._play(log, 0, count=1, longest=1)
                    updates.append(log.steps - before)
                    idle, before = (idle + 1 if log.steps == before else 0), log.steps
                    if idle == 1 and not log.steps:  # It shows us its untrained policy.
                        self._score(log, 0)
                    if log.finished or idle > _MOST_IDLE_YIELDS or (idle > 1 and not make_env.made):
                        break
                    yield self.policy
        if not log.steps or idle > _MOST_IDLE_YIELDS:
            raise InputError(
                f"The learner {config.learner} takes no steps in an environment from make_env. "
                "It must train on those, and on no others."
            )
        if not has_yielded:
            raise InputError(
                f"The learner {config.learner} yielded no policy within its {log.total_steps:,} "
                "steps. Have it yield after each update, or give it more steps."
            )
        # A trainer may leave out the update that no longer fits, as `steps // batch_size` does.
        # The first is no guide to that, since it may include a warm-up.
        allowed = max([_NEGLIGIBLE * log.total_steps, *[each for each in updates if each][1:]])
        if config.has_rivals and not make_env.is_spent and log.total_steps - log.steps > allowed:
            raise InputError(
                f"The learner {config.learner} {STOPPED_EARLY} {log.steps:,} of its "
                f"{log.total_steps:,} steps, so an agent with strides would get more steps than "
                "the plain one. Have it train until Longstride ends it, as in `while True:`."
            )
        log.complete_curve()

    def _score_if_due(self, log: RunLog, point: int) -> None:
        is_due = point not in log.evaluations and self.config.settings.score == "evaluation"
        if is_due and isinstance(self.policy, RandomPolicy):
            log.evaluations[point] = log.evaluations[0]
        elif is_due:
            log.evaluations[point] = None
            with _unless_refused():
                self._score(log, point)

    def _score(self, log: RunLog, point: int) -> None:
        length = log.longest_episode or self.config.env.episode_steps
        played = self._play(log, point, episodes_for_a_point(self.config, length))
        log.evaluations[point] = statistics.fmean(sum(each.rewards) for each in played)

    def _play(
        self, log: RunLog, point: int, count: int, longest: int | None = None
    ) -> list[Playthrough]:
        """Play the policy, and leave the generators that the trainer draws from as they were."""
        torch = sys.modules.get("torch")
        with (
            seeded_globals(self.config.seed + point),
            torch.random.fork_rng([]) if torch else contextlib.nullcontext(),
            log.evaluating() as watch,
        ):
            return play_episodes(
                self.config,
                self.policy,
                count,
                deterministic=True,
                stream=POINTS + point,
                longest=longest,
                watch=watch,
            )

    def weights(self) -> Arrays:
        return {}

    state = weights

    def load(self, arrays: Arrays) -> None:
        raise TypeError("A policy of the user's own trainer can't be loaded.")


@contextlib.contextmanager
def _unless_refused() -> Iterator[None]:
    """Skip an evaluation that fails during training, since a simulator may refuse a second copy.

    Any other fault recurs in the last evaluation. Only our own refusals end the run at once.
    """
    try:
        yield
    except InputError:
        raise
    except Exception:
        return


class _Envs:
    """The function `make_env`. All of its environments draw on one budget."""

    def __init__(
        self, config: RunConfig, log: RunLog, before_step: Callable[[RunLog, int], None]
    ) -> None:
        self.config, self.log, self._before_step = config, log, before_step
        self.made: list[gym.Env] = []
        self.wrappers = OwnWrappers()
        self._steps = 0  # primitive ones, with those of a macro in progress
        self._home, self._was_forked = os.getpid(), mmap.mmap(-1, 1)  # which forks share

    def __call__(self) -> gym.Env:
        self._refuse_other_process()
        config, member = self.config, self.log.new_member(is_first=not self.made)
        env = with_plain_spaces(as_gymnasium(config.env))
        env = _Budgeted(RecordReturns(env, member, config.settings.clip_rewards), self)
        self.made.append(_Logged(config.with_strides(env), self, member))
        return self.made[-1]

    @property
    def is_spent(self) -> bool:
        return self._steps >= self.log.total_steps

    def take_step(self) -> None:
        self._refuse_other_process()
        if self.is_spent:
            raise _Spent
        # The point that this step would pass is the last that the policy may be scored at.
        self._before_step(self.log, ((self._steps + 1) * POINTS - 1) // self.log.total_steps)
        self._steps += 1

    def close(self) -> None:
        for env in self.made:
            env.close()
        if self._was_forked[0]:
            raise InputError(_IN_SUBPROCESS)

    def _refuse_other_process(self) -> None:
        if os.getpid() != self._home:
            self._was_forked[0] = 1
            raise InputError(_IN_SUBPROCESS)

    def __deepcopy__(self, memo: Any) -> "_Envs":
        return self  # so that the steps of a copied environment count too

    def __reduce__(self) -> Any:
        raise InputError(_IN_SUBPROCESS)


class _Budgeted(gym.Wrapper):
    """The wrapper below the strides, which sees each primitive step."""

    def __init__(self, env: gym.Env, envs: _Envs) -> None:
        super().__init__(env)
        self._envs = envs

    def step(self, action: Any) -> Any:
        self._envs.take_step()
        return self.env.step(action)


class _Logged(gym.Wrapper):
    """The outermost wrapper, which counts decisions and keeps each run's seeds its own."""

    def __init__(self, env: gym.Env, envs: _Envs, member: int) -> None:
        super().__init__(env)
        self._envs, self._member, self._is_seeded = envs, member, False
        self._is_first_step = True  # of an episode

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        # Trainers use seed + i, which the run with the next seed would use too.
        if seed is not None or not self._is_seeded:
            start = 2 * self._member + 1 if seed is None else 2 * int(seed)
            [seed] = env_seeds(self._envs.config.seed, 1, start=start)
            seed_spaces(self.env, seed)
        if not self._is_seeded:
            self.action_space.seed(seed)
        self._is_seeded = self._is_first_step = True
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if self._is_first_step:
            self._envs.wrappers.find()
            self._is_first_step = False
        *outcome, info = self.env.step(action)
        episodes = [info.pop(EPISODE)] if EPISODE in info else []
        choice = np.zeros(1, int) if self._envs.config.is_continuous else np.reshape(action, 1)
        self._envs.log.record(choice, np.array([info["env_steps"]]), episodes, first=self._member)
        return *outcome, info

    def action_masks(self) -> np.ndarray | None:
        """Return the allowed actions, or None in a Box, which has no masks."""
        if not self.env.has_wrapper_attr("action_masks"):
            return None
        return self.env.get_wrapper_attr("action_masks")()
