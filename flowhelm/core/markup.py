"""Parses YAML and JSON into plain values, within limits. A mistake is a `ValueError` or a `yaml.YAMLError`.

Numbers and words stay text, where YAML would read `NO` as false and `000010` as eight.
"""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import yaml

MAX_DEPTH = 64
MAX_VALUES = 2_000_000  # In YAML, with each alias counted as all that it repeats.

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_CHARACTERS_IN_A_VALUE = 64  # A longer text counts as several.


def parse_json(content: bytes) -> Any:
    try:
        value = json.loads(content, parse_int=str, parse_float=str, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    level = [value]
    for _ in range(MAX_DEPTH):
        insides = (outer.values() if isinstance(outer, dict) else outer for outer in level if _is_nested(outer))
        level = [inner for inside in insides for inner in inside if _is_nested(inner)]
    if level:
        raise ValueError(_TOO_DEEP)
    return value


def parse_yaml(content: bytes) -> Any:
    """None if it holds nothing but comments."""
    documents = [document for document in _Builder(content).documents() if document is not None]
    if len(documents) > 1:
        raise ValueError("it holds several documents, with `---` between them: expected one")
    return documents[0] if documents else None


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The parser would keep only the last of two equal keys."""
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{key[:80]!r} is given twice")
    return mapping


class _Builder:
    """Works on libyaml's events. PyYAML's own loaders bound neither aliases nor depth, and the fast ones can crash."""

    def __init__(self, content: bytes) -> None:
        self._events: Iterator[Any] = yaml.parse(content, yaml.CBaseLoader)
        self._anchors: dict[str, tuple[Any, int]] = {}  # Each with the number of values in it.
        self._count = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._value(event, depth=1)

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _mistake(event, f"*{str(event.anchor)[:80]} repeats nothing that has ended before it")
            value, size = self._anchors[event.anchor]
            self._add(size, event)
            return value
        before = self._count
        if isinstance(event, yaml.ScalarEvent):
            self._add(1 + len(event.value) // _CHARACTERS_IN_A_VALUE, event)
            value = None if not event.style and event.value in ("", "~", "null") else event.value
        elif depth > MAX_DEPTH:
            raise _mistake(event, _TOO_DEEP)
        else:
            self._add(1, event)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = [self._value(item, depth + 1) for item in self._members()] if is_list else self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _mapping(self, depth: int) -> dict[Any, Any]:
        mapping, merged = {}, {}
        for event in self._members():
            key, value = self._value(event, depth), self._value(next(self._events), depth)
            if _is_nested(key):
                raise _mistake(event, "a key must be a name, not a list or `key: value`")
            if key in mapping:
                raise _mistake(event, f"{str(key)[:80]!r} is given twice")
            parts = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(part, dict) for part in parts):
                for part in reversed(parts):
                    merged.update(part)
            else:
                mapping[key] = value
        return merged | mapping

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _add(self, values: int, event: Any) -> None:
        self._count += values
        if self._count > MAX_VALUES:
            raise _mistake(event, f"more than the limit of {MAX_VALUES:,} values, counting all that aliases repeat")


def _mistake(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
