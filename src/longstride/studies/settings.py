"""The settings that studies share. A field is also a flag, a keyword and a study file's key."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from longstride import plugins
from longstride.envs.codebook import parse_actions
from longstride.errors import InputError
from longstride.inputs import Count, Many, Model, PositiveCount, Seconds, parse_count
from longstride.variants import Variant


@dataclass(frozen=True)
class Flag:
    """How a field shows on the command line. A field without one is only a keyword and a key."""

    metavar: str
    help: str
    name: str = ""  # where it isn't the field's own
    is_repeatable: bool = False
    is_argument: bool = False


ENV_HELP = "A built-in, an Atari game, a Gymnasium id, module:Id or module:factory."
MACRO_HELP = "Such as LEFT,LEFT,FIRE, LEFT*16 or holds:16; several joined by +; or a macro.json."
RESCALE_HELP = "Map observations with very narrow or wide bounds to -1..1."
PAIRS = "KEY=VALUE"

Env = Annotated[Any, Flag("ENV", ENV_HELP, is_argument=True)]
Learner = Annotated[str, Flag("NAME", "See `longstride list`.")]
Macros = Annotated[Any, Flag("MACRO", MACRO_HELP, is_repeatable=True)]
Explore = Annotated[Any, Flag("NAME", "For dqn and q, such as switching:rate=0.01.")]


def _seeds_or_auto(value: object) -> object:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    try:
        return parse_count(value)
    except InputError:
        raise InputError("Give a number of seeds, or auto") from None


Confirm = Annotated[
    Annotated[int, Field(ge=0)] | Literal["auto"],
    BeforeValidator(_seeds_or_auto),
    Flag("SEEDS|auto", "Fresh seeds for the verdict; auto adds them until it is clear."),
]
Seed = Annotated[Count, Field(lt=2**63)]
Settings = Annotated[
    dict[str, Any], Flag(PAIRS, "A setting, such as n_envs=8 or ppo.n_steps=64.", "set", True)
]
EnvArgs = Annotated[dict[str, Any], Flag(PAIRS, "An environment argument.", "env-arg", True)]
Wrappers = Annotated[
    Many[Any], Flag("module:Name", "A wrapper for each copy of the environment.", "wrapper", True)
]
Actions = Annotated[
    Any,
    BeforeValidator(parse_actions),
    Flag("N|LIST", "For actions that aren't Discrete: levels a dimension, or [[-1],[1]]."),
]


class Study(Model):
    """What a study is. A subclass's docstring is its command's help."""

    kind: ClassVar[str]
    options: ClassVar[tuple[str, ...] | None] = None  # those that apply to it, if not all

    seed: Annotated[Seed, Flag("N", "The root of every seed.")] = 0
    settings: Settings = Field(default_factory=dict)

    def plain(self) -> dict[str, Any]:
        return as_plain(dict(self))


class TrainingStudy(Study):
    steps: Annotated[
        PositiveCount | None,
        Flag("COUNT", "Steps of each run, such as 200k or 5M. [default: by environment]"),
    ] = None
    env_args: EnvArgs = Field(default_factory=dict)
    wrappers: Wrappers = ()
    actions: Actions = None
    rescale: Annotated[bool, Flag("", RESCALE_HELP)] = False
    unchecked: Annotated[bool, Flag("", "Train although the first steps fail their check.")] = False
    as_first_release: bool = False  # meet environments as it did; set for the folders that it left
    scale: Annotated[float, Field(gt=0)] = 1.0  # of step counts and evaluation episodes
    _released_sources: tuple[dict[str, str], ...] = ()  # of the environments in those folders

    @property
    def has_macros(self) -> bool:
        """Whether any of its agents may need named actions. If so, all of them get those."""
        return True

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale)) if count else 0


class Options(Model):
    """How a study is run. Only the rounding depends on it: by device, and by `train`'s cores."""

    out: Annotated[Path | None, Flag("DIR", "The run folder. [default: under runs/]")] = None
    workers: Annotated[
        Annotated[int, Field(ge=1, le=4096)] | None, Flag("N", "Cores to use. [default: all]")
    ] = None
    device: Annotated[str, Flag("auto|cpu|cuda", "Where networks run.")] = "auto"
    cluster: Annotated[Any, Flag("ADDRESS", "A Dask scheduler: tcp://HOST:PORT.")] = None
    checkpoints: Annotated[
        Path | None, Flag("DIR", "A folder for checkpoints that a cluster's workers share.")
    ] = None
    checkpoint_every: Annotated[
        float, Field(gt=0), Flag("SECONDS", "How often a long trial is saved.")
    ] = 120
    trial_time: Annotated[
        Seconds | None, Flag("TIME", "A trial that takes longer, such as 30m, counts as crashed.")
    ] = None
    tensorboard: Annotated[bool, Flag("", "Also log curves for TensorBoard.")] = False
    progress: bool = True  # on stderr

    @property
    def cores(self) -> int:
        import loky  # which `--help` need not wait for

        return self.workers or loky.cpu_count()


def option_flags(model: type[Study]) -> dict[str, Flag]:
    flags = flags_of(Options)
    return {name: flags[name] for name in model.options or flags}


def flags_of(model: type[Model]) -> dict[str, Flag]:
    """By field, with a study's own before those that it inherits."""
    names = [name for each in model.__mro__ for name in vars(each).get("__annotations__", {})]
    fields = {name: model.model_fields[name] for name in names if name in model.model_fields}
    return {
        name: note
        for name, field in fields.items()
        for note in field.metadata
        if isinstance(note, Flag)
    }


def as_plain(value: Any) -> Any:
    """As JSON holds it, with classes and functions by name."""

    def stand_in(item: Any) -> Any:
        if isinstance(item, Variant):
            return item.to_json()
        if callable(item):
            return plugins.name_of(item)
        return item.tolist() if hasattr(item, "tolist") else str(item)

    return json.loads(json.dumps(value, default=stand_in))
