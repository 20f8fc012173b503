"""Find the wrappers that a trainer puts around `make_env()`, and what they change.

A yielded policy is played on `make_env()` alone. A wrapper that only logs, or changes rewards, does
no harm there. A class doesn't say which kind it is, so each wrapper's first steps are watched, and
what goes in is compared with what comes out.
"""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from longstride.errors import InputError

_WATCHED_STEPS = 256
# The methods with which a policy may apply a wrapper by itself.
_CONVERTERS = ("observation", "observations", "normalize_obs", "action", "actions")


class OwnWrappers:
    """All the wrappers that a trainer has stepped its environments through."""

    def __init__(self) -> None:
        self._watched: dict[int, _Watched] = {}

    @property
    def change_anything(self) -> bool:
        return any(each.change for each in self._watched.values())

    def find(self) -> None:
        """Watch the wrappers whose step is under way. Only the call stack leads to those."""
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code.co_name in ("step", "step_wait"):
                layer = frame.f_locals.get("self")
                if id(layer) not in self._watched and _is_trainers_wrapper(layer):
                    self._watched[id(layer)] = _Watched(layer)

    @contextlib.contextmanager
    def applied_by_policy(self) -> Iterator[None]:
        """Refuse a policy that acts in this block without applying each wrapper that matters."""
        changing = [each for each in self._watched.values() if each.change]
        for each in changing:
            each.was_applied = False
        try:
            yield
        finally:  # The policy may well have failed for the lack of a wrapper.
            applied = {each.name for each in changing if each.was_applied}
            if lacking := {e.name: e.change for e in changing if e.name not in applied}:
                changes = ", and ".join(f"{name} changes {what}" for name, what in lacking.items())
                raise InputError(
                    f"Around make_env(), the learner's {changes}. Its policy is played on "
                    "make_env() alone, so its score would be wrong. Move that out of the learner, "
                    "to --wrapper or into the function that makes the environment."
                )


def _is_trainers_wrapper(layer: Any) -> bool:
    is_ours = type(layer).__module__ == "longstride.integrations.own_trainer"
    if is_ours or type(layer).__name__ == "VecTransposeImage":  # `predict` transposes by itself.
        return False
    is_sb3 = hasattr(type(layer), "step_wait") and hasattr(layer, "venv")
    return is_sb3 or isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper)


class _Watched:
    """One wrapper, whose actions and observations are compared with those of the layer beneath."""

    def __init__(self, layer: Any) -> None:
        self._layer = layer  # which keeps its id from being reused
        self.name = type(layer).__name__
        self.change: str | None = None
        self.was_applied = False
        self._steps_left = _WATCHED_STEPS
        self._action: Any = None
        self._inner_actions: list[Any] = []
        self._inner_observation: Any = None
        is_sb3 = not isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper)
        inner = layer.venv if is_sb3 else layer.env
        self._inner_space = inner.action_space
        acts, observes = ("step_async", "step_wait") if is_sb3 else ("step", "step")
        _Tap(layer, acts, before=self._note_action)
        _Tap(inner, acts, before=self._note_inner_action)
        _Tap(inner, observes, after=self._note_inner_outcome)
        if not is_sb3:  # A wrapper may start the next episode within a step.
            _Tap(inner, "reset", after=self._note_inner_outcome)
        _Tap(layer, observes, after=self._compare)
        for name in _CONVERTERS:
            if inspect.isfunction(getattr(type(layer), name, None)):
                _Tap(layer, name, after=self._note_use)

    def _note_action(self, action: Any) -> None:
        if self._steps_left:
            self._action, self._inner_actions = self._played(action), []

    def _note_inner_action(self, action: Any) -> None:
        if self._steps_left:
            self._inner_actions.append(self._played(action))

    def _note_inner_outcome(self, outcome: Any) -> None:
        if self._steps_left:
            self._inner_observation = _as_arrays(outcome[0])

    def _note_use(self, outcome: Any) -> None:
        self.was_applied = True

    def _compare(self, outcome: Any) -> None:
        if not self._steps_left or not self._inner_actions:
            return
        if not _are_close(_as_arrays(outcome[0]), self._inner_observation):
            self.change = "observations"
        elif len(self._inner_actions) > 1 or not _are_close(self._action, self._inner_actions[0]):
            self.change = "actions"
        self._steps_left = 0 if self.change else self._steps_left - 1

    def _played(self, action: Any) -> Any:
        """Return an action as a flat array. Evaluation clips it to a Box, as ClipAction does."""
        flat, space = np.ravel(_as_arrays(action)), self._inner_space
        if isinstance(space, gym.spaces.Box) and flat.size % space.low.size == 0:
            rows = flat.reshape(-1, space.low.size)
            return np.clip(rows, space.low.ravel(), space.high.ravel())
        return flat


class _Tap:
    """Replace one object's method by one that also shows its first argument or its result."""

    def __init__(
        self,
        owner: Any,
        name: str,
        before: Callable[[Any], None] | None = None,
        after: Callable[[Any], None] | None = None,
    ) -> None:
        self._owner, self._name, self._method = owner, name, getattr(owner, name)
        self._before, self._after = before, after
        setattr(owner, name, self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._before:
            self._before([*arguments, *keywords.values()][0])
        outcome = self._method(*arguments, **keywords)
        if self._after:
            self._after(outcome)
        return outcome

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the owner, such as the file of `VecNormalize.save`, gets the plain method."""
        return functools.partial, (getattr(type(self._owner), self._name), self._owner)


def _as_arrays(value: Any) -> Any:
    """Return a copy with NumPy's arrays in place of tensors, since both may be changed in place."""
    if isinstance(value, Mapping):
        return {key: _as_arrays(each) for key, each in value.items()}
    return np.array(value.tolist()) if hasattr(value, "detach") else copy.deepcopy(value)


def _are_close(one: Any, other: Any) -> bool:
    if isinstance(one, dict) or isinstance(other, dict):
        has_same_keys = type(one) is type(other) and one.keys() == other.keys()
        return has_same_keys and all(_are_close(one[key], other[key]) for key in one)
    one, other = np.asarray(one), np.asarray(other)
    if one.shape != other.shape or np.array_equal(one, other):
        return one.shape == other.shape
    is_float = one.dtype.kind == other.dtype.kind == "f"
    return is_float and np.allclose(one, other, atol=1e-6, equal_nan=True)
