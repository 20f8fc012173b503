"""Users' Gymnasium environments, given by id, by `module:Id`, by `module:factory` or as code."""

import contextlib
import dataclasses
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from longstride import plugins
from longstride.envs import notes
from longstride.envs.actions import action_names, layers, mask_reader
from longstride.envs.batch import Layout
from longstride.envs.codebook import codebook_for
from longstride.envs.environment import Environment
from longstride.envs.first_steps import check_interface, checked_reset, take_first_steps
from longstride.envs.maker import Maker, ResetWithoutOptions, ids_asked_for, portable
from longstride.envs.observations import encoding, is_finite, pictures_in
from longstride.envs.preparation import Preparation
from longstride.envs.treatment import Treatment, treatment_for
from longstride.envs.wrappers import Wrapper
from longstride.errors import InputError, StudyError, unknown
from longstride.evidence.reads import files_read
from longstride.fingerprint import CAPTURED, digest, fingerprint, leaving_out_new_modules
from longstride.seeds import seeded_globals


@dataclasses.dataclass(frozen=True)
class Handling:
    """What a study asks to be done with its environments."""

    wrappers: tuple[Wrapper, ...] = ()
    actions: Any = None  # as `codebook_for` takes it
    rescale: bool = False
    checks: bool = True
    as_first_release: bool = False  # which had no treatments, and fewer sources of names
    released_sources: tuple[dict[str, str], ...] = ()  # that a folder of that release holds
    stored: Preparation | None = None  # its codebook and treatment are taken as they are


def find_id(name: str) -> EnvSpec | None:
    """The registered id that `name` spells in any letter case; without a version, the newest."""
    matches = [
        spec
        for spec in gym.registry.values()
        if name.casefold() in (spec.id.casefold(), spec.id.rpartition("-v")[0].casefold())
    ]
    return max(matches, key=lambda spec: (spec.id == name, spec.version or 0), default=None)


def find_in_module(reference: str) -> EnvSpec | Callable[..., gym.Env]:
    module_name, _, name = (part.strip() for part in reference.partition(":"))
    module = plugins.import_module(module_name)
    if callable(factory := getattr(module, name, None)):
        return factory
    if spec := find_id(name):
        return spec
    raise unknown(
        f"environment in {module_name}", name, [*plugins.callables(module), *gym.registry]
    )


def examine(
    name: str, factory: EnvSpec | Callable[..., gym.Env], args: Mapping, handling: Handling
) -> Environment:
    """Check the environment, and learn whose code it runs and how it must be prepared."""
    _check_time_limit(args.get("max_episode_steps"))
    with _explained(name, args), files_read() as files, seeded_globals(0):
        wrapped = Preparation(tuple(wrapper.loaded() for wrapper in handling.wrappers))
        maker = Maker(portable(factory) if isinstance(factory, EnvSpec) else factory, args)
        # Steps may change the values that the code refers to, so they get a copy of their own.
        maker, source = _identified(name, maker, wrapped, handling)
        with leaving_out_new_modules(), contextlib.closing(wrapped.apply(maker())) as raw:
            codebook = handling.stored.codebook if handling.stored else None
            if not codebook and not isinstance(raw.action_space, gym.spaces.Discrete):
                codebook = codebook_for(raw.action_space, handling.actions)
            coded = Preparation(codebook=codebook).apply(raw)
            checks = handling.checks and not handling.as_first_release
            first = take_first_steps(name, coded, checks=checks)
            if handling.stored is not None:
                treatment = handling.stored.observations
            elif handling.as_first_release:
                treatment = Treatment()
            else:
                treatment = treatment_for(coded, first.observations, rescale=handling.rescale)
            seen = Preparation(observations=treatment).apply(coded)
            layout = _layout(seen, treatment, handling)
    preparation = Preparation(wrapped.wrappers, codebook, treatment)
    return Environment(
        name,
        "gymnasium",
        args,
        layout,
        source,
        maker=maker,
        preparation=preparation,
        spaces=notes.Spaces(raw.observation_space, raw.action_space),
        cautions=notes.cautions(name, first),
        files=tuple(files),
    )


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


def _identified(
    name: str, maker: Maker, wrapped: Preparation, handling: Handling
) -> tuple[Maker, dict[str, str]]:
    """The maker with the registrations that it needs, and digests of the code that it runs."""
    with ids_asked_for() as asked:
        env = maker()
        check_interface(name, env)
        with contextlib.closing(env := wrapped.apply(env)):
            check_interface(name, env)
            checked_reset(name, env, seed=0)
    own = env.unwrapped.spec
    spec = maker.factory if isinstance(maker.factory, EnvSpec) else None
    if spec is None and own is not None and own.id in gym.registry:
        spec = portable(gym.registry[own.id])
    code: list[Any] = [maker.factory] if callable(maker.factory) else []
    code += [
        *(type(each) for each in layers(env) if not isinstance(each, ResetWithoutOptions)),
        *([spec.entry_point] if spec else []),
    ]
    source = fingerprint(*code, *(wrapper.code for wrapper in wrapped.wrappers))
    if spec is not None:
        source[f"the registration of {spec.id}"] = digest(
            fingerprint(spec.max_episode_steps, spec.kwargs)
        )
    registered = tuple(map(portable, asked))
    if not handling.as_first_release:
        inner = fingerprint(*(each.entry_point for each in registered))
        source = {key: value for key, value in inner.items() if key != CAPTURED} | source
    released = (each for each in handling.released_sources if _is_same_code(each, source))
    return dataclasses.replace(maker, registered=registered), next(released, source)


def _is_same_code(released: Mapping[str, str], source: Mapping[str, str]) -> bool:
    """The first release took a standard library behind a symlink for the user's own code."""
    more = {name.partition(".")[0] for name in released.keys() - source.keys()}
    return source.items() <= released.items() and more <= sys.stdlib_module_names


def _layout(env: gym.Env, treatment: Treatment, handling: Handling) -> Layout:
    names = action_names(env, meanings_only=handling.as_first_release)
    shape, dtype, _ = encoding(env.observation_space)
    _, info = env.reset(seed=0)
    return Layout(
        n_actions=len(names),
        action_names=names,
        shape=tuple(map(int, shape)),
        dtype=dtype,
        finite=is_finite(env.observation_space) and dtype != "uint8",
        has_masks=mask_reader(env)(info) is not None,
        pictures=pictures_in(env.observation_space) if treatment.images else (),
    )
