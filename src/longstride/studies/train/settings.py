"""What a single training takes."""

from typing import Annotated

from longstride.errors import InputError
from longstride.macros.parsing import NO_MACRO
from longstride.studies.settings import Env, Explore, Flag, Learner, Macros, TrainingStudy
from longstride.variants import GivenVariant, Repeat, Variant


class TrainStudy(TrainingStudy):
    """Train one agent."""

    kind = "train"

    env: Env
    learner: Learner = "a2c"
    macro: Macros = None
    repeat: Annotated[Repeat, Flag("K", "The primitive steps that each action lasts.")] = 1
    explore: Explore = None
    variant: Annotated[
        GivenVariant | None, Flag("FILE|DIR", "A variant file, or the run folder that found one.")
    ] = None

    @property
    def has_macros(self) -> bool:
        return self.whole_variant().macro not in (None, [], NO_MACRO)

    def whole_variant(self) -> Variant:
        """The variant, with what the other flags add to it."""
        flagged = Variant(macro=self.macro, repeat=self.repeat, explore=self.explore).to_json()
        stated = self.variant.to_json() if self.variant else {}
        if twice := flagged.keys() & stated.keys():
            raise InputError(f"The variant has its own {min(twice)}, so that can't be given too.")
        return Variant(**flagged, **stated)
