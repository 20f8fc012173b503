"""The commands. All but their settings is imported only once a command runs."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from longstride.cli.flags import Json, command_for, option
from longstride.errors import InputError, StudyError, printable
from longstride.studies.registry import COMMANDS
from longstride.studies.stages.settings import StagesStudy
from longstride.studies.verdict.settings import VerdictStudy
from longstride.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]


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


for name, study in COMMANDS.items():
    app.command(name)(command_for(study))
app.command("verdict")(command_for(VerdictStudy))
app.command("run")(command_for(StagesStudy))


@app.command()
def play(
    folder: Folder,
    trial: Annotated[
        str | None, option("--trial", "KEY", "From results.csv. [default: the first with a macro]")
    ] = None,
    explore: Annotated[
        str | None, option("--explore", "NAME", "[default: the one that it trained with]")
    ] = None,
    steps: Annotated[int, Option(min=1, max=10_000, metavar="N", help="The most to show.")] = 600,
    seed: Annotated[int, Option(min=0, metavar="N", help="The seed of the episode.")] = 0,
    out: Annotated[Path | None, option("--out", "FILE", "The GIF. [default: DIR/play.gif]")] = None,
    as_json: Json = False,
) -> None:
    """Film a trained agent, with its macros and explore steps marked."""
    from longstride.cli import actions

    actions.perform(lambda: actions.play(folder, trial, steps, seed, out, explore), as_json)


@app.command()
def report(folder: Folder, as_json: Json = False) -> None:
    """Rebuild a study's report, also while it runs."""
    from longstride.cli import actions

    actions.perform(lambda: actions.report(folder), as_json)


@app.command("list")
def list_built_ins(as_json: Json = False) -> None:
    """List what is built in."""
    from longstride.cli import actions

    actions.perform(actions.list_built_ins, as_json)


class _Stderr(logging.Handler):
    """Looks stderr up for each message, since a progress bar stands in for it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(f"Warning: {record.getMessage()}"), file=sys.stderr)


def main() -> None:
    logger = logging.getLogger("longstride")
    logger.handlers, logger.propagate = [_Stderr()], False
    try:
        app(prog_name="longstride")
    except (InputError, StudyError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
