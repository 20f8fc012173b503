"""A study's command, with a flag for each field of its settings. The study checks the values."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from pydantic.fields import FieldInfo
from typer import Argument, Option

from longstride.inputs import parse_pairs
from longstride.studies.registry import checked
from longstride.studies.settings import PAIRS, Flag, Options, Study, flags_of, option_flags

Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
_DryRun = Annotated[bool, Option("--dry-run", help="Show the runs, time and memory; run nothing.")]


def option(name: str, metavar: str, help: str) -> Any:
    return Option(name, metavar=metavar, help=help, show_default=False)


def command_for(model: type[Study]) -> Callable[..., None]:
    """A function whose signature tells Typer the flags."""
    flags = flags_of(model) | option_flags(model)
    fields = model.model_fields | Options.model_fields

    def command(as_json: bool, dry_run: bool = False, **texts: Any) -> None:
        from longstride.cli import actions

        given = {
            name: parse_pairs(text) if flags[name].metavar == PAIRS else text
            for name, text in texts.items()
            if text not in (None, [], fields[name].default)
        }
        study, options = checked(model, given, "option")
        actions.perform(lambda: actions.conduct(study, options, dry_run), as_json)

    parameters = [_parameter(name, flag, fields[name]) for name, flag in flags.items()]
    if "workers" in flags:
        parameters.append(_keyword("dry_run", _DryRun, False))
    parameters.append(_keyword("as_json", Json, False))
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = model.__doc__
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _parameter(name: str, flag: Flag, field: FieldInfo) -> inspect.Parameter:
    spelling = f"--{flag.name or name.replace('_', '-')}"
    if field.annotation is bool:
        spelling += f"/--no-{name}" if field.default else ""
        return _keyword(name, Annotated[bool, Option(spelling, help=flag.help)], field.default)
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
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)
