"""Reads what users write, and names the file and field of each mistake."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema

from flowhelm.core.errors import InputError, excerpt
from flowhelm.core.files import read_bytes
from flowhelm.core.markup import parse_json, parse_yaml
from flowhelm.core.units import parse_rate, parse_time

MAX_FILE_BYTES = 8 * 2**20
_MISTAKES_SHOWN = 3
_LONGEST_MISTAKE = 400
_IN_PLAIN_WORDS = {"extra_forbidden": "unknown key", "model_type": "expected `key: value`"}


class Document(BaseModel):
    """An immutable value in which unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


D = TypeVar("D", bound=Document)


def from_text(convert: Callable[[str], object]) -> BeforeValidator:
    """Converts a field that is given as text, and lets other values through."""
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


def _with_unit(example: str, bare: str) -> WithJsonSchema:
    return WithJsonSchema(
        {"type": ["string", "number"], "description": f"`{example}`, or {bare}", "examples": [example]}
    )


Rate = Annotated[int, Field(ge=1000, le=10**13), from_text(parse_rate), _with_unit("20Mbit", "bit/s")]
Seconds = Annotated[float, Field(ge=0, le=10**9), from_text(parse_time), _with_unit("5ms", "seconds")]
AnyCase = from_text(lambda text: text.strip().lower())


def read_mapping(path: Path) -> dict[str, Any]:
    """The top level of a YAML or JSON file, with numbers as text, and without the keys that are left empty."""
    raw = read_bytes(path, MAX_FILE_BYTES)
    try:
        content = parse_json(raw) if path.suffix.lower() == ".json" and raw.strip() else parse_yaml(raw)
    except yaml.MarkedYAMLError as error:
        # libyaml puts the end of a file on a line of its own.
        lines = raw.splitlines()[: error.problem_mark.line + 1 if error.problem_mark else 1]
        line = lines[-1].decode(errors="replace")
        # The cause is often a tab or another character that cannot be seen.
        shown = "" if line.isprintable() else f": {excerpt(line, 40)}"
        raise InputError(f"{path}, line {len(lines)}: {error.problem}{shown}") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"{path}: not UTF-8 text") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(content, dict | None):
        raise InputError(f"{path}: expected lines of `key: value`")
    return {str(key): value for key, value in (content or {}).items() if value is not None}


def validate(model: type[D], content: object, source: object, context: object = None) -> D:
    try:
        return model.model_validate(content, context=context)
    except ValidationError as error:
        raise InputError(f"{source}: {describe_mistakes(error.errors(include_url=False))}") from None


def describe_mistakes(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors on one line."""
    mistakes, lines = list(errors), []
    for mistake in mistakes[:_MISTAKES_SHOWN]:
        field = ".".join(excerpt(str(part)) for part in mistake["loc"])
        problem = _IN_PLAIN_WORDS.get(mistake["type"], mistake["msg"]).removeprefix("Value error, ")
        lines.append(excerpt(f"{field}: {problem}" if field else problem, _LONGEST_MISTAKE))
    more = f" (and {len(mistakes) - _MISTAKES_SHOWN} more)" if len(mistakes) > _MISTAKES_SHOWN else ""
    return "; ".join(lines) + more
