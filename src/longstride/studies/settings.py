"""The settings of each kind of study, and the options for running one.

Each field is defined once, and serves as a Python keyword, a key of study files and, if it is
annotated with a `Flag`, a command-line flag. A flag's help text also documents the keyword.
"""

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
from longstride.errors import InputError, normalize_name
from longstride.inputs import Count, Many, Model, PositiveCount, Seconds, check, parse_count
from longstride.macros.parsing import MAX_LENGTH, NO_MACRO
from longstride.search.strategy import DEFAULT_STRATEGY, MIN_LENGTH
from longstride.variant import Repeat, VariantTable, as_table, origin_of

ENV_HELP = (
    "The environment: a built-in name, an Atari game, a Gymnasium id, module:Id or module:factory."
)
MACRO_HELP = (
    "A macro, which is a sequence of actions that the agent can choose as one action. Write it "
    "like LEFT,LEFT,FIRE or LEFT*16, or give a macro.json. holds:16 adds a 16-step macro for "
    "each action, and + joins several macros."
)
DURATIONS_HELP = "Let the agent pick how long each action lasts: 1, 2, 4 and so on up to K steps."
TRUST_HELP = (
    "Let the files that are opened name any code to run. Otherwise they may name only your own "
    "code, and environment, wrapper and network classes."
)
PAIRS = "KEY=VALUE"
DEFAULT_BUDGET = 14
# The settings that `train --variant` takes over from a folder of `tune`.
_RECIPE = ("learner", "steps", "env_args", "wrappers", "actions", "rescale")


@dataclass(frozen=True)
class Flag:
    """An annotation that makes a field a command-line flag, and gives its help text."""

    metavar: str  # the placeholder for the value in --help
    help: str
    name: str = ""  # the flag's name, if it differs from the field's
    is_repeatable: bool = False
    is_argument: bool = False  # whether it is a positional argument


Env = Annotated[Any, Flag("ENV", ENV_HELP, is_argument=True)]
_LEARNERS = "See `longstride list`, or give your own trainer as module:function."
LEARNER_HELP = f"The RL algorithm. {_LEARNERS} [default: ppo, or a2c on built-ins and Atari]"
Learner = Annotated[Any, Flag("NAME", LEARNER_HELP)]
Macros = Annotated[Any, Flag("MACRO", MACRO_HELP, is_repeatable=True)]
Explore = Annotated[
    Any,
    Flag(
        "NAME",
        "How the agent explores, such as switching:rate=0.01 for dqn, or persistent for ppo.",
    ),
]


def _seeds_or_auto(value: object) -> object:
    """Parse the value of `--confirm`, which is a count or "auto"."""
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    try:
        return parse_count(value)
    except InputError:
        raise InputError("Give a number of seeds, or auto") from None


Confirm = Annotated[
    Annotated[int, Field(ge=0)] | Literal["auto"],
    BeforeValidator(_seeds_or_auto),
    Flag(
        "SEEDS|auto",
        "The number of fresh seeds on which to test the winner against the baseline. "
        "auto adds seeds until the verdict is clear, and 0 skips the test.",
    ),
]
Seed = Annotated[Count, Field(lt=2**63)]
Settings = Annotated[
    dict[str, Any],
    Flag(
        PAIRS,
        "A hyperparameter, such as n_envs=8, or ppo.n_steps=64 for one learner only.",
        "set",
        True,
    ),
]
EnvArgs = Annotated[
    dict[str, Any],
    Flag(PAIRS, "A keyword argument for the environment's constructor.", "env-arg", True),
]
Wrappers = Annotated[
    Many[Any],
    Flag(
        "module:Name",
        "A Gymnasium wrapper to apply to each copy of the environment.",
        "wrapper",
        True,
    ),
]
Roles = Annotated[
    dict[str, str],
    Flag(
        PAIRS,
        "What a column of the CSV file means, as TITLE=ROLE, such as arena=env or host=ignore.",
        "role",
        True,
    ),
]

Unchecked = Annotated[
    bool,
    Flag(
        "",
        "Train even if the environment fails the check of its first steps, and reuse stored "
        "runs even if their code or data has changed.",
    ),
]
GivenVariant = Annotated[VariantTable, BeforeValidator(as_table)]
Actions = Annotated[
    Any,
    BeforeValidator(parse_actions),
    Flag(
        "N|LIST",
        "Discretise an action space that isn't Discrete. Give the number of levels for each "
        "dimension, or a list of actions such as [[-1],[1]].",
    ),
]


class Study(Model):
    """The base class for a study's settings. A subclass's docstring is its command's help text."""

    kind: ClassVar[str]
    # The names of the Options that apply, if not all.
    options: ClassVar[tuple[str, ...] | None] = None

    seed: Annotated[Seed, Flag("N", "The seed from which the seeds of all runs are derived.")] = 0
    settings: Settings = Field(default_factory=dict)

    def plain(self) -> dict[str, Any]:
        """Return the settings as JSON data, with classes and functions replaced by their names."""
        return as_plain(dict(self))


class EnvironmentStudy(Study):
    """The settings shared by all studies that train agents on environments."""

    steps: Annotated[
        PositiveCount | None,
        Flag(
            "COUNT", "The training steps of each run, such as 200k or 5M. [default: by environment]"
        ),
    ] = None
    settings_file: Annotated[
        Path | None,
        Flag("FILE.yml", "An RL Zoo hyperparameter file, for an sb3: learner.", "settings"),
    ] = None
    env_args: EnvArgs = Field(default_factory=dict)
    wrappers: Wrappers = ()
    actions: Actions = None
    rescale: Annotated[
        bool, Flag("", "Rescale observations whose bounds are very narrow or wide to -1..1.")
    ] = False
    unchecked: Unchecked = False
    scale: Annotated[float, Field(gt=0)] = 1.0  # a factor on steps and evaluation episodes
    entry_wrappers: int | None = None  # how many of the first wrappers came from an RL Zoo file

    @property
    def has_macros(self) -> bool:
        """Whether any of the study's agents may use macros.

        Macros need discrete actions. If this is true, all agents get them, so that they compare
        fairly.
        """
        return True

    def scaled(self, count: int) -> int:
        """Return a count multiplied by `scale`. A positive count stays at least 1."""
        return max(1, round(count * self.scale)) if count else 0


class Options(Model):
    """The options that say where and how a study runs, such as its folder, workers and device.

    They affect results only through rounding, which depends on the device and on `train`'s cores.
    """

    out: Annotated[
        Path | None,
        Flag(
            "DIR",
            "The folder for the results. The same study resumes in it. [default: under runs/]",
        ),
    ] = None
    workers: Annotated[
        Annotated[int, Field(ge=1, le=4096)] | None,
        Flag("N", "The number of CPU cores to use. [default: all]"),
    ] = None
    device: Annotated[
        str, Flag("auto|cpu|cuda", "Where networks run. auto uses a GPU only for large networks.")
    ] = "auto"
    cluster: Annotated[
        Any, Flag("ADDRESS", "Run on the Dask cluster whose scheduler is at tcp://HOST:PORT.")
    ] = None
    checkpoints: Annotated[
        Path | None,
        Flag("DIR", "A folder for checkpoints, which all of a cluster's workers can reach."),
    ] = None
    checkpoint_every: Annotated[
        float, Field(gt=0), Flag("SECONDS", "The seconds between a long run's checkpoints.")
    ] = 120
    trial_time: Annotated[
        Seconds | None,
        Flag(
            "TIME",
            "A time limit for each run, such as 30m. A run that exceeds it counts as crashed.",
        ),
    ] = None
    tensorboard: Annotated[bool, Flag("", "Also log learning curves for TensorBoard.")] = False
    trust: Annotated[bool, Flag("", TRUST_HELP)] = False
    progress: bool = True  # whether to show progress on stderr

    @property
    def cores(self) -> int:
        """The number of cores to use: `workers` if given, or else all that are available."""
        import loky  # It is imported here so that `--help` starts quickly.

        return self.workers or loky.cpu_count()


def option_flags(model: type[Study]) -> dict[str, Flag]:
    """Return the flags of the Options that apply to this kind of study, by field name."""
    flags = flags_of(Options)
    return {name: flags[name] for name in model.options or flags}


def flags_of(model: type[Model]) -> dict[str, Flag]:
    """Return a settings class's flags by field name, with its own before those that it inherits."""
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


def _parse_demos(value: Any) -> Any:
    """Convert the `demos` setting to a path as text, or to a list of actions for each episode."""
    if isinstance(value, str | os.PathLike):
        return str(value)
    try:
        return [[a.item() if hasattr(a, "item") else a for a in episode] for episode in value]
    except (TypeError, ValueError):
        raise ValueError("Give a trace file, or a list of actions for each episode") from None


class TuneStudy(EnvironmentStudy):
    """Find the learner, settings and action lengths that learn best, and save a trained agent."""

    kind = "tune"

    env: Env
    learner: Annotated[
        Any,
        Flag(
            "NAME",
            f"The RL algorithm. auto tries the built-in ones that suit the task. {_LEARNERS}",
        ),
    ] = "auto"
    steps: Annotated[
        PositiveCount | None,
        BeforeValidator(_none_if_auto),
        Flag(
            "COUNT|auto", "The training steps of a full run. [default: by environment and --time]"
        ),
    ] = None
    budget: Annotated[
        Annotated[PositiveCount, Field(ge=2)] | None,
        Flag(
            "RUNS",
            "The training to spend on choosing a winner, counted in full runs. The test on "
            f"fresh seeds comes on top. [default: {DEFAULT_BUDGET}]",
        ),
    ] = None
    time: Annotated[
        Seconds | None,
        Flag(
            "TIME",
            "The wall time to take, such as 90s, 10m or 1.5h. At least half of it goes to "
            "training the final agent.",
        ),
    ] = None
    demos: Annotated[
        Any,
        BeforeValidator(_parse_demos),
        Flag("FILE.csv", "Good episodes, whose frequent action sequences are tried as macros."),
    ] = None
    roles: Roles = Field(default_factory=dict)
    confirm: Confirm = "auto"

    @property
    def has_macros(self) -> bool:
        """False, so that learners act in a Box directly unless the user asks to discretise it."""
        return False


class Searching(Study):
    """The settings shared by the studies that search for a macro: `search` and `optimize`."""

    budget: Annotated[
        PositiveCount, Flag("RUNS", "The number of training runs that the search may use.")
    ] = 50
    strategy: Annotated[Any, Flag("NAME", "The search algorithm. See `longstride list`.")] = (
        DEFAULT_STRATEGY
    )
    max_length: Annotated[
        int, Field(ge=MIN_LENGTH, le=MAX_LENGTH), Flag("N", "The most actions in a macro.")
    ] = 8
    confirm: Confirm = 10
    start_from: Annotated[Any, Flag("MACRO", "A macro to try first.", is_repeatable=True)] = None


class SearchStudy(Searching, EnvironmentStudy):
    """Search for a macro that speeds up learning, and test its gain on fresh seeds."""

    kind = "search"

    env: Env
    learner: Learner = None
    explore: Explore = None


class OptimizeStudy(Searching):
    """The settings of `optimize`, which searches for the macro that a function rates best."""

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
    repeat: Annotated[Repeat, Flag("K", "Repeat each action for K steps of the environment.")] = 1
    durations: Annotated[Repeat, Flag("K", DURATIONS_HELP)] = 1
    explore: Explore = None
    variant: Annotated[
        GivenVariant | None,
        Flag(
            "FILE|DIR",
            "A variant file to train with, or a folder of tune, to train what it advised.",
        ),
    ] = None
    continue_from: Annotated[
        Annotated[Path, BeforeValidator(lambda given: getattr(given, "folder", given))] | None,
        Flag("DIR", "A folder of tune or train, whose agent is trained for --steps more."),
    ] = None
    time: Annotated[
        Seconds | None,
        Flag("TIME", "Train for about this long, such as 10m. --steps is then an upper limit."),
    ] = None

    @model_validator(mode="before")
    @classmethod
    def _with_recipe(cls, values: dict[str, Any]) -> dict[str, Any]:
        """If `variant` comes from `tune`, fill in the learner, steps and settings that it advised.

        Values that the user gives take precedence. The variant itself is used only if `tune`
        advised using it.
        """
        source = values.get("variant")
        source = source[0] if isinstance(source, list) and len(source) == 1 else source
        source = getattr(source, "folder", source)  # A result stands for its folder.
        if not isinstance(source, str | os.PathLike) or str(source).lstrip().startswith("{"):
            return values
        origin = origin_of(Path(source).expanduser())
        if origin.get("kind") != "tune":
            return values | {"variant": source}
        recipe = {key: origin[key] for key in _RECIPE if key in origin}
        if "wrappers" not in values:
            recipe["entry_wrappers"] = origin.get("entry_wrappers")
        learner = values.get("learner", origin["learner"])
        settings = origin.get("trained_with", origin["settings"].get(origin["learner"], {}))
        if normalize_name(plugins.name_of(learner)) == normalize_name(origin["learner"]):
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
        variant = source if origin.get("advice") == "use" else None
        return recipe | values | tables | {"variant": variant}

    @property
    def has_macros(self) -> bool:
        return self.whole_variant().get("macro") not in (None, [], NO_MACRO)

    def whole_variant(self) -> VariantTable:
        """Return `variant` merged with the `macro`, `repeat`, `durations` and `explore` flags."""
        flagged = as_table(
            {key: getattr(self, key) for key in ("macro", "repeat", "durations", "explore")}
        )
        if twice := flagged.keys() & (self.variant or {}).keys():
            raise InputError(f"The variant has its own {min(twice)}, so that can't be given too.")
        return flagged | (self.variant or {})


def refuse_inexact(names: Collection[str], given: Mapping[str, Any]) -> None:
    """Raise an InputError unless each of the environment arguments in `names` is `given` again.

    `names` are the arguments that a run folder couldn't store exactly, such as tuples.
    """
    if lost := [name for name in names if name not in given]:
        raise InputError(
            f"A run folder can't hold the environment argument {lost[0]} exactly. Give it again, "
            "in env_args."
        )


def task_of(env: Any) -> str:
    """Return an environment's name without its namespace, version, case and punctuation.

    Different spellings of one task, such as `ALE/Pong-v5` and `pong`, then compare equal.
    """
    return normalize_name(re.sub(r"^.*/|^.*:(?=.*-v\d+$)|-v\d+$", "", plugins.name_of(env).strip()))


class CompareStudy(EnvironmentStudy):
    """Train each variant and a baseline on several seeds, and test whether each variant helps."""

    kind = "compare"

    envs: Annotated[
        Many[Any],
        Field(min_length=1),
        Flag("ENV...", ENV_HELP, is_repeatable=True, is_argument=True),
    ]
    learner: Annotated[Many[Any], Flag("NAME", LEARNER_HELP, is_repeatable=True)] = ()
    macro: Annotated[
        Any,
        Flag("MACRO", f"{MACRO_HELP} Each value is one variant to compare.", is_repeatable=True),
    ] = None
    repeat: Annotated[
        Many[Repeat],
        Flag("K", "Add a variant that repeats each action for K steps.", is_repeatable=True),
    ] = ()
    durations: Annotated[
        Many[Repeat],
        Flag("K", f"{DURATIONS_HELP} Each value is one variant to compare.", is_repeatable=True),
    ] = ()
    explore: Annotated[
        Many[Any],
        Flag(
            "NAME",
            "A way of exploring to compare. The baseline uses the first one.",
            is_repeatable=True,
        ),
    ] = ()
    variants: Annotated[
        Many[GivenVariant],
        Flag(
            "FILE|DIR",
            "Add the variant in a variant file, or in a folder of tune or search.",
            "variant",
            True,
        ),
    ] = ()
    seeds: Annotated[PositiveCount, Flag("N", "The number of seeds to train each variant on.")] = 5
    episodes: Annotated[
        Count | None,
        Flag("N", "The number of episodes to play after each run. [default: 100 on goal tasks]"),
    ] = None
    threshold: Annotated[
        float | None,
        Flag("RETURN", "Also report the steps that each variant needs to reach this return."),
    ] = None

    @property
    def has_macros(self) -> bool:
        macros = [self.macro, *(variant.get("macro") for variant in self.variants)]
        return any(each not in (None, [], NO_MACRO) for each in macros)


class BehaviorStudy(EnvironmentStudy):
    """Analyse how a trained policy behaves under each way of exploring."""

    kind = "behavior"

    envs: Annotated[
        Many[Any], Flag("[ENV]...", ENV_HELP, is_repeatable=True, is_argument=True)
    ] = ()
    learner: Annotated[
        str | None,
        Flag(
            "NAME",
            "The RL algorithm that trains the policy. [default: dqn, or q on the small worlds]",
        ),
    ] = None
    explore: Annotated[
        Many[Any],
        Field(min_length=1),
        Flag("NAME", "A way of exploring to analyse the policy under.", is_repeatable=True),
    ] = ("monolithic", "switching")
    train_explore: Annotated[
        Any, Flag("NAME", "The way of exploring during training. [default: monolithic]")
    ] = None
    macro: Macros = None
    epochs: Annotated[
        Annotated[PositiveCount, Field(le=1000)] | None,
        Flag(
            "N",
            "How many times to save and analyse the policy during training. "
            "[default: 10, or 25 on Atari]",
        ),
    ] = None
    episodes: Annotated[
        Annotated[PositiveCount, Field(le=10**6)] | None,
        Flag("N", "The episodes to play for each epoch and way of exploring. [default: 100]"),
    ] = None
    traces: Annotated[
        Path | None, Flag("FILE.csv", "Analyse episodes that were logged elsewhere.")
    ] = None
    roles: Roles = Field(default_factory=dict)
    policy: Annotated[
        Path | None, Flag("FILE.zip", "Analyse a saved Stable-Baselines3 model, and train nothing.")
    ] = None
    vec_normalize: Annotated[
        Path | None,
        Flag(
            "FILE.pkl", "That model's VecNormalize statistics. [default: the file beside the model]"
        ),
    ] = None
    raw_observations: Annotated[
        bool, Flag("", "Play that model without VecNormalize statistics.")
    ] = False


class VerdictStudy(Study):
    """Test whether variants beat a baseline, from scores or logs of runs trained elsewhere."""

    kind = "verdict"
    options = ("out",)

    scores: Annotated[
        Any,
        Flag(
            "FILE.csv... | NAME=PATH...",
            "CSV files of scores, or each variant's log folders, as in mine='logs/mine-*'.",
            is_repeatable=True,
            is_argument=True,
        ),
    ]
    baseline: Annotated[
        Annotated[str, Field(min_length=1)] | None,
        Flag("NAME", "The variant that the others are compared with. [default: the first NAME]"),
    ] = None
    column: Annotated[
        str, Flag("NAME", "The CSV column or TensorBoard tag that holds the scores.")
    ] = "score"
    roles: Roles = Field(default_factory=dict)
    seed: int = 0  # Nothing is trained, so `seed` and `settings` have no flags.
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
        Path,
        Flag("STUDY.toml|NAME", "A study file, or the name of a built-in study.", is_argument=True),
    ]
    scale: Annotated[
        float | None,
        Flag(
            "FRACTION",
            "Multiply all steps and evaluation episodes by this, such as 0.1 for a quick try.",
        ),
    ] = None
    stage: Annotated[
        Many[str], Flag("NAME", "Run only this stage of the study.", is_repeatable=True)
    ] = ()
    env: Annotated[Many[str], Flag("ENV", "Run only on this environment.", is_repeatable=True)] = ()
    published: Annotated[bool, Flag("", "Skip genetic searches, and use the paper's macros.")] = (
        False
    )
    env_args: EnvArgs = Field(default_factory=dict)
    unchecked: Unchecked = False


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
    """Validate a study's arguments, and return them as (the study's settings, its Options).

    A value of None stands for the default. `what` is the word for an argument in error messages.
    """
    given = {name: value for name, value in values.items() if value is not None}
    if isinstance(given.get("settings"), str | os.PathLike) and issubclass(model, EnvironmentStudy):
        given["settings_file"] = given.pop("settings")
    options = {name: given.pop(name) for name in Options.model_fields if name in given}
    return check(model, given, what), check(Options, options, what)
