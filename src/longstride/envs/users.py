"""Users' Gymnasium environments, given by id, by `module:Id`, by `module:factory` or as code."""

import contextlib
import dataclasses
import functools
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
from longstride.envs.first_steps import DIGESTED_STEPS, check_interface, take_first_steps
from longstride.envs.maker import Maker, ids_asked_for, portable
from longstride.envs.observation_steps import (
    ObservationSteps,
    observation_steps_for,
    preprocess_observations,
)
from longstride.envs.observations import (
    ObservationPart,
    encoding,
    holds_amounts,
    holds_booleans,
    is_finite,
    is_text,
    parts_of,
    pictures_in,
)
from longstride.envs.preprocessing import Preprocessing, Wrapper
from longstride.errors import InputError, StudyError, unknown
from longstride.seeds import seeded_globals
from longstride.staleness import UserCode, files_read


@dataclasses.dataclass(frozen=True)
class PreprocessingOptions:
    """What a study asks to be done with its environments."""

    wrappers: tuple[Wrapper, ...] = ()
    actions: Any = None  # as `codebook_for` takes it
    rescale: bool = False
    checks: bool = True
    stored: Preprocessing | None = None  # its codebook and treatment are taken as they are


def find_id(name: str) -> EnvSpec | None:
    """Find the spec that `name` spells in any letter case. Without a version, take the newest."""
    matches = [
        spec
        for spec in gym.registry.values()
        if name.casefold() in (spec.id.casefold(), spec.id.rpartition("-v")[0].casefold())
    ]
    return max(matches, key=lambda spec: (spec.id == name, spec.version or 0), default=None)


def find_in_module(reference: str) -> EnvSpec | Callable[..., gym.Env]:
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
    """Check the environment, and learn whose code it runs and how it must be prepared."""
    _check_time_limit(args.get("max_episode_steps"))
    with _explained(name, args):
        wrappers = tuple(wrapper.loaded() for wrapper in options.wrappers)
        maker = Maker(portable(factory) if isinstance(factory, EnvSpec) else factory, args)
        code = UserCode(maker.factory, *((each.code, each.args) for each in wrappers))
        with files_read() as files:
            # Some simulators run only once in a process, so the copies follow each other.
            examine_copy = functools.partial(_examine_copy, name, maker, wrappers, options, code)
            first, second = examine_copy(), examine_copy(most_steps=max(DIGESTED_STEPS))
    code.forget_side_effects()
    # Steps that differ between two copies under one seed can't show a change.
    outcomes = dict(first.outcomes.items() & second.outcomes.items())
    return dataclasses.replace(first, files=files, outcomes=outcomes)


def _examine_copy(
    name: str,
    maker: Maker,
    wrappers: tuple[Wrapper, ...],
    options: PreprocessingOptions,
    code: UserCode,
    **count: int,
) -> Environment:
    with seeded_globals(0):
        with ids_asked_for() as asked:
            check_interface(name, made := maker())
            raw = Preprocessing(wrappers).apply(made)
        with contextlib.closing(raw):
            check_interface(name, raw)
            registered = tuple(map(portable, asked))
            code.add(*registered, *map(type, layers(raw)))
            codebook, why_no_codebook = _codebook(raw.action_space, options)
            coded = Preprocessing(codebook=codebook).apply(raw)
            # A mask may forbid all of a default codebook, so the whole space is played instead.
            plays_whole = is_multi_space(raw.action_space) and options.actions is None
            first = take_first_steps(
                name, raw if plays_whole else coded, checks=options.checks, **count
            )
            if options.stored is not None:
                observation_steps = options.stored.observations
            else:
                observation_steps = observation_steps_for(
                    coded, first.observations, rescale=options.rescale
                )

            layout = layout_of(coded, observation_steps, first.has_masks)
    return Environment(
        name,
        "gymnasium",
        maker.args,
        layout,
        code,
        maker=dataclasses.replace(maker, registered=registered),
        preprocessing=Preprocessing(wrappers, codebook, observation_steps),
        spaces=notes.Spaces(raw.observation_space, raw.action_space),
        cautions=tuple(first.overshoots.values()),
        lacks_time_limit=not first.has_time_limit,
        episode_steps=first.longest_episode or first.time_limit,
        usual_reward=first.usual_reward,
        time_limit=first.time_limit,
        why_no_codebook=why_no_codebook,
        outcomes=first.digests,
    )


def _codebook(
    space: gym.Space, options: PreprocessingOptions
) -> tuple[Codebook | None, str | None]:
    """For a space that no codebook fits, return a stand-in, and the reason."""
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
def _explained(name: str, args: Mapping) -> Iterator[None]:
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


def layout_of(coded: gym.Env, observation_steps: ObservationSteps, has_masks: bool) -> Layout:
    """Describe an environment with Discrete actions, as a learner sees it after the treatment."""
    space = preprocess_observations(coded, observation_steps).observation_space
    names, (shape, dtype, _) = action_names(coded), encoding(space)
    uncoded = [
        p for p in parts_of(coded.observation_space) if p.name not in observation_steps.codes
    ]
    return Layout(
        n_actions=len(names),
        action_names=names,
        shape=tuple(map(int, shape)),
        dtype=dtype,
        finite=is_finite(space) and dtype != "uint8",
        has_masks=has_masks,
        has_amounts=any(holds_amounts(part.space) for part in uncoded),
        is_binary=holds_booleans(space),
        most_nonzero=sum(
            _most_nonzero(p, observation_steps) for p in parts_of(coded.observation_space)
        ),
        pictures=pictures_in(space) if observation_steps.images else (),
    )


def _most_nonzero(part: ObservationPart, observation_steps: ObservationSteps) -> int:
    space = part.space
    if is_text(space) and observation_steps.without_text:
        return 0
    is_coded = isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete)
    if is_coded or part.name in observation_steps.codes:
        return math.prod(space.shape or ())
    return gym.spaces.flatdim(space)
