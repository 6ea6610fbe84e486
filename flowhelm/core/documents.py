"""Reads what users write, and names the file and field of each mistake."""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema

from flowhelm.core.errors import InputError
from flowhelm.core.units import parse_rate, parse_time

MAX_FILE_BYTES = 8 * 2**20
_MISTAKES_SHOWN = 3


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
AnyCase = from_text(str.lower)


class _TextLoader(yaml.BaseLoader):
    """Keeps scalars as text, where YAML would read `NO` as false and `000010` as eight."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping = super().construct_mapping(node, deep)
        _without_repeats([(key.value, None) for key, _ in node.value])
        return mapping


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Both parsers would keep only the last of two equal keys."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given twice")
    return dict(pairs)


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    return content


def read_mapping(path: Path) -> dict[str, Any]:
    """The top level of a YAML or JSON file, with numbers as text, and without the keys that are left empty."""
    raw = read_file(path)
    try:
        if path.suffix.lower() == ".json":
            content = json.loads(raw, parse_int=str, parse_float=str, object_pairs_hook=_without_repeats)
        else:
            content = yaml.load(raw, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"{path}: not UTF-8 text") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected lines of `key: value`")
    return {key: value for key, value in content.items() if value is not None}


def validate(model: type[D], content: object, source: object, context: object = None) -> D:
    try:
        return model.model_validate(content, context=context)
    except ValidationError as error:
        raise InputError(f"{source}: {describe_mistakes(error.errors())}") from None


def describe_mistakes(mistakes: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors on one line."""
    lines = []
    for mistake in mistakes:
        field = ".".join(str(part) for part in mistake["loc"])
        problem = "unknown key" if mistake["type"] == "extra_forbidden" else mistake["msg"]
        problem = problem.removeprefix("Value error, ")
        lines.append(f"{field}: {problem}" if field else problem)
    more = f" (and {len(lines) - _MISTAKES_SHOWN} more)" if len(lines) > _MISTAKES_SHOWN else ""
    return "; ".join(lines[:_MISTAKES_SHOWN]) + more
