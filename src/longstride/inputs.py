"""Parse and check what users type: counts, times, KEY=VALUE pairs, settings and small files."""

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
    """Convert a timedelta, or a text such as `90s`, `10 min` or `1h30m`, to seconds.

    A number without a unit is seconds. Values of other types are returned for Pydantic to check.
    """
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, str) and re.fullmatch(f"(?:{_TIME})+", text := value.strip().lower()):
        return sum(float(n) * _SECONDS[unit[:1]] for n, unit in re.findall(_TIME, text))
    if isinstance(value, str | bool):
        raise InputError(f"{value!r} is not a time. Write it like 90s, 10m or 1h30m.")
    return value


Seconds = Annotated[float, BeforeValidator(parse_seconds), Field(gt=0)]


def _as_many(value: Any) -> Any:
    """Return a list or tuple unchanged, and wrap any other value in a tuple."""
    return value if isinstance(value, list | tuple) else (value,)


T = TypeVar("T")
# A single item is read as a tuple of one.
Many = Annotated[tuple[T, ...], BeforeValidator(_as_many)]


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse KEY=VALUE texts into a dictionary. A value is read as TOML, or else kept as text."""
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
    """Read a UTF-8 file of at most 1 MiB. Errors call it `what`, such as "study file"."""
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
    """Read a JSON file, and lower-case its top-level keys. Errors call the file `what`."""
    try:
        return _fold_keys(json.loads(read_text(path, what)))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON. {error.msg}.") from error
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a {what}.") from None


def _fold_keys(content: Any) -> Any:
    """Lower-case the keys of a dictionary, and of the dictionaries in its lists.

    A dictionary that is directly a value keeps its keys, which may name environments or arguments.
    """
    if isinstance(content, list):
        return [_fold_keys(each) for each in content]
    if not isinstance(content, dict):
        return content
    return {
        key.strip().lower(): _fold_keys(value) if isinstance(value, list) else value
        for key, value in content.items()
    }


def check_format(version: object, newest: int, path: Path) -> None:
    """Raise an InputError unless the file's format `version` is an integer from 1 to `newest`."""
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} has the format version {version!r}, which is not a known one.")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, which is newer than this Longstride "
            f"reads ({newest}). Upgrade Longstride."
        )


class Model(BaseModel):
    """The base class of immutable Pydantic models of settings. Build them with `check`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


M = TypeVar("M", bound=Model)


def check(model: type[M], values: Mapping[str, Any], what: str) -> M:
    """Build `model` from `values`, or raise an InputError that explains the first bad value.

    `what` is the message's word for a key, such as "option" or "setting".
    """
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
    """Tell whether Pydantic turned a bool that the user gave into a number.

    Pydantic's strict mode would prevent that, but would also refuse texts such as "1".
    """
    if isinstance(checked, list | tuple):
        return any(map(_became_number, _as_many(given), checked))
    return isinstance(given, bool) and type(checked) in (int, float)
