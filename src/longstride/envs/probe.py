"""Evidence on a user's environment: what it rests on, and how it answers a seeded script.

The script is played on two copies, one after the other, since some simulators run only once in a
process. What the two don't agree on is no evidence.
"""

import contextlib
import hashlib
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from longstride.envs.actions import layers, mask_reader
from longstride.envs.environment import Environment
from longstride.envs.gymnasium_batch import seed_spaces
from longstride.evidence.findings import Evidence
from longstride.evidence.reads import file_evidence
from longstride.evidence.values import code_evidence, held_evidence
from longstride.fingerprint import leaving_out_new_modules
from longstride.seeds import seeded_globals

# A slow environment stops early, so there is a digest at each of these steps.
_MARKS = (16, 64, 256, 1024)
_SECONDS = 0.2


class _Play(NamedTuple):
    digests: dict[int, str]  # by mark
    held: Evidence
    classes: list[type]


def evidence_of(env: Environment) -> Evidence:
    first = _play(env, _MARKS[-1], _SECONDS)
    roots = [*code_of(env), *first.classes]
    found = code_evidence(env.name, roots)
    if not first.digests:
        failure = Evidence(unknown=(f"{env.name} raised an exception in its first steps",))
        return found | file_evidence(env.files) | failure
    second = _play(env, max(first.digests), np.inf)
    # What playing changes is the environment's state, and not what it is.
    found = found.agreeing_with(code_evidence(env.name, roots)) | file_evidence(env.files)
    found |= first.held.agreeing_with(second.held)
    if first.digests != second.digests:
        return found | Evidence(unknown=(f"{env.name} does not repeat itself under a seed",))
    marks = first.digests.items()
    return found | Evidence({f"what {env.name} does in {n} seeded steps": d for n, d in marks})


def code_of(env: Environment) -> list[Any]:
    """All that it is made from."""
    assert env.maker is not None
    roots: list[Any] = [wrapper.code for wrapper in env.preparation.wrappers]
    roots += [dict(wrapper.args) for wrapper in env.preparation.wrappers if wrapper.args]
    for each in (env.maker.factory, *env.maker.registered):
        if not isinstance(each, EnvSpec):
            roots.append(each)
        else:
            roots += [each.entry_point, each.kwargs] if each.kwargs else [each.entry_point]
    return roots


def _play(env: Environment, steps: int, seconds: float) -> _Play:
    play, record = _Play({}, Evidence(), []), hashlib.sha256()
    # An exception of the user's own is for the trials to retry and report.
    with (
        contextlib.suppress(Exception),
        leaving_out_new_modules(),
        seeded_globals(0),
        contextlib.closing(env.make()) as made,
    ):
        held = held_evidence(env.name, vars(made.unwrapped))
        play = _Play({}, held, [type(layer) for layer in layers(made)])
        started = time.perf_counter()
        for count, outcome in zip(range(1, steps + 1), _script(made), strict=False):
            record.update(_as_bytes(outcome))
            if count in _MARKS:
                play.digests[count] = record.hexdigest()[:20]
            if play.digests and time.perf_counter() - started > seconds:
                break
    return play


def _script(env: gym.Env) -> Iterator[list[Any]]:
    """What each step of random allowed actions gives."""
    space, rng, read_mask = env.action_space, np.random.default_rng(0), mask_reader(env)
    seed_spaces(env, 0)
    observation, info = env.reset(seed=0)
    while True:
        outcome = [_as_bytes(observation), mask := read_mask(info)]
        if isinstance(space, gym.spaces.Discrete):
            is_masked = mask is not None and mask.any()
            allowed = np.flatnonzero(mask) if mask is not None and is_masked else np.arange(space.n)
            action = space.start + allowed[int(rng.random() * len(allowed))]
        else:
            assert isinstance(space, gym.spaces.Box)
            low, high = (np.nan_to_num(x, posinf=1, neginf=-1) for x in (space.low, space.high))
            action = (low + rng.random(space.shape) * (high - low)).astype(space.dtype)
        observation, reward, terminated, truncated, info = env.step(action)
        yield [*outcome, observation, reward, terminated, truncated]
        if terminated or truncated:
            observation, info = env.reset()


def _as_bytes(value: Any) -> bytes:
    """Numbers count as float32, so that another CPU's last bits seldom matter."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return b"|".join(map(_as_bytes, value))
    if isinstance(value, bytes):
        return value
    array = np.asarray(value)
    is_number = array.dtype.kind in "biuf"
    return array.astype(np.float32).tobytes() if is_number else repr(value).encode()
