"""A model is one ONNX file, whose metadata says what it expects and where it came from."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime
from google.protobuf import empty_pb2, unknown_fields  # type: ignore[import-untyped]
from numpy.typing import NDArray
from pydantic import JsonValue, ValidationError

from flowhelm.core.documents import Document, describe_mistakes
from flowhelm.core.errors import InputError
from flowhelm.core.snapshots import read_pinned

CARD_KEY = "flowhelm"
_FATAL_ONLY = 4
_GRAPH, _INITIALIZER, _DIMS, _DATA_TYPE, _NAME, _RAW_DATA, _FLOAT = 7, 5, 1, 2, 8, 9, 1  # From onnx.proto.


class Card(Document):
    format: Literal[1] = 1
    kind: str  # The job that it does, as in "slice admission".
    features: tuple[str, ...]  # In the order of the input's last axis.
    scaling: str  # How the raw features are scaled, and whether the graph does it.
    command: str  # That trains it again.
    seed: int
    data: str  # What it was trained on, with the credit due.
    details: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies it)


class Model:
    def __init__(self, path: Path, kind: str, features: Sequence[str] | None) -> None:
        """Refuses a model for another job or other features. None leaves `card.features` for the caller to check."""
        self.path = path
        self._content = read_pinned(path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        try:
            self._session = onnxruntime.InferenceSession(self._content, options, providers=["CPUExecutionProvider"])
        except Exception:  # onnxruntime's errors share no other base.
            raise InputError(f"{path}: not an ONNX model that onnxruntime can run") from None
        self.card = self._read_card()
        if self.card.kind != kind:
            raise InputError(f"{path}: a model for {self.card.kind}, not for {kind}")
        if features is not None and self.card.features != tuple(features):
            raise InputError(f"{path}: its features do not match: {_difference(self.card.features, features)}")
        self._inputs = [given.name for given in self._session.get_inputs()]

    def __call__(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        """The graph's outputs, for its inputs in their order."""
        outputs: list[NDArray[Any]] = self._session.run(None, dict(zip(self._inputs, inputs, strict=True)))
        return outputs

    @cached_property
    def weights(self) -> dict[str, NDArray[np.float32]]:
        """By torch's parameter names, for compiled loops and for explaining the model."""
        # Importing `onnx` would take most of a second.
        tensors = map(_fields, _fields(_fields(self._content)[_GRAPH][0])[_INITIALIZER])
        return {
            tensor[_NAME][0].decode(): np.frombuffer(bytearray(*tensor[_RAW_DATA]), "<f4").reshape(tensor[_DIMS])
            for tensor in tensors
            if tensor[_DATA_TYPE] == [_FLOAT] and tensor[_RAW_DATA]
        }

    def _read_card(self) -> Card:
        text = self._session.get_modelmeta().custom_metadata_map.get(CARD_KEY)
        if text is None:
            raise InputError(f"{self.path}: its metadata has no {CARD_KEY!r} entry to name its features")
        try:
            return Card.model_validate_json(text)
        except ValidationError as error:
            raise InputError(f"{self.path}: in its metadata, {describe_mistakes(error.errors())}") from None


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    """The values of a protobuf message, by their fields' numbers."""
    fields = defaultdict(list)
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields


def _difference(found: Sequence[str], expected: Sequence[str]) -> str:
    for position, (has, wanted) in enumerate(zip(found, expected, strict=False), 1):
        if has != wanted:
            return f"number {position} is {has!r}, where {wanted!r} is expected"
    return f"it has {len(found)}, where {len(expected)} are expected"
