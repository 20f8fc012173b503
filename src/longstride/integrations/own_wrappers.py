"""Detect the wrappers that a user's trainer puts around `make_env()`, and what they change.

Longstride evaluates a yielded policy on `make_env()` alone, without those wrappers. That is
harmless if a wrapper only logs or changes rewards, but gives a wrong score if it changes
observations or actions. A wrapper's class doesn't say which kind it is, so its first steps are
watched, and what goes into the wrapper is compared with what comes out.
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

_WATCHED_STEPS = 256  # A wrapper that changes nothing in this many steps counts as harmless.
# The methods with which a policy may apply a wrapper by itself.
_CONVERTERS = ("observation", "observations", "normalize_obs", "action", "actions")


class OwnWrappers:
    """A record of the wrappers through which a user's trainer has stepped its environments."""

    def __init__(self) -> None:
        self._watched: dict[int, _WatchedWrapper] = {}

    @property
    def change_anything(self) -> bool:
        """Whether any of the trainer's wrappers has been seen to change observations or actions."""
        return any(each.change for each in self._watched.values())

    def find(self) -> None:
        """Start watching each of the trainer's wrappers whose `step` is on the call stack.

        This must be called from inside an environment's step. An environment has no reference to
        the wrappers around it, so only the call stack leads to them.
        """
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code.co_name in ("step", "step_wait"):
                layer = frame.f_locals.get("self")
                if id(layer) not in self._watched and _is_trainers_wrapper(layer):
                    self._watched[id(layer)] = _WatchedWrapper(layer)

    @contextlib.contextmanager
    def applied_by_policy(self) -> Iterator[None]:
        """Check that a policy which acts in this block applies the trainer's wrappers itself.

        An InputError is raised on exit if a wrapper changes observations or actions, and the policy
        called none of its converting methods, such as `normalize_obs`.
        """
        changing = [wrapper for wrapper in self._watched.values() if wrapper.change]
        for wrapper in changing:
            wrapper.was_applied = False
        try:
            yield
        finally:  # The policy may well have failed for the lack of a wrapper.
            applied = {wrapper.name for wrapper in changing if wrapper.was_applied}
            lacking = {each.name: each.change for each in changing if each.name not in applied}
            if lacking:
                changes = ", and ".join(f"{name} changes {what}" for name, what in lacking.items())
                raise InputError(
                    f"Around make_env(), the learner's {changes}. Its policy is played on "
                    "make_env() alone, so its score would be wrong. Move that out of the learner, "
                    "to --wrapper or into the function that makes the environment."
                )


def _is_trainers_wrapper(layer: Any) -> bool:
    """Tell whether an object is a Gymnasium or SB3 wrapper that the trainer added and we watch."""
    is_ours = type(layer).__module__ == "longstride.integrations.own_trainer"
    if is_ours or type(layer).__name__ == "VecTransposeImage":  # `predict` transposes by itself.
        return False
    is_sb3 = hasattr(type(layer), "step_wait") and hasattr(layer, "venv")
    return is_sb3 or isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper)


class _WatchedWrapper:
    """A watcher that finds out whether one wrapper changes observations or actions.

    It hooks the step methods of the wrapper and of the environment directly beneath it, and
    compares the actions and observations that pass through the two.
    """

    def __init__(self, layer: Any) -> None:
        self._layer = layer  # This reference keeps the wrapper's id from being reused.
        self.name = type(layer).__name__
        self.change: str | None = None  # "observations" or "actions", once either has differed
        self.was_applied = False  # whether the policy has called one of the `_CONVERTERS`
        self._steps_left = _WATCHED_STEPS
        self._action: Any = None
        self._inner_actions: list[Any] = []
        self._inner_observation: Any = None
        is_sb3 = not isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper)
        inner = layer.venv if is_sb3 else layer.env
        self._inner_space = inner.action_space
        takes_action, gives_observation = (
            ("step_async", "step_wait") if is_sb3 else ("step", "step")
        )
        _MethodHook(layer, takes_action, before=self._note_action)
        _MethodHook(inner, takes_action, before=self._note_inner_action)
        _MethodHook(inner, gives_observation, after=self._note_inner_outcome)
        if not is_sb3:  # A wrapper may start the next episode within a step.
            _MethodHook(inner, "reset", after=self._note_inner_outcome)
        _MethodHook(layer, gives_observation, after=self._compare)
        for name in _CONVERTERS:
            if inspect.isfunction(getattr(type(layer), name, None)):
                _MethodHook(layer, name, after=self._note_use)

    def _note_action(self, action: Any) -> None:
        if self._steps_left:
            self._action, self._inner_actions = self._flat_action(action), []

    def _note_inner_action(self, action: Any) -> None:
        if self._steps_left:
            self._inner_actions.append(self._flat_action(action))

    def _note_inner_outcome(self, outcome: Any) -> None:
        if self._steps_left:
            self._inner_observation = _as_arrays(outcome[0])

    def _note_use(self, outcome: Any) -> None:
        self.was_applied = True

    def _compare(self, outcome: Any) -> None:
        """Set `change` if the wrapper altered the observation or the action in this step.

        Taking several inner steps for one action counts as altering the action.
        """
        if not self._steps_left or not self._inner_actions:
            return
        if not _are_close(_as_arrays(outcome[0]), self._inner_observation):
            self.change = "observations"
        elif len(self._inner_actions) > 1 or not _are_close(self._action, self._inner_actions[0]):
            self.change = "actions"
        self._steps_left = 0 if self.change else self._steps_left - 1

    def _flat_action(self, action: Any) -> Any:
        """Copy an action into an array that can be compared, clipped to the bounds of a Box.

        Evaluation clips actions too, so a wrapper such as ClipAction must not count as a change.
        """
        flat, space = np.ravel(_as_arrays(action)), self._inner_space
        if isinstance(space, gym.spaces.Box) and flat.size % space.low.size == 0:
            rows = flat.reshape(-1, space.low.size)
            return np.clip(rows, space.low.ravel(), space.high.ravel())
        return flat


class _MethodHook:
    """A callable that replaces the method `name` of one object, and reports each call.

    Creating the hook installs it. `before` gets the first argument of each call, and `after` gets
    the result.
    """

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
        """Pickle as the original method, so that a copy of the owner has no hook.

        `VecNormalize.save`, for example, pickles a wrapper that may be hooked.
        """
        return functools.partial, (getattr(type(self._owner), self._name), self._owner)


def _as_arrays(value: Any) -> Any:
    """Return a deep copy of a value, with torch tensors converted to NumPy arrays.

    The copy is needed because a wrapper may change arrays and tensors in place.
    """
    if isinstance(value, Mapping):
        return {key: _as_arrays(each) for key, each in value.items()}
    return np.array(value.tolist()) if hasattr(value, "detach") else copy.deepcopy(value)


def _are_close(one: Any, other: Any) -> bool:
    """Tell whether two arrays, or dictionaries of arrays, are equal up to rounding."""
    if isinstance(one, dict) or isinstance(other, dict):
        has_same_keys = type(one) is type(other) and one.keys() == other.keys()
        return has_same_keys and all(_are_close(one[key], other[key]) for key in one)
    one, other = np.asarray(one), np.asarray(other)
    if one.shape != other.shape or np.array_equal(one, other):
        return one.shape == other.shape
    is_float = one.dtype.kind == other.dtype.kind == "f"
    return is_float and np.allclose(one, other, atol=1e-6, equal_nan=True)
