"""What a search takes."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from longstride.inputs import PositiveCount
from longstride.macros.parsing import MAX_LENGTH
from longstride.search.strategy import DEFAULT_STRATEGY, MIN_LENGTH
from longstride.studies.settings import Confirm, Env, Explore, Flag, Learner, Study, TrainingStudy


class Searching(Study):
    budget: Annotated[PositiveCount, Flag("RUNS", "Training runs to search with.")] = 50
    strategy: Annotated[Any, Flag("NAME", "See `longstride list`.")] = DEFAULT_STRATEGY
    max_length: Annotated[
        int, Field(ge=MIN_LENGTH, le=MAX_LENGTH), Flag("N", "The most actions in a macro.")
    ] = 8
    confirm: Confirm = 10
    start_from: Annotated[Any, Flag("MACRO", "A macro to try first.", is_repeatable=True)] = None


class SearchStudy(Searching, TrainingStudy):
    """Find a macro, and confirm its gain on fresh seeds."""

    kind = "search"

    env: Env
    learner: Learner = "a2c"
    explore: Explore = None


class OptimizeStudy(Searching):
    kind = "optimize"

    fitness: Callable[..., Any]
    n_actions: Annotated[int, Field(ge=1, le=10**4)]
