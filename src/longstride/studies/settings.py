"""The settings of each kind of study. A field is also a flag, a keyword and a study file's key."""

import inspect
import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from longstride import plugins
from longstride.envs.codebook import parse_actions
from longstride.errors import InputError, fold
from longstride.inputs import Count, Many, Model, PositiveCount, Seconds, check, parse_count
from longstride.macros.parsing import MAX_LENGTH, NO_MACRO
from longstride.search.strategy import DEFAULT_STRATEGY, MIN_LENGTH
from longstride.variant import Repeat, VariantTable, as_table, origin_of

ENV_HELP = "A built-in, an Atari game, a Gymnasium id, module:Id or module:factory."
MACRO_HELP = "Such as LEFT,LEFT,FIRE, LEFT*16 or holds:16; several joined by +; or a macro.json."
DURATIONS_HELP = "The agent picks how long each action lasts: 1, 2, 4 and so on up to K steps."
TRUST_HELP = "Let files name any code, beyond your own and environments, wrappers and networks."
PAIRS = "KEY=VALUE"
DEFAULT_BUDGET = 14
_RECIPE = ("learner", "steps", "env_args", "wrappers", "actions", "rescale")  # of `tune`'s folder


@dataclass(frozen=True)
class Flag:
    """A field's form on the command line. A field without one is only a keyword and a key."""

    metavar: str
    help: str
    name: str = ""  # where it isn't the field's own
    is_repeatable: bool = False
    is_argument: bool = False


Env = Annotated[Any, Flag("ENV", ENV_HELP, is_argument=True)]
_LEARNERS = "See `longstride list`, or give your own trainer as module:function."
LEARNER_HELP = f"{_LEARNERS} [default: ppo, and a2c on the papers' environments]"
Learner = Annotated[Any, Flag("NAME", LEARNER_HELP)]
Macros = Annotated[Any, Flag("MACRO", MACRO_HELP, is_repeatable=True)]
Explore = Annotated[
    Any, Flag("NAME", "Such as switching:rate=0.01 for dqn, or persistent for ppo.")
]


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
Roles = Annotated[
    dict[str, str],
    Flag(
        PAIRS, "What a column of the CSV file is, such as arena=env or host=ignore.", "role", True
    ),
]

Unchecked = Annotated[
    bool, Flag("", "Train although the first steps fail their check, and reuse stale trials.")
]
GivenVariant = Annotated[VariantTable, BeforeValidator(as_table)]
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


class EnvironmentStudy(Study):
    steps: Annotated[
        PositiveCount | None,
        Flag("COUNT", "Steps of each run, such as 200k or 5M. [default: by environment]"),
    ] = None
    settings_file: Annotated[
        Path | None, Flag("FILE.yml", "An RL Zoo file, for an sb3: learner.", "settings")
    ] = None
    env_args: EnvArgs = Field(default_factory=dict)
    wrappers: Wrappers = ()
    actions: Actions = None
    rescale: Annotated[
        bool, Flag("", "Map observations with very narrow or wide bounds to -1..1.")
    ] = False
    unchecked: Unchecked = False
    scale: Annotated[float, Field(gt=0)] = 1.0  # of step counts and evaluation episodes
    entry_wrappers: int | None = None  # how many of the first wrappers are an RL Zoo entry's

    @property
    def has_macros(self) -> bool:
        """Tell whether any agent may need named actions. If so, all of them get those."""
        return True

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale)) if count else 0


class Options(Model):
    """The options for running a study.

    They affect results only through rounding, which depends on the device and on `train`'s cores.
    """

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
    trust: Annotated[bool, Flag("", TRUST_HELP)] = False
    progress: bool = True  # on stderr

    @property
    def cores(self) -> int:
        import loky  # which `--help` need not wait for

        return self.workers or loky.cpu_count()


def option_flags(model: type[Study]) -> dict[str, Flag]:
    flags = flags_of(Options)
    return {name: flags[name] for name in model.options or flags}


def flags_of(model: type[Model]) -> dict[str, Flag]:
    """Return the flags by field name, with a study's own before those that it inherits."""
    names = [name for each in model.__mro__ for name in inspect.get_annotations(each)]
    fields = {name: model.model_fields[name] for name in names if name in model.model_fields}
    return {
        name: note
        for name, field in fields.items()
        for note in field.metadata
        if isinstance(note, Flag)
    }


def as_plain(value: Any) -> Any:
    """Convert a value to JSON's types, replacing classes and functions by their names."""

    def stand_in(item: Any) -> Any:

        if callable(item):
            return plugins.name_of(item)
        return item.tolist() if hasattr(item, "tolist") else str(item)

    return json.loads(json.dumps(value, default=stand_in))


def _none_if_auto(value: object) -> object:
    return None if isinstance(value, str) and value.strip().lower() == "auto" else value


def _listed(value: Any) -> Any:
    """Convert demos to a file's path, or to lists that JSON can hold."""
    if isinstance(value, str | os.PathLike):
        return str(value)
    try:
        return [[a.item() if hasattr(a, "item") else a for a in episode] for episode in value]
    except (TypeError, ValueError):
        raise ValueError("Give a trace file, or a list of actions for each episode") from None


class TuneStudy(EnvironmentStudy):
    """Race learners, settings and strides, confirm the best, and hand over its agent."""

    kind = "tune"

    env: Env
    learner: Annotated[Any, Flag("NAME", f"auto races all of ours that fit. {_LEARNERS}")] = "auto"
    steps: Annotated[
        PositiveCount | None,
        BeforeValidator(_none_if_auto),
        Flag("COUNT|auto", "Steps of each run. [default: by environment and --time]"),
    ] = None
    budget: Annotated[
        Annotated[PositiveCount, Field(ge=2)] | None,
        Flag("RUNS", f"Runs' worth of steps before the confirmation. [default: {DEFAULT_BUDGET}]"),
    ] = None
    time: Annotated[
        Seconds | None,
        Flag("TIME", "Wall time, such as 90s, 10m or 1.5h. Half of it trains the agent."),
    ] = None
    demos: Annotated[
        Any, BeforeValidator(_listed), Flag("FILE.csv", "Good episodes to mine macros from.")
    ] = None
    roles: Roles = Field(default_factory=dict)
    confirm: Confirm = "auto"

    @property
    def has_macros(self) -> bool:
        """Return False, so that a learner that can keep a Box does, unless given a codebook."""
        return False


class Searching(Study):
    budget: Annotated[PositiveCount, Flag("RUNS", "Training runs to search with.")] = 50
    strategy: Annotated[Any, Flag("NAME", "See `longstride list`.")] = DEFAULT_STRATEGY
    max_length: Annotated[
        int, Field(ge=MIN_LENGTH, le=MAX_LENGTH), Flag("N", "The most actions in a macro.")
    ] = 8
    confirm: Confirm = 10
    start_from: Annotated[Any, Flag("MACRO", "A macro to try first.", is_repeatable=True)] = None


class SearchStudy(Searching, EnvironmentStudy):
    """Find a macro, and confirm its gain on fresh seeds."""

    kind = "search"

    env: Env
    learner: Learner = None
    explore: Explore = None


class OptimizeStudy(Searching):
    kind = "optimize"

    fitness: Callable[..., Any]
    n_actions: Annotated[int, Field(ge=1, le=10**4)]
    unchecked: Unchecked = False


class TrainStudy(EnvironmentStudy):
    """Train one agent."""

    kind = "train"

    env: Env
    learner: Learner = None
    macro: Macros = None
    repeat: Annotated[Repeat, Flag("K", "The primitive steps that each action lasts.")] = 1
    durations: Annotated[Repeat, Flag("K", DURATIONS_HELP)] = 1
    explore: Explore = None
    variant: Annotated[
        GivenVariant | None,
        Flag("FILE|DIR", "A variant file, or tune's folder, to train as advised."),
    ] = None
    continue_from: Annotated[
        Annotated[Path, BeforeValidator(lambda found: getattr(found, "folder", found))] | None,
        Flag("DIR", "A folder of tune or train, whose agent is trained for --steps more."),
    ] = None
    time: Annotated[
        Seconds | None, Flag("TIME", "Train for about this long, such as 10m. --steps is a limit.")
    ] = None

    @model_validator(mode="before")
    @classmethod
    def _with_recipe(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The variant from `tune` is all that it advised. Whatever else is given goes over that."""
        found = values.get("variant")
        found = found[0] if isinstance(found, list) and len(found) == 1 else found
        found = getattr(found, "folder", found)
        if not isinstance(found, str | os.PathLike) or str(found).lstrip().startswith("{"):
            return values
        origin = origin_of(Path(found).expanduser())
        if origin.get("kind") != "tune":
            return values | {"variant": found}
        recipe = {key: origin[key] for key in _RECIPE if key in origin}
        if "wrappers" not in values:
            recipe["entry_wrappers"] = origin.get("entry_wrappers")
        learner = values.get("learner", origin["learner"])
        settings = origin.get("trained_with", origin["settings"].get(origin["learner"], {}))
        if fold(plugins.name_of(learner)) == fold(origin["learner"]):
            recipe["settings"] = settings
        if task_of(values.get("env")) != task_of(origin["env"]):
            recipe.pop("env_args", None)
        else:
            refuse_inexact(origin.get("inexact_args", ()), values.get("env_args", {}))
            if codebook := origin.get("preparation", {}).get("codebook"):
                recipe.setdefault("actions", {each["name"]: each["action"] for each in codebook})
        tables = {
            key: recipe.get(key, {}) | dict(values.get(key, {})) for key in ("settings", "env_args")
        }
        variant = found if origin.get("advice") == "use" else None
        return recipe | values | tables | {"variant": variant}

    @property
    def has_macros(self) -> bool:
        return self.whole_variant().get("macro") not in (None, [], NO_MACRO)

    def whole_variant(self) -> VariantTable:
        """Return the variant, with what the other flags add to it."""
        flagged = as_table(
            {key: getattr(self, key) for key in ("macro", "repeat", "durations", "explore")}
        )
        if twice := flagged.keys() & (self.variant or {}).keys():
            raise InputError(f"The variant has its own {min(twice)}, so that can't be given too.")
        return flagged | (self.variant or {})


def refuse_inexact(names: Collection[str], given: Mapping[str, Any]) -> None:
    """Refuse to reuse stored environment arguments that JSON has changed, as it does a tuple."""
    if lost := [name for name in names if name not in given]:
        raise InputError(
            f"A run folder can't hold the environment argument {lost[0]} exactly. Give it again, "
            "in env_args."
        )


def task_of(env: Any) -> str:
    """Return what all spellings of an environment share, as `ALE/Pong-v5` and `pong` do."""
    return fold(re.sub(r"^.*/|^.*:(?=.*-v\d+$)|-v\d+$", "", plugins.name_of(env).strip()))


class CompareStudy(EnvironmentStudy):
    """Give each variant its gain and verdict over a baseline."""

    kind = "compare"

    envs: Annotated[
        Many[Any],
        Field(min_length=1),
        Flag("ENV...", ENV_HELP, is_repeatable=True, is_argument=True),
    ]
    learner: Annotated[Many[Any], Flag("NAME", LEARNER_HELP, is_repeatable=True)] = ()
    macro: Annotated[Any, Flag("MACRO", f"{MACRO_HELP} Each is a variant.", is_repeatable=True)] = (
        None
    )
    repeat: Annotated[
        Many[Repeat], Flag("K", "A variant whose actions last K steps.", is_repeatable=True)
    ] = ()
    durations: Annotated[
        Many[Repeat], Flag("K", f"A variant. {DURATIONS_HELP}", is_repeatable=True)
    ] = ()
    explore: Annotated[
        Many[Any], Flag("NAME", "An explorer. The first is the baseline's.", is_repeatable=True)
    ] = ()
    variants: Annotated[
        Many[GivenVariant],
        Flag("FILE|DIR", "A variant file, or the run folder that found one.", "variant", True),
    ] = ()
    seeds: Annotated[PositiveCount, Flag("N", "Seeds of each variant.")] = 5
    episodes: Annotated[
        Count | None, Flag("N", "Episodes to play after training. [default: 100 on goal tasks]")
    ] = None
    threshold: Annotated[float | None, Flag("RETURN", "Count the steps needed to reach this.")] = (
        None
    )

    @property
    def has_macros(self) -> bool:
        macros = [self.macro, *(variant.get("macro") for variant in self.variants)]
        return any(each not in (None, [], NO_MACRO) for each in macros)


class BehaviorStudy(EnvironmentStudy):
    """Analyse how a trained policy behaves under each explorer."""

    kind = "behavior"

    envs: Annotated[
        Many[Any], Flag("[ENV]...", ENV_HELP, is_repeatable=True, is_argument=True)
    ] = ()
    learner: Annotated[str | None, Flag("NAME", "[default: dqn, and q on the small worlds]")] = None
    explore: Annotated[
        Many[Any], Field(min_length=1), Flag("NAME", "To play under.", is_repeatable=True)
    ] = ("monolithic", "switching")
    train_explore: Annotated[Any, Flag("NAME", "To train with. [default: monolithic]")] = None
    macro: Macros = None
    epochs: Annotated[
        Annotated[PositiveCount, Field(le=1000)] | None,
        Flag("N", "Policies to save. [default: 10, and 25 on Atari]"),
    ] = None
    episodes: Annotated[
        Annotated[PositiveCount, Field(le=10**6)] | None,
        Flag("N", "For each epoch and explorer. [default: 100]"),
    ] = None
    traces: Annotated[
        Path | None, Flag("FILE.csv", "Analyse episodes that were logged elsewhere.")
    ] = None
    roles: Roles = Field(default_factory=dict)
    policy: Annotated[Path | None, Flag("FILE.zip", "Analyse an SB3 model.")] = None
    vec_normalize: Annotated[
        Path | None, Flag("FILE.pkl", "The model's statistics. [default: its own, beside it]")
    ] = None
    raw_observations: Annotated[bool, Flag("", "Play the model without any statistics.")] = False


class VerdictStudy(Study):
    """Give gains, verdicts and advice for scores that were logged elsewhere."""

    kind = "verdict"
    options = ("out",)

    scores: Annotated[
        Any,
        Flag(
            "FILE.csv... | NAME=PATH...",
            "Score files; or each variant's folders of logs, as in mine='logs/mine-*'.",
            is_repeatable=True,
            is_argument=True,
        ),
    ]
    baseline: Annotated[
        Annotated[str, Field(min_length=1)] | None,
        Flag("NAME", "The variant to compare with. [default: the first NAME]"),
    ] = None
    column: Annotated[str, Flag("NAME", "The column, or TensorBoard's tag, of the scores.")] = (
        "score"
    )
    roles: Roles = Field(default_factory=dict)
    seed: int = 0  # nothing is trained, so these two have no flags
    settings: dict[str, Any] = Field(default_factory=dict)

    def plain(self) -> dict[str, Any]:
        file = str(self.scores) if isinstance(self.scores, str | os.PathLike | list) else None
        return {
            "scores": file,
            "baseline": self.baseline,
            "column": self.column,
            "roles": self.roles,
        }


class StagesStudy(Study):
    """Run a study file, or one of the papers' studies."""

    kind = "stages"

    study: Annotated[
        Path, Flag("STUDY.toml|NAME", "A study file, or a built-in study.", is_argument=True)
    ]
    scale: Annotated[
        float | None, Flag("FRACTION", "Multiplies steps and evaluation episodes.")
    ] = None
    stage: Annotated[Many[str], Flag("NAME", "Only this stage.", is_repeatable=True)] = ()
    env: Annotated[Many[str], Flag("ENV", "Only this environment.", is_repeatable=True)] = ()
    published: Annotated[bool, Flag("", "Skip genetic searches, and use the paper's macros.")] = (
        False
    )
    env_args: EnvArgs = Field(default_factory=dict)


# Each of these is a command, and can be a stage in a study file.
COMMANDS: dict[str, type[Study]] = {
    "tune": TuneStudy,
    "search": SearchStudy,
    "train": TrainStudy,
    "compare": CompareStudy,
    "behavior": BehaviorStudy,
}

S = TypeVar("S", bound=Study)


def checked(model: type[S], values: Mapping[str, Any], what: str) -> tuple[S, Options]:
    """Validate `values`, and split them into a study and its options.

    None stands for the default. `what` is the word for a value in error messages.
    """
    given = {name: value for name, value in values.items() if value is not None}
    if isinstance(given.get("settings"), str | os.PathLike) and issubclass(model, EnvironmentStudy):
        given["settings_file"] = given.pop("settings")
    running = {name: given.pop(name) for name in Options.model_fields if name in given}
    return check(model, given, what), check(Options, running, what)
