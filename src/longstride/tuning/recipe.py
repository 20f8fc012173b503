"""A recipe is one way to train an agent: a learner, changes to its settings, and a variant."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from longstride.agents.trainer import RunConfig
from longstride.learners import with_settings, with_variant
from longstride.variant import PLAIN, Variant, variant_table

PLAIN_NAME = "the plain agent"


class Recipe(NamedTuple):
    learner: str
    changes: tuple[tuple[str, Any], ...] = ()  # to the learner's defaults and the user's settings
    variant: Variant = PLAIN

    @classmethod
    def of(cls, learner: str, changes: Mapping[str, Any], variant: Variant = PLAIN) -> "Recipe":
        return cls(learner, tuple(sorted(changes.items())), variant)

    def config(self, plain: RunConfig) -> RunConfig:
        """Apply the recipe to its learner's plain training."""
        return with_variant(with_settings(plain, dict(self.changes)), self.variant)

    def name(self, action_names: Sequence[str]) -> str:
        """Describe the recipe, as in `sac with repeat 4 (gamma=0.98)`."""
        name = self.learner
        if self.variant != PLAIN:
            name += f" with {name_of_variant(self.variant, action_names)}"
        return f"{name} ({name_of_settings(dict(self.changes))})" if self.changes else name


def name_of_variant(variant: Variant, action_names: Sequence[str]) -> str:
    words = variant.stride_words(action_names)
    if isinstance(written := variant_table(variant, action_names).get("macro"), str):
        words[0] = written  # which may be holds:16
    words += [variant.explorer.name] if variant.explorer else []
    words += [f"{key}={value}" for key, value in variant.settings.items() if key != "pace"]
    return " and ".join(words) or PLAIN_NAME


def name_of_settings(changes: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in changes.items())
