"""Write the sentences that tell users about their environment and how it was preprocessed."""

from typing import NamedTuple

from gymnasium import spaces

from longstride.envs.batch import Layout
from longstride.envs.observations import is_text, parts_of
from longstride.envs.preprocessing import Preprocessing

_MOST_NAMES = 9


class Spaces(NamedTuple):
    """The spaces of a user's environment, after their wrappers but before our preprocessing."""

    observations: spaces.Space
    actions: spaces.Space


def preprocessing_notes(name: str, original: Spaces, preprocessing: Preprocessing) -> list[str]:
    """Return a warning for each preprocessing step that affects how results should be read."""
    notes = []
    if preprocessing.codebook:
        notes.append(
            f"The action space of {name}, {_brief(original.actions)}, is discretised to a "
            f"codebook of {len(preprocessing.codebook.names)} actions. Unless it has gSDE, the "
            "baseline is the discretised agent too, and not one that has the whole space."
        )
    if preprocessing.observations.without_text:
        notes.append(
            f"The text in the observations of {name} ({_text_part_names(original)}) is left out, "
            "so a task that is told only in words can't be learnt."
        )
    return notes


def actions_in_words(layout: Layout, original: Spaces, preprocessing: Preprocessing) -> str:
    """Describe the actions that the learner gets, in a phrase such as `2 actions (LEFT, RIGHT)`."""
    if layout.box is not None:
        return f"actions {_brief(original.actions)} as they are"
    if layout.categoricals is not None:
        return f"actions {_brief(original.actions)} with a categorical for each dimension"
    words = f"{layout.n_actions} actions"
    if not layout.action_names[0].isdigit():
        more = ", ..." if layout.n_actions > _MOST_NAMES else ""
        words += f" ({', '.join(layout.action_names[:_MOST_NAMES])}{more})"
    return f"{_brief(original.actions)} as {words}" if preprocessing.codebook else words


def observations_in_words(layout: Layout, original: Spaces, preprocessing: Preprocessing) -> str:
    """Describe the observations in a phrase such as `observations Box(4) as a vector of 4`."""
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
    return f"observations {_brief(original.observations)} as {words}"


def _text_part_names(original: Spaces) -> str:
    """Return the names of the observation's parts that hold text, separated by commas."""
    return ", ".join(part.name for part in parts_of(original.observations) if is_text(part.space))


def _brief(space: spaces.Space) -> str:
    """Return a short name for a space, such as `Box(84 x 84)`, without its bounds."""
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(map(str, space))})"
    if isinstance(space, spaces.Box | spaces.MultiDiscrete):
        return f"{type(space).__name__}({' x '.join(map(str, space.shape))})"
    return f"Tuple of {len(space)}" if isinstance(space, spaces.Tuple) else str(space)
