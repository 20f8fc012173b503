"""Define the commands of `longstride`. A study's command has a flag for each field of its settings.

Only the settings are imported at the start. The rest is imported once a command runs, which keeps
`--help` quick.
"""

import atexit
import gc
import inspect
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo
from typer import Argument, Option

from longstride.errors import InputError, StudyError, printable
from longstride.inputs import parse_pairs
from longstride.studies.settings import (
    COMMANDS,
    PAIRS,
    TRUST_HELP,
    Flag,
    Options,
    StagesStudy,
    Study,
    VerdictStudy,
    checked,
    flags_of,
    option_flags,
)
from longstride.trust import only_own_code, refuse_settings_of_libraries
from longstride.version import __version__

Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
_DryRun = Annotated[bool, Option("--dry-run", help="Show the runs, time and memory; run nothing.")]


def option(name: str, metavar: str, help: str) -> Any:
    """Return a Typer option whose default isn't shown, since our help texts state their own."""
    return Option(name, metavar=metavar, help=help, show_default=False)


def command_for(model: type[Study]) -> Callable[..., None]:
    """Build the command for a kind of study, as a function whose signature tells Typer the flags.

    Typer passes the flags' values on as text. The study's class then parses and checks them, just
    as it does Python's keywords.
    """
    flags = flags_of(model) | option_flags(model)
    fields = model.model_fields | Options.model_fields

    def command(as_json: bool, dry_run: bool = False, **texts: Any) -> None:
        from longstride.cli import actions

        given = {
            name: parse_pairs(text) if flags[name].metavar == PAIRS else text
            for name, text in texts.items()
            if text is not None and text != []
        }
        study, options = checked(model, given, "option")
        with only_own_code(given, trust=options.trust):
            actions.perform(lambda: actions.study_command(study, options, dry_run), as_json)

    parameters = [_parameter(name, flag, fields[name]) for name, flag in flags.items()]
    if "workers" in flags:
        parameters.append(_keyword("dry_run", _DryRun, False))
    parameters.append(_keyword("as_json", Json, False))
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = model.__doc__
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _parameter(name: str, flag: Flag, field: FieldInfo) -> inspect.Parameter:
    """Return the parameter from which Typer makes the switch, argument or option for a field.

    A flag that isn't given is None, so that the study can tell it from one that was given its
    default value.
    """
    spelling = f"--{flag.name or name.replace('_', '-')}"
    if field.annotation is bool:
        if name == "rescale":  # A folder of `tune` that is given as --variant may switch it on.
            spelling += f"/--no-{name}"
        switch = Option(spelling, help=flag.help, show_default=False)
        return _keyword(name, Annotated[bool | None, switch], None)
    kind: Any = list[str] if flag.is_repeatable else str
    if flag.is_argument:
        argument = Argument(metavar=flag.metavar, help=flag.help, show_default=False)
        default = inspect.Parameter.empty if field.is_required() else None
        return _keyword(name, Annotated[kind, argument], default)
    text = f"{flag.help} Repeatable." if flag.is_repeatable else flag.help
    if field.is_required():
        required = Annotated[kind, option(spelling, flag.metavar, text)]
        return _keyword(name, required, inspect.Parameter.empty)
    if not field.default_factory and field.default not in (None, ()):
        defaults = field.default if isinstance(field.default, tuple) else [field.default]
        text += f" [default: {', '.join(map(str, defaults))}]"
    return _keyword(name, Annotated[kind, option(spelling, flag.metavar, text)], None)


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    """Return a keyword-only parameter for a function's signature."""
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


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
    """Find the settings, macro actions and exploration schedules that train a better RL agent,
    and see whether they really do. Running the same command again resumes it."""


for name, study in COMMANDS.items():
    app.command(name)(command_for(study))
app.command("verdict")(command_for(VerdictStudy))
app.command("run")(command_for(StagesStudy))


@app.command()
def play(
    folder: Folder,
    trial: Annotated[
        str | None,
        option(
            "--trial",
            "KEY",
            "The run to film, by its key in results.csv. "
            "[default: tune's agent, or the first run with a macro]",
        ),
    ] = None,
    explore: Annotated[
        str | None,
        option(
            "--explore",
            "NAME",
            "The explorer to play under. [default: the agent's own, and none for tune]",
        ),
    ] = None,
    steps: Annotated[
        int, Option(min=1, max=10_000, metavar="N", help="The most steps to film.")
    ] = 600,
    seed: Annotated[int, Option(min=0, metavar="N", help="The seed of the episode.")] = 0,
    out: Annotated[Path | None, option("--out", "FILE", "The GIF. [default: DIR/play.gif]")] = None,
    trust: Annotated[bool, Option("--trust", help=TRUST_HELP)] = False,
    as_json: Json = False,
) -> None:
    """Film a trained agent, with its macros and explore steps marked."""
    from longstride.cli import actions

    actions.perform(lambda: actions.play(folder, trial, steps, seed, out, explore, trust), as_json)


@app.command()
def export(
    folder: Folder,
    out: Annotated[
        Path | None, option("--out", "FILE", "The ONNX file. [default: DIR/agent.onnx]")
    ] = None,
    trust: Annotated[bool, Option("--trust", help=TRUST_HELP)] = False,
    as_json: Json = False,
) -> None:
    """Write a trained agent as one ONNX file, which runs without Longstride."""
    if not trust:
        refuse_settings_of_libraries()
    from longstride.cli import actions

    actions.perform(lambda: actions.export(folder, out, trust), as_json)


@app.command()
def report(folder: Folder, as_json: Json = False) -> None:
    """Rebuild a study's report, also while it runs."""
    refuse_settings_of_libraries()
    from longstride.cli import actions

    actions.perform(lambda: actions.report(folder), as_json)


@app.command("list")
def list_built_ins(as_json: Json = False) -> None:
    """List what is built in."""
    from longstride.cli import actions

    actions.perform(actions.list_built_ins, as_json)


class _StderrHandler(logging.Handler):
    """A logging handler that prints each message on stderr as a warning.

    It looks `sys.stderr` up for each message, since a progress bar may have replaced that stream.
    """

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(f"Warning: {record.getMessage()}"), file=sys.stderr)


def main() -> None:
    """Run the command line. Bad input exits with status 2, and a study that fails with status 1."""
    # Collecting garbage during the imports and at exit would cost half a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    logger = logging.getLogger("longstride")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    try:
        # On Windows, a macro such as LEFT*16 must not be expanded as a pattern of file names.
        app(prog_name="longstride", windows_expand_args=False)
    except (InputError, StudyError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
