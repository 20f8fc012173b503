"""Parse and check values and files as people type them: counts, KEY=VALUE pairs and settings."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from longstride.errors import InputError, unknown

MAX_FILE_BYTES = 2**20
_COUNT = re.compile(r"(\d+\.?\d*(?:e\+?\d{1,2})?)\s*([kmb]?)")
_TIME = (
    r"(\d+(?:\.\d+)?)\s*"
    r"(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?|$)\s*"
)
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1, "": 1}
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def parse_count(value: object) -> int:
    """Read `5M`, `5e6`, `200k`, `5_000_000` or `5,000,000` as a whole number."""
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    text = str(value).strip().lower().replace("_", "")
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        text = text.replace(",", "")
    if match := _COUNT.fullmatch(text):
        count = Decimal(match[1]) * _MULTIPLIERS[match[2]]
        if count == int(count):
            return int(count)
    raise InputError(f"{value!r} is not a count. Write a whole number such as 5000, 200k or 5e6.")


Count = Annotated[int, BeforeValidator(parse_count), Field(ge=0, le=10**12)]
PositiveCount = Annotated[int, BeforeValidator(parse_count), Field(ge=1, le=10**12)]
Share = Annotated[float, Field(ge=0, le=1)]


def parse_seconds(value: object) -> object:
    """Read `90s`, `10m`, `10 min` or `1h30m`. A bare number is seconds."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, str) and re.fullmatch(f"(?:{_TIME})+", text := value.strip().lower()):
        return sum(float(n) * _SECONDS[unit[:1]] for n, unit in re.findall(_TIME, text))
    if isinstance(value, str | bool):
        raise InputError(f"{value!r} is not a time. Write it like 90s, 10m or 1h30m.")
    return value


Seconds = Annotated[float, BeforeValidator(parse_seconds), Field(gt=0)]


def _as_many(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


T = TypeVar("T")
Many = Annotated[tuple[T, ...], BeforeValidator(_as_many)]  # one item may stand for a list of one


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """Read KEY=VALUE texts. A value is TOML, or else plain text."""
    values = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (key and equals and text):
            raise InputError(f"Write {pair!r} as KEY=VALUE, such as n_envs=8.")
        if text.lower() in ("true", "false"):
            text = text.lower()
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError as error:
            if text[0] in "[{\"'":
                raise InputError(f"The value of {key} is not valid TOML: {text}") from error
            values[key] = text
    return values


def read_text(path: Path, what: str) -> str:
    """Read the text of a study, macro or variant file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"The {what} {path} is over the limit of 1 MiB.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Can't read the {what} {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path, what: str) -> Any:
    """Read a macro or variant file as JSON, and put its own keys in lower case."""
    try:
        return _fold_keys(json.loads(read_text(path, what)))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON. {error.msg}.") from error
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a {what}.") from None


def _fold_keys(content: Any) -> Any:
    """Lower-case the keys, except in nested tables, where they may name envs or arguments."""
    if isinstance(content, list):
        return [_fold_keys(each) for each in content]
    if not isinstance(content, dict):
        return content
    return {
        key.strip().lower(): _fold_keys(value) if isinstance(value, list) else value
        for key, value in content.items()
    }


def check_format(version: object, newest: int, path: Path) -> None:
    """Refuse a stored file whose format version this release doesn't know."""
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} has the format version {version!r}, which is not a known one.")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, which is newer than this Longstride "
            f"reads ({newest}). Upgrade Longstride."
        )


class Model(BaseModel):
    """A base class for frozen, checked values. Build them from user input with `check`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


M = TypeVar("M", bound=Model)


def check(model: type[M], values: Mapping[str, Any], what: str) -> M:
    """Validate `values`, and word the first fault for the person who typed it."""
    for key in values:
        if key not in model.model_fields:
            raise unknown(what, key, model.model_fields)
    try:
        checked = model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
        if not fault["loc"]:
            raise InputError(f"{reason}.") from None
        key = str(fault["loc"][0])
        if key not in values:
            raise InputError(f"The {what} {key} is missing.") from None
        raise InputError(f"Bad {what} {key} = {fault['input']!r}: {reason}.") from None
    for key, value in values.items():
        if _became_number(value, getattr(checked, key)):
            raise InputError(f"Bad {what} {key} = {value!r}: true and false are no numbers.")
    return checked


def _became_number(given: Any, checked: Any) -> bool:
    """Tell whether Pydantic read a bool as a number. Its strict mode would refuse "1" as well."""
    if isinstance(checked, list | tuple):
        return any(map(_became_number, _as_many(given), checked))
    return isinstance(given, bool) and type(checked) in (int, float)
