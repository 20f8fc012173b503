"""The flags that several commands share. Their values are checked by the studies, not here."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def option(name: str, metavar: str, help: str) -> Any:
    return Option(name, metavar=metavar, help=help, show_default=False)


ENV_HELP = "A built-in, an Atari game, a Gymnasium id, module:Id or module:factory."
MACRO_HELP = "Action names or indices joined by commas, several joined by +, or a macro.json."

Env = Annotated[str, Argument(metavar="ENV", help=ENV_HELP)]
Envs = Annotated[list[str], Argument(metavar="ENV...", help=ENV_HELP)]
Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Learner = Annotated[str, Option("--learner", metavar="NAME", help="See `longstride list`.")]
Macro = Annotated[list[str] | None, option("--macro", "MACRO", MACRO_HELP)]
Explorer = Annotated[
    str | None, option("--explore", "NAME", "For dqn and q, such as switching:rate=0.01.")
]
Steps = Annotated[
    str | None,
    option("--steps", "COUNT", "Steps of each run, such as 200k or 5M. [default: by environment]"),
]
Seed = Annotated[int, Option("--seed", metavar="N", help="The root of every seed.")]
Settings = Annotated[
    list[str] | None,
    option("--set", "KEY=VALUE", "A setting, such as n_envs=8 or ppo.n_steps=64. Repeatable."),
]
EnvArgs = Annotated[
    list[str] | None, option("--env-arg", "KEY=VALUE", "An environment argument. Repeatable.")
]
Out = Annotated[Path | None, option("--out", "DIR", "The run folder. [default: under runs/]")]
Workers = Annotated[int | None, option("--workers", "N", "Cores to use. [default: all]")]
Device = Annotated[str, Option("--device", metavar="auto|cpu|cuda", help="Where networks run.")]
Cluster = Annotated[
    str | None, option("--cluster", "ADDRESS", "A Dask scheduler: tcp://HOST:PORT.")
]
Checkpoints = Annotated[
    Path | None, option("--checkpoints", "DIR", "A folder that a cluster's workers share.")
]
CheckpointEvery = Annotated[
    float, Option("--checkpoint-every", metavar="SECONDS", help="How often a long trial is saved.")
]
TensorBoard = Annotated[bool, Option("--tensorboard", help="Also log curves for TensorBoard.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the runs, time and memory; run nothing.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
