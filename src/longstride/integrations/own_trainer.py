"""Train with the user's own generator function, under Longstride's step budget and evaluation.

The function gets its environments from `make_env`, whose wrappers count every primitive step and
end the training when the budget is spent.

Longstride can't save and reload the weights of such a trainer, so it can't evaluate them after
training, as it does for other learners. Instead, it evaluates the latest yielded policy from inside
the environment step that is about to pass a point of the learning curve. At that moment the policy
has seen no more steps than the point allows.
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

from longstride.agents.episodes import EpisodeRecord, play_episodes
from longstride.agents.evaluation import POINTS, episodes_for_a_point
from longstride.agents.log import RunLog
from longstride.agents.policy import Policy
from longstride.agents.random_policy import RandomPolicy
from longstride.agents.trainer import Arrays, RunConfig
from longstride.envs.catalog import as_gymnasium
from longstride.envs.gymnasium_batch import seed_spaces
from longstride.envs.observation_steps import with_plain_spaces
from longstride.errors import InputError
from longstride.integrations.own_policy import OwnPolicy
from longstride.integrations.own_settings import STOPPED_EARLY, OwnSettings
from longstride.integrations.own_wrappers import OwnWrappers
from longstride.integrations.recording import EPISODE, RecordReturns
from longstride.seeds import env_seeds, seeded_globals

_MOST_IDLE_YIELDS = 100  # consecutive yields without a step, beyond which a trainer is refused
_NEGLIGIBLE = 0.01  # the share of its budget that any trainer may leave unspent
_IN_SUBPROCESS = (
    "The learner makes its environments in other processes, where their steps can't be counted. "
    "Use DummyVecEnv or SyncVectorEnv: Longstride gives the other cores to other runs."
)


class _BudgetSpent(BaseException):
    """The exception that ends a user's trainer when it takes a step beyond the budget.

    It derives from BaseException, so that an `except Exception` in the trainer doesn't catch it.
    """


class OwnTrainer:
    """The `Trainer` that runs a generator function which the user wrote."""

    def __init__(self, config: RunConfig[OwnSettings]) -> None:
        self.config = config
        # Until the trainer yields a policy, random actions are scored, also as the untrained score.
        self.policy: Policy = RandomPolicy(config)

    def train(self, log: RunLog) -> Generator[Policy, None, None]:
        """Run the user's function until the budget is spent, and pass on the policies it yields.

        An InputError is raised if the function takes no steps, yields no policy, or stops well
        short of its budget in a run that is compared with others.
        """
        config, settings = self.config, self.config.settings
        log.gradient_steps = None  # They can't be counted in the user's code.
        has_yielded = has_checked_wrappers = False
        idle_yields = 0  # consecutive yields with no step before them
        steps_at_last_yield = 0
        steps_per_yield: list[int] = []
        self._score(log, 0)
        log.start_clock()
        with contextlib.closing(make_env := _EnvFactory(config, log, self._score_if_due)):
            policies = settings.function(
                make_env, log.total_steps, config.seed, **settings.keywords
            )
            if not inspect.isgenerator(policies):
                raise InputError(f"The learner {config.learner} gave no generator.")
            with contextlib.suppress(_BudgetSpent), contextlib.closing(policies):
                for yielded in policies:
                    self.policy, has_yielded = OwnPolicy(yielded, config, make_env.wrappers), True
                    if not has_checked_wrappers and make_env.wrappers.change_anything:
                        # Play one step, so that a policy which lacks a wrapper is refused early.
                        has_checked_wrappers = True
                        with _skipped_on_failure():
                            self._play(log, 0, count=1, longest=1)
                    steps_per_yield.append(log.steps - steps_at_last_yield)
                    steps_at_last_yield = log.steps
                    idle_yields = 0 if steps_per_yield[-1] else idle_yields + 1
                    if idle_yields == 1 and not log.steps:  # This is the untrained policy.
                        self._score(log, 0)
                    ignores_make_env = idle_yields > 1 and not make_env.made
                    if log.finished or idle_yields > _MOST_IDLE_YIELDS or ignores_make_env:
                        break
                    yield self.policy
        if not log.steps or idle_yields > _MOST_IDLE_YIELDS:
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
        # The first update is no guide to an update's length, since it may include a warm-up.
        update_lengths = [steps for steps in steps_per_yield if steps][1:]
        tolerance = max([_NEGLIGIBLE * log.total_steps, *update_lengths])
        if config.is_compared and not make_env.is_spent and log.total_steps - log.steps > tolerance:
            raise InputError(
                f"The learner {config.learner} {STOPPED_EARLY} {log.steps:,} of its "
                f"{log.total_steps:,} steps, so an agent with strides would get more steps than "
                "the plain one. Have it train until Longstride ends it, as in `while True:`."
            )
        log.complete_curve()

    def _score_if_due(self, log: RunLog, point: int) -> None:
        """Evaluate the policy for a point of the curve, unless that point was already attempted.

        Nothing is done unless the setting `score` is "evaluation". If the trainer has yielded no
        policy yet, the point gets the untrained score.
        """
        is_due = point not in log.evaluations and self.config.settings.score == "evaluation"
        if is_due and isinstance(self.policy, RandomPolicy):
            log.evaluations[point] = log.evaluations[0]
        elif is_due:
            log.evaluations[point] = None
            with _skipped_on_failure():
                self._score(log, point)

    def _score(self, log: RunLog, point: int) -> None:
        """Evaluate the current policy, and log its mean return at this point of the curve."""
        length = log.longest_episode or self.config.env.episode_steps
        episodes = self._play(log, point, episodes_for_a_point(self.config, length))
        log.evaluations[point] = statistics.fmean(sum(episode.rewards) for episode in episodes)

    def _play(
        self, log: RunLog, point: int, count: int, longest: int | None = None
    ) -> list[EpisodeRecord]:
        """Play and return `count` episodes of the policy that the user's trainer last yielded.

        It takes its likeliest actions. `point` is the index on the evaluation curve, which selects
        the episodes' seeds, and `longest` limits their steps. `log` counts these steps apart from
        training's. The global random generators are restored afterwards, so evaluation doesn't
        change the training.
        """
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
        """Return no arrays, since Longstride can't save the weights of a user's trainer."""
        return {}

    state = weights

    def load(self, arrays: Arrays) -> None:
        raise TypeError("A policy of the user's own trainer can't be loaded.")


@contextlib.contextmanager
def _skipped_on_failure() -> Iterator[None]:
    """Suppress any error but an InputError from an evaluation that runs during training.

    Some simulators can't be opened twice at once, which must not end the run. Any other fault
    recurs in the final evaluation, and is reported there.
    """
    try:
        yield
    except InputError:
        raise
    except Exception:
        return


class _EnvFactory:
    """The callable that a user's trainer gets as `make_env`.

    All the environments that it makes share one budget of steps. Before each primitive step it
    calls `before_step(log, point)` with the latest point of the learning curve that is due.
    """

    def __init__(
        self, config: RunConfig, log: RunLog, before_step: Callable[[RunLog, int], None]
    ) -> None:
        self.config, self.log, self._before_step = config, log, before_step
        self.made: list[gym.Env] = []
        self.wrappers = OwnWrappers()
        self._steps = 0  # primitive steps, including those of a macro in progress
        self._pid = os.getpid()
        self._was_forked = mmap.mmap(-1, 1)  # a byte of shared memory, which a forked child sets

    def __call__(self) -> gym.Env:
        """Make one environment that has the variant's strides, and whose steps are counted."""
        self._refuse_other_process()
        config, member = self.config, self.log.new_member(is_first=not self.made)
        env = with_plain_spaces(as_gymnasium(config.env))
        env = _BudgetWrapper(RecordReturns(env, member, config.settings.clip_rewards), self)
        self.made.append(_LoggingWrapper(config.with_strides(env), self, member))
        return self.made[-1]

    @property
    def is_spent(self) -> bool:
        return self._steps >= self.log.total_steps

    def take_step(self) -> None:
        """Charge one primitive step to the budget, or raise `_BudgetSpent` if none is left."""
        self._refuse_other_process()
        if self.is_spent:
            raise _BudgetSpent
        # This is the last point of the curve whose budget the coming step would exceed. So the
        # policy must be scored for that point before the step is taken.
        point = ((self._steps + 1) * POINTS - 1) // self.log.total_steps
        self._before_step(self.log, point)
        self._steps += 1

    def close(self) -> None:
        """Close every environment, and raise an InputError if a forked process tried to use one."""
        for env in self.made:
            env.close()
        if self._was_forked[0]:
            raise InputError(_IN_SUBPROCESS)

    def _refuse_other_process(self) -> None:
        if os.getpid() != self._pid:
            self._was_forked[0] = 1
            raise InputError(_IN_SUBPROCESS)

    def __deepcopy__(self, memo: Any) -> "_EnvFactory":
        return self  # so that the steps of a copied environment count too

    def __reduce__(self) -> Any:
        """Refuse to be pickled, since steps in another process couldn't be counted."""
        raise InputError(_IN_SUBPROCESS)


class _BudgetWrapper(gym.Wrapper):
    """A wrapper that charges each primitive step to the budget. It lies beneath the strides."""

    def __init__(self, env: gym.Env, factory: _EnvFactory) -> None:
        super().__init__(env)
        self._factory = factory

    def step(self, action: Any) -> Any:
        self._factory.take_step()
        return self.env.step(action)


class _LoggingWrapper(gym.Wrapper):
    """The outermost wrapper from `make_env`, which logs decisions and finished episodes.

    It also replaces the trainer's seeds with ones that no other run uses. `member` is this
    environment's index in the log.
    """

    def __init__(self, env: gym.Env, factory: _EnvFactory, member: int) -> None:
        super().__init__(env)
        self._factory, self._member, self._is_seeded = factory, member, False
        self._starts_episode = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        # Trainers seed their environments with seed + i, which the run with the next seed would
        # use too. So a given seed only selects one of this run's own seeds. Given seeds select
        # the even positions, and environments that are never seeded get the odd ones.
        if seed is not None or not self._is_seeded:
            start = 2 * self._member + 1 if seed is None else 2 * int(seed)
            [seed] = env_seeds(self._factory.config.seed, 1, start=start)
            seed_spaces(self.env, seed)
        if not self._is_seeded:
            self.action_space.seed(seed)
        self._is_seeded = self._starts_episode = True
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if self._starts_episode:
            self._factory.wrappers.find()
            self._starts_episode = False
        *outcome, info = self.env.step(action)
        episodes = [info.pop(EPISODE)] if EPISODE in info else []
        choice = np.zeros(1, int) if self._factory.config.is_continuous else np.reshape(action, 1)
        durations = np.array([info["env_steps"]])
        self._factory.log.record(choice, durations, episodes, first=self._member)
        return *outcome, info

    def action_masks(self) -> np.ndarray | None:
        """Return the allowed actions, or None in a Box, which has no masks."""
        if not self.env.has_wrapper_attr("action_masks"):
            return None
        return self.env.get_wrapper_attr("action_masks")()
