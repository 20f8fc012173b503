"""What an agent chooses between: the environment's actions, and then the macros."""

from collections.abc import Sequence
from numbers import Integral

from longstride.errors import InputError
from longstride.macros.parsing import MAX_LENGTH, Macro


def choices_of(n_actions: int, macros: Sequence[Macro], repeat: int = 1) -> tuple[Macro, ...]:
    """The primitive actions that each choice plays, with every action held for `repeat` steps.

    >>> choices_of(2, [(0, 1)], repeat=2)
    ((0, 0), (1, 1), (0, 0, 1, 1))
    """
    is_whole = isinstance(repeat, Integral) and not isinstance(repeat, bool)
    if not is_whole or not 1 <= repeat <= MAX_LENGTH:
        raise InputError(f"repeat must be a whole number from 1 to {MAX_LENGTH:,}, not {repeat!r}.")
    longest = max(map(len, macros), default=1)
    if longest * repeat > MAX_LENGTH:
        raise InputError(
            f"With repeat {repeat}, a macro of {longest:,} actions lasts {longest * repeat:,} "
            f"steps, which is over the limit of {MAX_LENGTH:,}."
        )
    unrepeated = [*((action,) for action in range(n_actions)), *macros]
    return tuple(tuple(action for action in each for _ in range(repeat)) for each in unrepeated)
