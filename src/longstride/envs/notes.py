"""Write the notes that tell users about their environment and how it was prepared."""

from typing import NamedTuple

from gymnasium import spaces

from longstride.envs.batch import Layout
from longstride.envs.observations import is_text, parts_of
from longstride.envs.preprocessing import Preprocessing

_MOST_NAMES = 9


class Spaces(NamedTuple):
    """The spaces of the user's environment, after their wrappers and before our preparation."""

    observations: spaces.Space
    actions: spaces.Space


def preprocessing_notes(name: str, own: Spaces, preprocessing: Preprocessing) -> list[str]:
    """Return a note for each step of the preparation that affects how to read the results."""
    notes = []
    if preprocessing.codebook:
        notes.append(
            f"The action space of {name}, {_brief(own.actions)}, is discretised to a codebook of "
            f"{len(preprocessing.codebook.names)} actions. Unless it has gSDE, the baseline is the "
            "discretised agent too, and not one that has the whole space."
        )
    if preprocessing.observations.without_text:
        notes.append(
            f"The text in the observations of {name} ({_texts(own)}) is left out, so a task that "
            "is told only in words can't be learnt."
        )
    return notes


def actions_in_words(layout: Layout, own: Spaces, preprocessing: Preprocessing) -> str:
    if layout.box is not None:
        return f"actions {_brief(own.actions)} as they are"
    if layout.categoricals is not None:
        return f"actions {_brief(own.actions)} with a categorical for each dimension"
    words = f"{layout.n_actions} actions"
    if not layout.action_names[0].isdigit():
        more = ", ..." if layout.n_actions > _MOST_NAMES else ""
        words += f" ({', '.join(layout.action_names[:_MOST_NAMES])}{more})"
    return f"{_brief(own.actions)} as {words}" if preprocessing.codebook else words


def observations_in_words(layout: Layout, own: Spaces, preprocessing: Preprocessing) -> str:
    size = " x ".join(map(str, layout.shape))
    words = f"an image of {size}" if layout.is_image else f"a vector of {size}"
    if layout.pictures:
        sizes = ", ".join(" x ".join(map(str, each.shape)) for each in layout.pictures)
        words = f"images of {sizes} and {layout.n_beside_pictures} more numbers"
    observation_steps = preprocessing.observations
    details = {
        "bytes divided by 255": layout.dtype == "uint8",
        "cell codes one-hot": observation_steps.codes,
        "text left out": observation_steps.without_text,
        "rescaled to -1..1": observation_steps.rescale,
    }
    words = ", ".join([words, *(detail for detail, holds in details.items() if holds)])
    return f"observations {_brief(own.observations)} as {words}"


def _texts(own: Spaces) -> str:
    return ", ".join(part.name for part in parts_of(own.observations) if is_text(part.space))


def _brief(space: spaces.Space) -> str:
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(map(str, space))})"
    if isinstance(space, spaces.Box | spaces.MultiDiscrete):
        return f"{type(space).__name__}({' x '.join(map(str, space.shape))})"
    return f"Tuple of {len(space)}" if isinstance(space, spaces.Tuple) else str(space)
