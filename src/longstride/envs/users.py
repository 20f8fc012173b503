"""Find a user's Gymnasium environment, check it, and describe it as an `Environment`.

The user gives an id, `module:Id`, `module:factory` or a function. `examine` then plays a few random
steps to find faults and to choose the preprocessing: a codebook of discrete actions where the
action space is not Discrete, and the transformations of observations.
"""

import contextlib
import dataclasses
import math
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from longstride import plugins
from longstride.envs import notes
from longstride.envs.actions import action_names, layers
from longstride.envs.batch import Layout
from longstride.envs.categoricals import is_multi_space
from longstride.envs.codebook import Codebook, codebook_for, is_float_box, stand_in_codebook
from longstride.envs.environment import Environment
from longstride.envs.first_steps import (
    DIGESTED_STEPS,
    MOST_STEPS,
    check_interface,
    take_first_steps,
)
from longstride.envs.maker import Maker, ids_asked_for, portable
from longstride.envs.observation_steps import (
    ObservationSteps,
    observation_steps_for,
    preprocess_observations,
)
from longstride.envs.observations import (
    ObservationPart,
    encoding,
    holds_booleans,
    is_finite,
    is_text,
    needs_standardizing,
    parts_of,
    pictures_in,
)
from longstride.envs.preprocessing import Preprocessing, Wrapper
from longstride.errors import InputError, StudyError, unknown
from longstride.seeds import seeded_globals
from longstride.staleness import UserCode, files_read


@dataclasses.dataclass(frozen=True)
class PreprocessingOptions:
    """The options of a study that say how its environments are to be checked and preprocessed."""

    wrappers: tuple[Wrapper, ...] = ()
    actions: Any = None  # the value of `--actions`, from which `codebook_for` builds a codebook
    rescale: bool = False  # whether to map very narrow or wide dimensions of observations to -1..1
    checks: bool = True  # whether a fault in the first steps is an error
    # An earlier run's preprocessing, whose codebook and observation steps are reused unchanged.
    stored: Preprocessing | None = None


def find_id(name: str) -> EnvSpec | None:
    """Return the registered Gymnasium spec whose id is `name` in any letter case, or None.

    A name without a version, such as `CartPole`, gives the newest version.
    """
    matches = [
        spec
        for spec in gym.registry.values()
        if name.casefold() in (spec.id.casefold(), spec.id.rpartition("-v")[0].casefold())
    ]
    return max(matches, key=lambda spec: (spec.id == name, spec.version or 0), default=None)


def find_in_module(reference: str) -> EnvSpec | Callable[..., gym.Env]:
    """Import the module of `module:Name`, and return its factory or the registered spec `Name`."""
    module, name, factory = plugins.find(reference)
    if factory is not None:
        return factory
    if spec := find_id(name):
        return spec
    raise unknown(
        f"environment in {module.__name__}", name, [*plugins.callables(module), *gym.registry]
    )


def examine(
    name: str,
    factory: EnvSpec | Callable[..., gym.Env],
    args: Mapping,
    options: PreprocessingOptions,
) -> Environment:
    """Check a user's environment by playing its first steps, and return its description.

    The description includes the preprocessing that the environment needs. It also records the
    user's code, the files that this code read and digests of the first steps, from which a later
    study can tell that the environment has changed. `args` are the factory's keyword arguments.
    """
    _check_time_limit(args.get("max_episode_steps"))
    with _explaining_errors(name, args):
        wrappers = tuple(wrapper.loaded() for wrapper in options.wrappers)
        maker = Maker(portable(factory) if isinstance(factory, EnvSpec) else factory, args)
        code = UserCode(maker.factory, *((each.code, each.args) for each in wrappers))
        with files_read() as files:
            # Some simulators run only once in a process, so the copies follow each other.
            first = _examine_copy(name, maker, wrappers, options, code, MOST_STEPS)
            second = _examine_copy(name, maker, wrappers, options, code, max(DIGESTED_STEPS))
    code.forget_side_effects()
    # A digest that differs between two copies with the same seed can't reveal a later change to
    # the environment, so only the digests on which both copies agree are stored.
    outcomes = dict(first.outcomes.items() & second.outcomes.items())
    return dataclasses.replace(first, files=files, outcomes=outcomes)


def _examine_copy(
    name: str,
    maker: Maker,
    wrappers: tuple[Wrapper, ...],
    options: PreprocessingOptions,
    code: UserCode,
    most_steps: int,
) -> Environment:
    """Make one copy of the environment, play up to `most_steps` random steps, and describe it.

    The classes of its wrappers, and the specs of any ids that it makes, are added to `code`.
    """
    with seeded_globals(0):
        with ids_asked_for() as requested_specs:
            check_interface(name, unwrapped := maker())
            raw = Preprocessing(wrappers).apply(unwrapped)
        with contextlib.closing(raw):
            check_interface(name, raw)
            registered = tuple(map(portable, requested_specs))
            code.add(*registered, *map(type, layers(raw)))
            codebook, why_no_codebook = _codebook(raw.action_space, options)
            discretised = Preprocessing(codebook=codebook).apply(raw)
            # A mask may forbid all of a default codebook, so the whole space is played instead.
            uses_whole_space = is_multi_space(raw.action_space) and options.actions is None
            first_steps = take_first_steps(
                name,
                raw if uses_whole_space else discretised,
                checks=options.checks,
                most_steps=most_steps,
            )
            if options.stored is not None:
                observation_steps = options.stored.observations
            else:
                observation_steps = observation_steps_for(
                    discretised, first_steps.observations, rescale=options.rescale
                )

            layout = layout_of(discretised, observation_steps, first_steps.has_masks)
    return Environment(
        name,
        "gymnasium",
        maker.args,
        layout,
        code,
        maker=dataclasses.replace(maker, registered=registered),
        preprocessing=Preprocessing(wrappers, codebook, observation_steps),
        spaces=notes.Spaces(raw.observation_space, raw.action_space),
        cautions=tuple(first_steps.overshoots.values()),
        lacks_time_limit=not first_steps.has_time_limit,
        episode_steps=first_steps.longest_episode or first_steps.time_limit,
        mean_absolute_reward=first_steps.mean_absolute_reward,
        time_limit=first_steps.time_limit,
        why_no_codebook=why_no_codebook,
        outcomes=first_steps.digests,
    )


def _codebook(
    space: gym.Space, options: PreprocessingOptions
) -> tuple[Codebook | None, str | None]:
    """Return the codebook for an action space, and the reason if no usable codebook exists.

    A Discrete space needs no codebook, and gives (None, None). A space that no default codebook
    fits, but that some learners can use directly, gives a placeholder codebook and the reason.
    """
    if options.stored and options.stored.codebook:
        return options.stored.codebook, None
    if isinstance(space, gym.spaces.Discrete):
        return None, None
    try:
        return codebook_for(space, options.actions), None
    except InputError as error:
        if options.actions is not None or not (is_float_box(space) or is_multi_space(space)):
            raise
        return stand_in_codebook(space), f"{error} Without macros, ppo and a2c need no codebook."


def _check_time_limit(limit: Any) -> None:
    if isinstance(limit, bool) or (isinstance(limit, int | float) and limit <= 0):
        raise InputError(
            f"Bad environment argument max_episode_steps = {limit!r}: a time limit is a number "
            "of steps, of 1 or more."
        )


@contextlib.contextmanager
def _explaining_errors(name: str, args: Mapping) -> Iterator[None]:
    """Turn an exception from making an environment into an InputError or a StudyError."""
    try:
        yield
    except InputError:
        raise
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise InputError(f"{name} can't be made: {error}") from error
    except Exception as error:
        reason = str(error).partition(" was raised")[0]
        if isinstance(error, TypeError) and any(repr(key) in reason for key in args):
            raise InputError(f"{name} doesn't take these arguments: {reason}.") from error
        if isinstance(error, TypeError) and "must inherit from the gymnasium.Env" in reason:
            raise InputError(f"{name} is no Gymnasium environment: {reason}") from error
        raise StudyError(f"Making {name} failed:\n{traceback.format_exc()}") from error


def layout_of(env: gym.Env, observation_steps: ObservationSteps, has_masks: bool) -> Layout:
    """Return the `Layout` that a learner sees once `observation_steps` are applied to `env`.

    `env` must have Discrete actions, either its own or those of a codebook.
    """
    space = preprocess_observations(env, observation_steps).observation_space
    names, (shape, dtype, _) = action_names(env), encoding(space)
    parts_without_codes = [
        p for p in parts_of(env.observation_space) if p.name not in observation_steps.codes
    ]
    return Layout(
        n_actions=len(names),
        action_names=names,
        shape=tuple(map(int, shape)),
        dtype=dtype,
        finite=is_finite(space) and dtype != "uint8",
        has_masks=has_masks,
        needs_standardizing=any(needs_standardizing(part.space) for part in parts_without_codes),
        is_binary=holds_booleans(space),
        most_nonzero=sum(
            _most_nonzero(p, observation_steps) for p in parts_of(env.observation_space)
        ),
        pictures=pictures_in(space) if observation_steps.images else (),
    )


def _most_nonzero(part: ObservationPart, observation_steps: ObservationSteps) -> int:
    """Return the largest number of non-zero features that a part has after preprocessing."""
    space = part.space
    if is_text(space) and observation_steps.without_text:
        return 0
    is_categorical = isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete)
    if is_categorical or part.name in observation_steps.codes:
        return math.prod(space.shape or ())
    return gym.spaces.flatdim(space)
