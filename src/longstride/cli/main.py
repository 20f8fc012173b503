"""The commands and their flags. All else is imported only once a command runs."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from longstride.cli import flags
from longstride.cli.flags import option
from longstride.errors import InputError, StudyError
from longstride.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"longstride {__version__}")
        raise typer.Exit


@app.callback()
def _longstride(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find macro actions and exploration schedules that make an RL agent learn faster, and see
    whether they really do. Running the same command again resumes it."""


@app.command()
def search(
    env: flags.Env,
    learner: flags.Learner = "a2c",
    steps: flags.Steps = None,
    budget: Annotated[str, Option(metavar="RUNS", help="Training runs to search with.")] = "50",
    strategy: Annotated[str | None, option("--strategy", "NAME", "See `longstride list`.")] = None,
    max_length: Annotated[int, Option(metavar="N", help="The most actions in a macro.")] = 8,
    confirm: Annotated[int, Option(metavar="SEEDS", help="Fresh seeds for the verdict.")] = 10,
    start_from: Annotated[
        list[str] | None, option("--start-from", "MACRO", "A macro to try first. Repeatable.")
    ] = None,
    explore: flags.Explorer = None,
    seed: flags.Seed = 0,
    settings: flags.Settings = None,
    env_args: flags.EnvArgs = None,
    out: flags.Out = None,
    workers: flags.Workers = None,
    device: flags.Device = "auto",
    cluster: flags.Cluster = None,
    checkpoints: flags.Checkpoints = None,
    checkpoint_every: flags.CheckpointEvery = 120,
    tensorboard: flags.TensorBoard = False,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Find a macro, and confirm its gain on fresh seeds."""
    _act("study", kind="search", **locals())


@app.command()
def train(
    env: flags.Env,
    learner: flags.Learner = "a2c",
    steps: flags.Steps = None,
    macro: flags.Macro = None,
    explore: flags.Explorer = None,
    seed: flags.Seed = 0,
    settings: flags.Settings = None,
    env_args: flags.EnvArgs = None,
    out: flags.Out = None,
    workers: flags.Workers = None,
    device: flags.Device = "auto",
    cluster: flags.Cluster = None,
    checkpoints: flags.Checkpoints = None,
    checkpoint_every: flags.CheckpointEvery = 120,
    tensorboard: flags.TensorBoard = False,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Train one agent."""
    _act("study", kind="train", **locals())


@app.command()
def compare(
    envs: flags.Envs,
    learner: Annotated[
        list[str] | None, option("--learner", "NAME", "Repeatable. [default: a2c]")
    ] = None,
    macro: Annotated[
        list[str] | None, option("--macro", "MACRO", f"{flags.MACRO_HELP} Each is a variant.")
    ] = None,
    explore: Annotated[
        list[str] | None, option("--explore", "NAME", "Repeatable. The first is the baseline's.")
    ] = None,
    steps: flags.Steps = None,
    seeds: Annotated[int, Option(metavar="N", help="Seeds of each variant.")] = 5,
    episodes: Annotated[
        int | None,
        option("--episodes", "N", "Episodes to play after training. [default: 100 on goal tasks]"),
    ] = None,
    threshold: Annotated[
        float | None, option("--threshold", "RETURN", "Count the steps needed to reach this.")
    ] = None,
    seed: flags.Seed = 0,
    settings: flags.Settings = None,
    env_args: flags.EnvArgs = None,
    out: flags.Out = None,
    workers: flags.Workers = None,
    device: flags.Device = "auto",
    cluster: flags.Cluster = None,
    checkpoints: flags.Checkpoints = None,
    checkpoint_every: flags.CheckpointEvery = 120,
    tensorboard: flags.TensorBoard = False,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Give each variant its gain and verdict over a baseline."""
    _act("study", kind="compare", **locals())


@app.command()
def behavior(
    envs: Annotated[
        list[str] | None, typer.Argument(metavar="[ENV]...", help=flags.ENV_HELP)
    ] = None,
    learner: Annotated[
        str | None, option("--learner", "NAME", "[default: dqn, and q on the small worlds]")
    ] = None,
    explore: Annotated[
        list[str] | None,
        option("--explore", "NAME", "To play under. Repeatable. [default: monolithic, switching]"),
    ] = None,
    train_explore: Annotated[
        str | None, option("--train-explore", "NAME", "To train with. [default: monolithic]")
    ] = None,
    macro: flags.Macro = None,
    steps: flags.Steps = None,
    epochs: Annotated[
        int | None, option("--epochs", "N", "Policies to save. [default: 10, and 25 on Atari]")
    ] = None,
    episodes: Annotated[
        str | None, option("--episodes", "N", "For each epoch and explorer. [default: 100]")
    ] = None,
    traces: Annotated[
        Path | None, option("--traces", "FILE.csv", "Analyse episodes that were logged elsewhere.")
    ] = None,
    policy: Annotated[
        Path | None,
        option("--policy", "FILE.zip", "Analyse an SB3 model. Loading one can run its code."),
    ] = None,
    seed: flags.Seed = 0,
    settings: flags.Settings = None,
    env_args: flags.EnvArgs = None,
    out: flags.Out = None,
    workers: flags.Workers = None,
    device: flags.Device = "auto",
    cluster: flags.Cluster = None,
    checkpoints: flags.Checkpoints = None,
    checkpoint_every: flags.CheckpointEvery = 120,
    tensorboard: flags.TensorBoard = False,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Analyse how a trained policy behaves under each explorer."""
    _act("study", kind="behavior", **locals())


@app.command()
def run(
    source: Annotated[
        str, typer.Argument(metavar="STUDY.toml|NAME", help="A study file, or a built-in study.")
    ],
    scale: Annotated[
        float | None, option("--scale", "FRACTION", "Multiplies steps and evaluation episodes.")
    ] = None,
    stage: Annotated[list[str] | None, option("--stage", "NAME", "Only this. Repeatable.")] = None,
    env: Annotated[list[str] | None, option("--env", "ENV", "Only this. Repeatable.")] = None,
    published: Annotated[
        bool, Option("--published", help="Skip genetic searches, and use the paper's macros.")
    ] = False,
    seed: Annotated[int | None, option("--seed", "N", "For every stage.")] = None,
    settings: flags.Settings = None,
    env_args: flags.EnvArgs = None,
    out: flags.Out = None,
    workers: flags.Workers = None,
    device: Annotated[
        str | None, option("--device", "auto|cpu|cuda", "Where networks run.")
    ] = None,
    cluster: flags.Cluster = None,
    checkpoints: flags.Checkpoints = None,
    tensorboard: flags.TensorBoard = False,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Run a study file, or one of the papers' studies."""
    _act("run", **locals())


@app.command()
def play(
    folder: flags.Folder,
    trial: Annotated[
        str | None, option("--trial", "KEY", "From results.csv. [default: the first with a macro]")
    ] = None,
    explore: Annotated[
        str | None, option("--explore", "NAME", "[default: the one that it trained with]")
    ] = None,
    steps: Annotated[int, Option(min=1, max=10_000, metavar="N", help="The most to show.")] = 600,
    seed: Annotated[int, Option(min=0, metavar="N", help="The seed of the episode.")] = 0,
    out: Annotated[Path | None, option("--out", "FILE", "The GIF. [default: DIR/play.gif]")] = None,
    as_json: flags.Json = False,
) -> None:
    """Film a trained agent, with its macros and explore steps marked."""
    _act("play", **locals())


@app.command()
def report(folder: flags.Folder, as_json: flags.Json = False) -> None:
    """Rebuild a study's report, also while it runs."""
    _act("report", **locals())


@app.command("list")
def list_built_ins(as_json: flags.Json = False) -> None:
    """List what is built in."""
    _act("list_built_ins", **locals())


def _act(action: str, **values: Any) -> None:
    from longstride.cli import actions

    actions.perform(getattr(actions, action), **values)


class _Stderr(logging.Handler):
    """Looks stderr up for each message, since a progress bar stands in for it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"Warning: {record.getMessage()}", file=sys.stderr)


def main() -> None:
    logger = logging.getLogger("longstride")
    logger.handlers, logger.propagate = [_Stderr()], False
    try:
        app(prog_name="longstride")
    except (InputError, StudyError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
